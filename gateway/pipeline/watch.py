"""The pipeline's ear to its connections: what they report outside any call."""

import logging
from contextlib import suppress

from gateway.pipeline.audience import Audience
from gateway.pipeline.drift_watch import DriftWatch
from gateway.pipeline.events import Events
from gateway.pipeline.in_force import PolicyInForce
from gateway.ports import Verdict
from gateway.protocol.capabilities import LIST_ROOTS
from gateway.protocol.errors import RpcError
from gateway.protocol.offer import Offer
from gateway.protocol.rawjson import Object, encode
from gateway.upstreams.slot import Slot, SlotKey

log = logging.getLogger(__name__)


class Watch:
    def __init__(self, in_force: PolicyInForce, audience: Audience, events: Events) -> None:
        self.drift = DriftWatch(in_force, events, audience.list_changed)
        # The pool's own table, once there is a pool.
        self.slots: dict[SlotKey, Slot] = {}
        self._in_force = in_force
        self._audience = audience
        self._events = events

    def judge(self, slot: Slot, offer: Offer, previous: Offer | None) -> Verdict:
        if slot.is_retired:
            # It only finishes its calls, and the lock now describes its successor.
            return slot.connection.verdict if slot.connection else self.drift.verdict_on(slot, offer)
        return self.drift.judge(slot, offer, previous)

    def would_refuse(self, slot: Slot, offer: Offer) -> bool:
        verdict = self.drift.verdict_on(slot, offer)
        return slot.upstream.settings.on_drift != "accept" and bool(verdict.withheld or verdict.changed)

    def judge_again(self) -> None:
        """For a new lock."""
        self.drift.forget_connections()
        for slot in self.slots.values():
            if connection := slot.connection:
                connection.verdict = self.drift.judge(slot, connection.offer, None, is_fresh=False)

    def notified(self, slot: Slot, method: str, params: Object) -> None:
        if slot.identity:
            self._in_force.sanitiser.clean(params, slot.identity.secrets)
        if method == "notifications/message" and not slot.key.caller:
            log.debug("%s logged: %s", slot.key.server, encode(params).decode(errors="replace"))
        # A task's update may hold a question that the server is not allowed to ask.
        with suppress(RpcError):
            if not slot.is_retired:
                self._audience.announce(slot, method, params)

    async def asked_outside_call(self, slot: Slot, method: str, params: Object) -> Object | None:
        if method == LIST_ROOTS and slot.key.session:
            for listener in self._audience.sessions_on(slot):
                if listener.host.stream:
                    return await listener.host.stream.ask(method, params)
        return None

    def missed(self, slot: Slot) -> None:
        if not slot.is_retired:
            self._audience.catch_up(slot)

    def health_changed(self, slot: Slot, event: str, cause: str) -> None:
        if not slot.is_retired:
            self._events.health_changed(event, slot.key.server, slot.key.caller or None, cause)
