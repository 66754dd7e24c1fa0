"""The drift that stands: it outlasts connections, reloads and restarts, until it is locked or seen to be gone."""

import hashlib
import time
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from gateway.catalog.drift import Change
from gateway.pipeline.in_force import PolicyInForce
from gateway.protocol.offer import Kind, Offer
from gateway.protocol.rawjson import decode_exactly, encode_canonically
from gateway.store.drift import Difference, DriftFile, Sighting

# For each server.
MAX_DIFFERENCES = 100
# A server that is not configured here may be in another configuration with the same state directory.
_KEEP_OTHERS_SECONDS = 30 * 86400


class StandingDrift:
    """Each server's latest sighting, whether it was made here, by another process or on another replica."""

    def __init__(self, in_force: PolicyInForce) -> None:
        self.sightings: dict[str, Sighting] = {}
        self._in_force = in_force
        self._file = DriftFile(in_force.setup.config.state_dir)
        self.sync()

    def of(self, server: str) -> list[Difference]:
        locked, differences = self._in_force.lock.servers.get(server), self._sighting_of(server).differences
        return [item for item in differences if locked and item.locked == _digest(locked, item.kind, item.name)]

    def looked(self, server: str, seen: Iterable[Difference], is_refuted: Callable[[Difference], bool]) -> None:
        """`seen` is what a connection shows now. What stood before stays unless it is refuted."""
        self._take_from_file()
        kept = [item for item in self.of(server) if not is_refuted(item)]
        latest = {(item.kind, item.name, item.seen_by): item for item in (*kept, *seen)}
        self.sightings[server] = self._sighting_of(server).followed_by(tuple(latest.values())[-MAX_DIFFERENCES:])
        self.sync()

    def adopt(self, server: str, sighting: Sighting) -> None:
        if server in self._in_force.setup.config.servers and sighting.at > self._sighting_of(server).at:
            self.sightings[server] = sighting

    def sync(self) -> None:
        """Takes what is newer in the file, and writes it if it then lacks anything."""
        stored = self._take_from_file()
        self.sightings = {
            server: seen for server, seen in self.sightings.items() if server in self._in_force.setup.config.servers
        }
        if any(seen.differences != stored.get(name, Sighting()).differences for name, seen in self.sightings.items()):
            recent = {name: seen for name, seen in stored.items() if seen.at > time.time() - _KEEP_OTHERS_SECONDS}
            self._file.write(recent | self.sightings)

    def _take_from_file(self) -> dict[str, Sighting]:
        stored = self._file.read()
        for server, sighting in stored.items():
            self.adopt(server, sighting)
        return stored

    def _sighting_of(self, server: str) -> Sighting:
        return self.sightings.get(server) or Sighting()


def difference_of(change: Change, description: str, locked: Offer, live: Offer, seen_by: str) -> Difference:
    kind, name = change.kind, change.name if change.kind else change.what
    part = encode_canonically(_part(live, kind, name)).decode()
    return Difference(kind, name, description, _digest(locked, kind, name), part, seen_by)


def with_differences(locked: Offer, differences: Iterable[Difference]) -> Offer:
    """The offer as it was seen, as far as it differed."""
    for item in differences:
        live = decode_exactly(item.live)
        value = list((locked.named(item.kind) | {item.name: live}).values()) if item.kind else live
        locked = msgspec.structs.replace(locked, **{item.kind or item.name: value})
    return locked


def _part(offer: Offer, kind: Kind | None, name: str) -> Any:
    return offer.named(kind).get(name) if kind else getattr(offer, name, None)


def _digest(offer: Offer, kind: Kind | None, name: str) -> str:
    return hashlib.sha256(encode_canonically(_part(offer, kind, name))).hexdigest()[:32]
