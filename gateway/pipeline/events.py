"""What happens outside any call, told to the journal, the log, webhooks and hooks."""

import logging

from gateway.audit.journal import Journal
from gateway.pipeline.in_force import PolicyInForce
from gateway.sanitising.masking import mask, mask_and_cut
from gateway.telemetry.webhooks import Webhooks

log = logging.getLogger(__name__)


class Events:
    def __init__(self, in_force: PolicyInForce, journal: Journal) -> None:
        self.webhooks = Webhooks()
        self._in_force = in_force
        self._journal = journal

    def drift(self, server: str, changes: list[str]) -> None:
        setup, changes = self._in_force.setup, list(map(mask, changes))
        settings = setup.config.servers[server]
        is_accepted = settings.on_drift == "accept"
        self._journal.event("drift", server=server, changes=changes, accepted=is_accepted)
        step = (
            "followed, as on_drift is accept" if is_accepted else f"review it with `{setup.command('lock')} {server}`"
        )
        text = f"{server} differs from the lock: {'; '.join(changes[:10])}; {step}"
        log.warning("%s", text)
        self.webhooks.send(
            setup.config.webhooks, "drift", text, {"server": server, "owner": settings.owner, "changes": changes}
        )
        self._in_force.hooks.tell("drift", server, changes)

    def health_changed(self, event: str, server: str, caller: str | None, cause: str) -> None:
        setup = self._in_force.setup
        cause = mask_and_cut(cause, 500)
        self._journal.event(event, server=server, caller=caller, cause=cause)
        if event == "upstream_down":
            owner = setup.config.servers[server].owner
            log.warning("%s is down: %s", server, cause)
            text = f"{server} is down: {cause}" + (f". Its owner is {owner}." if owner else "")
            self.webhooks.send(setup.config.webhooks, "down", text, {"server": server, "owner": owner})
            self._in_force.hooks.tell("upstream_down", server, cause)
        else:
            log.info("%s is up again", server)
            self._in_force.hooks.tell("upstream_up", server)

    def approval_requested(self, approval: str, call: str, caller: str, tool: str, reason: str | None) -> None:
        """Arguments are left out: a chat channel has more readers than the approvers."""
        details = {"approval": approval, "call": call, "caller": caller, "name": tool}
        self._journal.event("approval_requested", **details)
        why = f" ({mask(reason)})" if reason else ""
        text = f"{caller} wants to call {tool}{why}. Review it with `wicket approvals list`; its id is {approval}."
        self.webhooks.send(self._in_force.setup.config.webhooks, "approval", text, details)
