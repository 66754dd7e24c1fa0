"""Which servers have shown a caller which resources. Both tables forget their oldest entries."""

import time
from collections import OrderedDict
from dataclasses import dataclass, field

from gateway.ports import HostHeaders
from gateway.protocol.rawjson import Object

_MAX_LINKS = 20_000
_MAX_LINK_LENGTH = 2048
_MAX_LISTED = 200_000


@dataclass
class Listing:
    # By the server's own URI.
    resources: dict[str, Object]
    ttl_ms: int
    # The forwarded headers that it was asked for with.
    headers: HostHeaders
    at: float = field(default_factory=time.monotonic)


class KnownUris:
    def __init__(self) -> None:
        self._links: OrderedDict[tuple[str, str], set[str]] = OrderedDict()
        self._listings: OrderedDict[tuple[str, str], Listing] = OrderedDict()
        self._listed = 0

    def linked(self, caller: str, server: str, uri: str) -> None:
        if len(uri) <= _MAX_LINK_LENGTH:
            self._links.setdefault((caller, uri), set()).add(server)
            self._links.move_to_end((caller, uri))
            if len(self._links) > _MAX_LINKS:
                self._links.popitem(last=False)

    def linkers_of(self, caller: str, uri: str) -> set[str]:
        return self._links.get((caller, uri), set())

    def listed(self, caller: str, server: str, listing: Listing) -> None:
        if replaced := self._listings.pop((caller, server), None):
            self._listed -= len(replaced.resources) + 1
        self._listings[caller, server] = listing
        self._listed += len(listing.resources) + 1
        while self._listed > _MAX_LISTED and len(self._listings) > 1:
            self._listed -= len(self._listings.popitem(last=False)[1].resources) + 1

    def listing_of(self, caller: str, server: str, headers: HostHeaders) -> Listing | None:
        listing = self._listings.get((caller, server))
        return listing if listing and listing.headers == headers else None
