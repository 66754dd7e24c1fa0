"""The pipeline's ear to its connections: what they report outside any call."""

import logging
from contextlib import suppress

from gateway.audit.journal import Journal
from gateway.pipeline.audience import Audience
from gateway.pipeline.drift_watch import DriftWatch
from gateway.pipeline.in_force import PolicyInForce
from gateway.ports import Verdict
from gateway.protocol.capabilities import LIST_ROOTS
from gateway.protocol.errors import RpcError
from gateway.protocol.offer import Offer
from gateway.protocol.rawjson import Object, encode
from gateway.upstreams.slot import Slot, SlotKey

log = logging.getLogger(__name__)


class Watch:
    def __init__(self, in_force: PolicyInForce, audience: Audience, journal: Journal) -> None:
        self.drift = DriftWatch(in_force, journal, audience.list_changed)
        # The pool's own table, once there is a pool.
        self.slots: dict[SlotKey, Slot] = {}
        self._in_force = in_force
        self._audience = audience
        self._journal = journal

    def judge(self, slot: Slot, offer: Offer, previous: Offer | None) -> Verdict:
        return self.drift.judge(slot, offer, previous, self.slots)

    def notified(self, slot: Slot, method: str, params: Object) -> None:
        if method == "notifications/message" and not slot.key.caller:
            log.debug("%s logged: %s", slot.key.server, encode(params).decode(errors="replace"))
        # A task's update may hold a question that the server is not allowed to ask.
        with suppress(RpcError):
            self._audience.announce(slot, method, params)

    async def asked_outside_call(self, slot: Slot, method: str, params: Object) -> Object | None:
        if method == LIST_ROOTS and slot.key.session:
            for listener in self._audience.sessions_on(slot):
                if listener.host.stream:
                    return await listener.host.stream.ask(method, params)
        return None

    def missed(self, slot: Slot) -> None:
        self._audience.catch_up(slot)

    def health_changed(self, slot: Slot, event: str, cause: str) -> None:
        cause = self._in_force.setup.secrets.mask(cause)[:500]
        self._journal.event(event, server=slot.key.server, caller=slot.key.caller or None, cause=cause)
        if event == "upstream_down":
            log.warning("%s is down: %s", slot.key.server, cause)
        else:
            log.info("%s is up again", slot.key.server)
