"""Live resource lists. A slow server delays one listing by the deadline, and later ones not at all."""

import asyncio
import logging
import time
from collections.abc import Callable

from msgspec import Raw

from gateway.background import Background
from gateway.catalog.mending import Mended
from gateway.pipeline.known_uris import KnownUris, Listing
from gateway.pipeline.refusal import LoginRefusal
from gateway.pipeline.relay import Relay
from gateway.pipeline.skills import awaits_review
from gateway.ports import Host
from gateway.protocol.errors import RpcError
from gateway.protocol.rawjson import Object, dig, encode, members, text_of
from gateway.upstreams.listing import all_pages
from gateway.upstreams.pool import Pool, key_for
from gateway.upstreams.slot import SlotKey

log = logging.getLogger(__name__)

# For this long, a list stands in for a server that has since been stopped as idle.
_RECENT_SECONDS = 3600


class ResourceLists:
    def __init__(self, pool: Pool, known: KnownUris, came_late: Callable[[str, str], None]) -> None:
        self._pool = pool
        self._known = known
        self._came_late = came_late
        self._tasks = Background()
        self._late: set[tuple[str, SlotKey]] = set()
        # Servers that failed after being late. They are not waited for until they answer again.
        self._unresponsive: set[tuple[str, SlotKey]] = set()

    async def of(self, host: Host, servers: list[str], *, max_age: float = 0) -> dict[str, Listing]:
        """Each server's list: a fresh one where it comes in time, or else the last that this caller was given."""
        caller, fetching = host.caller.id, {}
        places = {server: key_for(self._pool.upstreams[server], host) for server in servers}
        for server, place in places.items():
            key = caller, place
            slot, listing = self._pool.slots.get(key[1]), self._known.listing_of(caller, server, place.headers)
            good_for = max_age if slot and slot.connection else _RECENT_SECONDS
            if key not in self._late and (listing is None or time.monotonic() - listing.at >= good_for):
                fetching[key] = self._tasks.start(self._fetch(host, server, key))
        try:
            if awaited := [task for key, task in fetching.items() if key not in self._unresponsive]:
                await asyncio.wait(awaited, timeout=self._pool.limits.listing)
        finally:
            self._late.update(key for key, task in fetching.items() if not task.done())
        known = {server: self._known.listing_of(caller, server, place.headers) for server, place in places.items()}
        return {server: listing for server, listing in known.items() if listing}

    async def stop(self) -> None:
        await self._tasks.stop()

    async def _fetch(self, host: Host, server: str, key: tuple[str, SlotKey]) -> None:
        relay = Relay(self._pool, server, host)
        credentials = relay.upstream.credentials
        identity = credentials.identity_of(host.caller) if credentials else None

        async def page(method: str, params: Object) -> tuple[Object, int]:
            return await relay.connection.request(method, params, relay.capabilities)

        try:
            limit = relay.upstream.limits.reply_size
            items, last_page, problem = await relay.run(lambda: all_pages(page, "resources/list", "resources", limit))
        except LoginRefusal:
            # What was listed under a login goes with it.
            items, last_page, problem = [], {}, None
        except RpcError as error:
            log.warning(
                "Could not list the resources of %s: %s", server, identity.mask(str(error)) if identity else error
            )
            # Callers can make up sessions and headers' values without end, so those are not remembered.
            if key in self._late and not (key[1].session or key[1].headers):
                self._unresponsive.add(key)
            return
        finally:
            was_late = key in self._late
            self._late.discard(key)
        self._unresponsive.discard(key)
        if problem:
            cause = identity.mask(problem) if identity else problem
            log.warning("Not all resources of %s could be listed (%s). The rest is served", server, cause)
        if identity:
            items = [Raw(identity.mask(encode(item).decode(errors="replace")).encode()) for item in items]
        named = {uri: item for item in map(members, items) if (uri := text_of(item.get("uri"))) is not None}
        resources = {uri: Mended("resources", item).definition for uri, item in named.items()}
        if resources and (verdict := relay.connection.verdict).changed:
            resources = {uri: item for uri, item in resources.items() if not awaits_review(verdict, uri)}
        ttl = dig(last_page, "ttlMs")
        self._known.listed(
            host.caller.id, server, Listing(resources, ttl if type(ttl) is int and ttl > 0 else 0, key[1].headers)
        )
        if was_late:
            self._came_late(server, host.caller.name)
