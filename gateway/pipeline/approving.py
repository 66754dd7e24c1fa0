"""Holding a call until a person says yes: an approver, or the caller in their own host."""

import hashlib
import logging
from collections.abc import Awaitable, Callable
from decimal import InvalidOperation
from time import monotonic
from typing import Any

from msgspec import Raw

from gateway.catalog.entries import Entry
from gateway.config.problems import SetupError
from gateway.pipeline.context import Context
from gateway.pipeline.conversation import Unanswered
from gateway.pipeline.decisions_watch import DecisionsWatch
from gateway.pipeline.events import Events
from gateway.pipeline.forwarded_values import MAX_SHOWN, bound_to, digest_of
from gateway.pipeline.refusal import Refusal
from gateway.pipeline.seals import Consent, invalid_state
from gateway.protocol.capabilities import ELICIT
from gateway.protocol.rawjson import Object, decode_exactly, dig, encode, encode_canonically, indented_lines
from gateway.protocol.text import describe_size, printable
from gateway.sanitising.masking import mask, mask_for_approval

log = logging.getLogger(__name__)

# A person must be able to read all that they approve.
_MAX_ARGUMENTS = 256 * 1024
_MAX_IN_A_FORM = 8 * 1024
_CONFIRMATION = "confirm"
_PARTLY_MASKED = "Part of the arguments is masked here. The server will get the real text."

# Wraps each wait for a person.
Aside = Callable[[Awaitable[Any]], Awaitable[Any]]


class Approving:
    def __init__(self, watch: DecisionsWatch, events: Events) -> None:
        self._watch = watch
        self._events = events

    async def obtain(
        self, context: Context, entry: Entry, raw_arguments: object, reason: str | None, aside: Aside
    ) -> Unanswered | None:
        """None once the call may go on; or the question that its host must come back with an answer to."""
        host, fields, forwarded = context.host, context.record.fields, context.record.forwarded
        try:
            arguments = decode_exactly(encode(raw_arguments)) or {}
        except InvalidOperation:
            raise Refusal("invalid_arguments", "A number in the arguments is out of range. Correct it.") from None
        exactly = encode_canonically([bound_to(host.caller.id, forwarded), entry.server, entry.name, arguments])
        if len(exactly) > _MAX_ARGUMENTS:
            problem = f"This call needs approval, and its arguments are over {describe_size(_MAX_ARGUMENTS)}."
            raise Refusal("denied", f"{problem} Send less at a time.")
        if sum(len(ascii(value)) for _, value in forwarded) > MAX_SHOWN:
            problem = f"This call needs approval, and its forwarded headers are over {MAX_SHOWN} characters."
            raise Refusal("denied", f"{problem} Have the host send shorter ones.")
        # The binding is to the exact arguments. What is stored and shown is masked.
        binding, reason = hashlib.sha256(exactly).hexdigest(), reason and mask(reason)
        may_confirm = context.policy.config.personas[context.record.persona].approved_by == "caller"
        try:
            if context.state and (carried := context.state.consent) and carried.binding == binding:
                consent = await self._carried_over(context, carried, may_confirm)
            elif may_confirm and host.capabilities.forms and len(exactly) <= _MAX_IN_A_FORM:
                own = {name: arguments[name] for name in arguments if name not in entry.fixed}
                question = _question(entry, own, fields.headers, reason)
                if host.session is None:
                    context.consent = Consent(binding, "confirmed", None)
                    return Unanswered({_CONFIRMATION: {"method": ELICIT, "params": question}}, {})
                _require_yes(await aside(context.ask_user(question)))
                consent = Consent(binding, "confirmed", host.caller.name)
            else:
                consent = await self._from_approver(context, entry, binding, arguments, reason, aside)
        except SetupError as error:
            log.error("%s", error)
            raise Refusal(
                "unavailable", "This call needs approval, and approvals cannot be stored now. It did not run."
            ) from None
        context.consent, fields.approval, fields.approver = consent, consent.approval, consent.approver
        return None

    async def _carried_over(self, context: Context, consent: Consent, may_confirm: bool) -> Consent:
        """The state is good once, or replaying it would run an approved call again."""
        from gateway.store.approvals import use_ticket

        state, database = context.state, self._watch.database
        assert state
        if consent.approval == "confirmed" and not may_confirm:
            raise invalid_state()
        if not await database.write_off_loop(use_ticket, f"{state.call}/{state.round}", state.expires):
            raise invalid_state()
        if consent.approver is None:
            _require_yes(dig(context.answers, _CONFIRMATION))
            # That round was the gateway's own; to the server, the call starts now.
            context.state = context.answers = None
        return Consent(consent.binding, consent.approval, consent.approver or context.host.caller.name)

    async def _from_approver(
        self, context: Context, entry: Entry, binding: str, arguments: object, reason: str | None, aside: Aside
    ) -> Consent:
        from gateway.store.approvals import MAX_WAITING_PER_CALLER, claim, tool_under

        fields, settings, database = context.record.fields, context.policy.config.approvals, self._watch.database
        tool = entry.exposed
        if fields.headers:
            tool = tool_under(tool, fields.headers, digest_of(context.record.forwarded))
        request = {
            "binding": binding,
            "caller": context.host.caller.id,
            "persona": fields.persona,
            "tool": tool,
        }
        shown, caption = _as_shown(arguments, reason)
        about = {
            "server": entry.server,
            "tool_class": fields.tool_class,
            "arguments": shown.decode(),
            "reason": caption,
        }
        deadline = monotonic() + settings.wait
        while True:
            standing = await database.write_off_loop(claim, {**request, **about}, settings.expires)
            fields.approval, fields.approver = standing.id or None, standing.approver
            if standing.state == "approved":
                return Consent(binding, standing.id, standing.approver)
            if standing.state == "denied":
                note = f": {standing.note}" if standing.note else ""
                raise Refusal("declined", f"An approver denied this call{note}. It did not run; do not repeat it.")
            if standing.state == "too_many":
                problem = f"{MAX_WAITING_PER_CALLER} calls of this caller already wait for approval."
                raise Refusal("overloaded", f"{problem} Try again once some are decided.")
            if standing.state == "new":
                self._events.approval_requested(standing.id, fields.call, fields.caller, entry.exposed, reason)
            if not await aside(self._watch.settles(standing.id, deadline - monotonic())):
                why = f" ({reason.rstrip('.')})" if reason else ""
                problem = (
                    f"This call needs a person's approval{why}, and has not run. It waits as request {standing.id}."
                )
                raise Refusal("awaiting_approval", f"{problem} Repeat it later, with exactly the same arguments.")


def _as_shown(arguments: object, reason: str | None) -> tuple[bytes, str | None]:
    """The masked arguments, and the reason. It says so if the person cannot read all that they approve."""
    exact = encode(arguments)
    if (shown := mask_for_approval(exact)) == exact:
        return shown, reason
    return shown, f"{reason.rstrip('.')}. {_PARTLY_MASKED}" if reason else _PARTLY_MASKED


def _question(entry: Entry, arguments: object, headers: dict[str, str] | None, reason: str | None) -> Object:
    shown, caption = _as_shown(arguments, reason)
    lines = [f"Allow {entry.exposed} with these arguments? {caption or ''}".strip(), *indented_lines(Raw(shown))]
    lines += (f"Header {name}: {value}" for name, value in (headers or {}).items())
    return {"message": "\n".join(map(printable, lines)), "requestedSchema": {"type": "object", "properties": {}}}


def _require_yes(answer: object) -> None:
    if dig(answer, "action") != "accept":
        raise Refusal("declined", "The user did not confirm this call. It did not run.")
