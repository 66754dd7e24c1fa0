"""Comparing each connection's offer with the lock: what may be used, what is reported, what is followed live."""

from collections.abc import Callable, Container, Mapping

import msgspec

from gateway.catalog.drift import Change, compare, version_objection
from gateway.pipeline.events import Events
from gateway.pipeline.in_force import PolicyInForce
from gateway.ports import Verdict
from gateway.protocol.offer import KINDS, LIST_OF, Offer
from gateway.protocol.revisions import STATELESS
from gateway.sanitising.masking import mask_and_cut
from gateway.upstreams.slot import Slot, SlotKey

_MAX_REPORTED = 100


class DriftWatch:
    def __init__(self, in_force: PolicyInForce, events: Events, list_changed: Callable[[str, str], None]) -> None:
        # What each server offered when it last differed from the lock.
        self.last_offers: dict[str, Offer] = {}
        self._in_force = in_force
        self._events = events
        self._list_changed = list_changed
        self._seen: dict[str, dict[SlotKey, list[str]]] = {}

    def drift_of(self, server: str) -> list[str]:
        return sorted({change for changes in self._seen.get(server, {}).values() for change in changes})

    def judge(self, slot: Slot, offer: Offer, previous: Offer | None, live_keys: Container[SlotKey]) -> Verdict:
        server, settings, in_force = slot.key.server, slot.upstream.settings, self._in_force
        offer, locked = in_force.portable.for_lock(offer), in_force.lock.servers[server]
        changes = list(compare(locked, offer))
        self._report(
            slot, [mask_and_cut(str(change), 200) for change in changes if change.is_drift][:_MAX_REPORTED], live_keys
        )
        if any(change.is_drift for change in changes):
            self.last_offers[server] = offer
        withheld = version_objection(settings, locked.version, offer.version)
        if settings.on_drift == "accept" and not withheld:
            # A stateless server is listed with every capability declared, so what it leaves out is gone.
            complete = in_force.offers[server] if offer.protocol == STATELESS else previous
            self._follow(server, offer, complete)
            changes = list(compare(in_force.offers[server], offer))
        return _verdict(withheld, changes)

    def verdict_on(self, slot: Slot, offer: Offer) -> Verdict:
        """For a connection that opened just as its server was reconfigured: judged, but not reported."""
        locked = self._in_force.offers.get(slot.key.server)
        if locked is None:
            return Verdict("it is no longer configured")
        offer = self._in_force.portable.for_lock(offer)
        return _verdict(
            version_objection(slot.upstream.settings, locked.version, offer.version), list(compare(locked, offer))
        )

    def forget_closed(self, slots: Mapping[SlotKey, Slot]) -> None:
        self._seen = {
            server: {key: changes for key, changes in seen.items() if key in slots and slots[key].connection}
            for server, seen in self._seen.items()
        }

    def _report(self, slot: Slot, changes: list[str], live_keys: Container[SlotKey]) -> None:
        server = slot.key.server
        new = sorted(set(changes) - set(self.drift_of(server)))
        # What a connection showed stands after it closes, until another has looked.
        still_open = {key: seen for key, seen in self._seen.get(server, {}).items() if key in live_keys}
        self._seen[server] = still_open | {slot.key: changes}
        if new:
            self._events.drift(server, new)

    def _follow(self, server: str, offer: Offer, complete_before: Offer | None) -> None:
        """Adopts what is new or changed. A thing is dropped only if `complete_before` had it: lists vary by client."""
        current = self._in_force.offers[server]
        lists = {}
        for kind in KINDS:
            dropped = complete_before.named(kind) if complete_before else {}
            named = {name: item for name, item in current.named(kind).items() if name not in dropped} | offer.named(
                kind
            )
            lists[kind] = list(named.values())
        followed = msgspec.structs.replace(offer, **lists)
        if changes := list(compare(current, followed)):
            self._in_force.adopt(server, followed)
            for name in {LIST_OF[change.kind] for change in changes if change.kind}:
                self._list_changed(name, server)


def _verdict(withheld: str | None, changes: list[Change]) -> Verdict:
    def those(what: str) -> frozenset[tuple[str, str]]:
        return frozenset((change.kind or "", change.name) for change in changes if change.what == what)

    return Verdict(withheld, changed=those("contract"), unlisted=those("unlisted"))
