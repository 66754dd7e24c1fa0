"""Comparing each connection's offer with the lock: what may be used, what is reported, what is followed live."""

from collections.abc import Callable
from dataclasses import replace

import msgspec

from gateway.catalog.drift import Change, compare, version_objection
from gateway.catalog.portable import Portable
from gateway.pipeline.events import Events
from gateway.pipeline.in_force import PolicyInForce
from gateway.pipeline.standing_drift import MAX_DIFFERENCES, StandingDrift, difference_of, with_differences
from gateway.ports import Verdict
from gateway.protocol.offer import KINDS, LIST_OF, Offer
from gateway.protocol.revisions import STATELESS
from gateway.sanitising.masking import mask_and_cut
from gateway.store.drift import Difference
from gateway.upstreams.slot import Slot


class DriftWatch:
    """Judges connections, and reports each difference when it first appears."""

    def __init__(self, in_force: PolicyInForce, events: Events, list_changed: Callable[[str, str, str], None]) -> None:
        self.standing = StandingDrift(in_force)
        self._in_force = in_force
        self._events = events
        self._list_changed = list_changed
        # By server: what each connection showed, for those that show anything.
        self._shown: dict[str, dict[Slot, list[Difference]]] = {}
        self._reported = {server: set(self.drift_of(server)) for server in self.standing.sightings}

    def drift_of(self, server: str) -> list[str]:
        return sorted({item.description for item in self._differences(server)})

    def as_last_seen(self, server: str) -> Offer:
        return with_differences(self._in_force.lock.servers[server], self._differences(server))

    def judge(self, slot: Slot, offer: Offer, previous: Offer | None, *, is_fresh: bool = True) -> Verdict:
        """An offer that is not fresh was listed earlier, so it says nothing of what the server is now."""
        server, settings, in_force = slot.key.server, slot.upstream.settings, self._in_force
        offer, locked = in_force.portable.for_lock(offer), in_force.lock.servers[server]
        changes = self._changes(server, locked, offer)
        self._report(slot, offer, changes, is_fresh)
        withheld = version_objection(settings, locked.version, offer.version)
        if settings.on_drift == "accept" and not withheld:
            # A stateless server is listed with every capability declared, so what it leaves out is gone.
            complete = in_force.offers[server] if offer.protocol == STATELESS else previous
            changed = self._follow(server, offer, complete)
            for name in changed | slot.inbound.take_announced():
                # Where nothing differs, the event is news only to those whose connection it came on.
                self._list_changed(name, server, "" if name in changed else slot.key.caller)
            changes = list(compare(in_force.offers[server], offer))
        return _verdict(withheld, changes, in_force.portable)

    def verdict_on(self, slot: Slot, offer: Offer) -> Verdict:
        """Judged, but not reported: for a connection that may not be kept, or whose server was just reconfigured."""
        locked = self._in_force.offers.get(slot.key.server)
        if locked is None:
            return Verdict("it is no longer configured")
        offer = self._in_force.portable.for_lock(offer)
        withheld = version_objection(slot.upstream.settings, locked.version, offer.version)
        return _verdict(withheld, self._changes(slot.key.server, locked, offer), self._in_force.portable)

    def forget_connections(self) -> None:
        """What they showed was against another lock."""
        self._shown = {}

    def _changes(self, server: str, locked: Offer, offer: Offer) -> list[Change]:
        """A rule cannot see the default of an argument that a call leaves out, so such a default is no mere wording."""
        is_read = self._in_force.policy.has_rule_that_reads
        return [
            replace(change, what="contract") if is_read(server, change.name, change.defaults) else change
            for change in compare(locked, offer)
        ]

    def _differences(self, server: str) -> list[Difference]:
        shown = (item for slot, items in self._shown.get(server, {}).items() if slot.connection for item in items)
        return [*self.standing.of(server), *shown]

    def _report(self, slot: Slot, offer: Offer, changes: list[Change], is_fresh: bool) -> None:
        server, locked = slot.key.server, self._in_force.lock.servers[slot.key.server]
        viewer = slot.key.caller if slot.upstream.settings.is_personal else ""
        drifted = [change for change in changes if change.is_drift][:MAX_DIFFERENCES]
        seen = [difference_of(change, mask_and_cut(str(change), 200), locked, offer, viewer) for change in drifted]
        reported = self._reported.get(server, set()).intersection(self.drift_of(server))
        others = {
            other: items
            for other, items in self._shown.get(server, {}).items()
            if other.connection and other is not slot
        }
        self._shown[server] = others | ({slot: seen} if seen else {})
        if is_fresh:
            # Lists vary by client, so a connection says nothing of what it does not list.
            unlisted = {(change.kind, change.name) for change in changes if not change.is_drift}
            shown = {item for items in others.values() for item in items}

            def is_refuted(item: Difference) -> bool:
                return item.seen_by == viewer and (item.kind, item.name) not in unlisted and item not in shown

            self.standing.looked(server, seen, is_refuted)
        described = {item.description for item in seen}
        self._reported[server] = reported | described
        if new := sorted(described - reported):
            self._events.drift(server, new)

    def _follow(self, server: str, offer: Offer, complete_before: Offer | None) -> set[str]:
        """Adopts what is new or changed, and names those lists.

        A thing is dropped only if `complete_before` had it: lists vary by client.
        """
        current = self._in_force.offers[server]
        lists = {}
        for kind in KINDS:
            dropped = complete_before.named(kind) if complete_before and kind not in (offer.unread or ()) else {}
            named = {name: item for name, item in current.named(kind).items() if name not in dropped} | offer.named(
                kind
            )
            lists[kind] = list(named.values())
        followed = msgspec.structs.replace(offer, **lists)
        if changes := list(compare(current, followed)):
            self._in_force.adopt(server, followed)
        return {LIST_OF[change.kind] for change in changes if change.kind}


def _verdict(withheld: str | None, changes: list[Change], portable: Portable) -> Verdict:
    def those(what: str) -> frozenset[tuple[str, str]]:
        return frozenset((change.kind or "", change.name) for change in changes if change.what == what)

    # A skill is nothing but wording, and a new one's files can be asked for without any entry.
    skills = {
        ("skills", portable.with_paths(change.name))
        for change in changes
        if change.kind == "skills" and change.is_drift
    }
    return Verdict(withheld, changed=those("contract") | skills, unlisted=those("unlisted"))
