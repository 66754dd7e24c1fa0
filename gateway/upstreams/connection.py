"""One open connection to a server, which takes the same requests whichever era it speaks."""

import asyncio
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Literal

from gateway.background import Background
from gateway.ports import Call, Verdict
from gateway.protocol import capabilities as declared
from gateway.protocol import headers as mirrored
from gateway.protocol.capabilities import Capabilities
from gateway.protocol.errors import RpcError
from gateway.protocol.offer import LISTS, Offer
from gateway.protocol.rawjson import Object, dig, text_of
from gateway.protocol.revisions import LOG_LEVEL, LOG_LEVELS, STATELESS
from gateway.upstreams import handshake
from gateway.upstreams.failures import Rejected, UpstreamFailure
from gateway.upstreams.link import Link
from gateway.upstreams.listening import Listening
from gateway.upstreams.listing import SETTLING_SECONDS, filled_from, with_lists
from gateway.upstreams.transport import OWN_FAULT

log = logging.getLogger(__name__)

# Something that hosts can subscribe to.
Topic = tuple[Literal["resourceSubscriptions", "taskIds"], str]

_REFRESH_SECONDS = 30
# A burst of list-changed events costs one refresh for each such pause.
_REFRESH_GAP = 0.1


class Connection:
    def __init__(
        self,
        link: Link,
        greeting: Offer,
        reply_limit: int,
        judge: Callable[[Offer, Offer | None], Verdict],
        missed: Callable[[], None],
    ) -> None:
        """`judge` is given each later offer with the one before. `missed` is called when events may have been lost."""
        self.link = link
        self.offer = greeting
        self.is_stateless = greeting.protocol == STATELESS
        self.holds_state = link.transport.holds_state
        # Set once no new call will reach it.
        self.ended_because: str | None = None
        self.verdict = Verdict()
        # While set, the server may have changed, and calls wait to learn how.
        self.refreshed: asyncio.Future[None] | None = None
        self.refreshed_at = 0.0
        self.in_flight = 0
        failed = partial(link.lost, OWN_FAULT)
        self.listening = Listening(self.ask, missed, failed)
        self._opened_at = asyncio.get_running_loop().time()
        self._reply_limit = reply_limit
        self._judge = judge
        self._log_level: int | None = None
        self._subscribed: set[str] = set()
        self._refreshing: asyncio.Task[None] | None = None
        self._is_stale = False
        self._tasks = Background(failed)

    async def start(self) -> None:
        """Listens first and lists second, so that no change falls between the two."""
        if self.is_stateless:
            await self.subscribe(())
        else:
            await self.link.transport.listen()
        self.offer = await with_lists(self.ask, self.offer, self._reply_limit)
        self.refreshed_at = asyncio.get_running_loop().time()

    async def request(
        self,
        method: str,
        params: Object,
        capabilities: Capabilities,
        call: Call | None = None,
        log_level: str | None = None,
        headers: dict[str, str] | None = None,
    ) -> tuple[Object, int]:
        """The result and its size. `params["_meta"]`, if there, must be a dict. `headers` are `Mcp-Param-*`."""
        if self.is_stateless:
            meta = handshake.stateless_meta(capabilities)
            if log_level:
                meta[LOG_LEVEL] = log_level
            params = {**params, "_meta": params["_meta"] | meta if "_meta" in params else meta}
            if self.link.transport.has_streams:
                headers = handshake.stateless_headers(method) | (headers or {})
                if method in mirrored.NAME_PARAMS:
                    headers["Mcp-Name"] = mirrored.wrap(text_of(params[mirrored.NAME_PARAMS[method]]) or "")
        elif log_level and (self._log_level is None or LOG_LEVELS[log_level] < self._log_level):
            await self._lower_log_level(log_level)
        self.in_flight += 1
        try:
            return await self.link.request(method, params, call, headers)
        finally:
            self.in_flight -= 1

    async def ask(self, method: str, params: Object) -> tuple[Object, int]:
        """A request of the gateway's own."""
        if not self.is_stateless:
            return await self.link.request(method, params)
        params = {**params, "_meta": handshake.stateless_meta(declared.EVERYTHING)}
        return await self.link.request(method, params, headers=handshake.stateless_headers(method))

    async def check_health(self) -> None:
        # An error is an answer too, and so is being asked to slow down.
        try:
            await self.ask("server/discover" if self.is_stateless else "ping", {})
        except (RpcError, Rejected) as error:
            if isinstance(error, Rejected) and error.status != 429:
                raise

    async def subscribe(self, topics: Collection[Topic]) -> None:
        """Makes `topics` the whole of what the server reports on, beside its lists."""
        if self.is_stateless:
            wanted: Object = {
                f"{name}ListChanged": True for name in LISTS if dig(self.offer.capabilities, name, "listChanged")
            }
            for field, value in sorted(topics):
                wanted.setdefault(field, []).append(value)
            return await self.listening.listen_for(wanted)
        uris = {value for field, value in topics if field == "resourceSubscriptions"}
        for uri in self._subscribed - uris:
            self._subscribed.remove(uri)
            with suppress(RpcError):
                await self.ask("resources/unsubscribe", {"uri": uri})
        for uri in uris - self._subscribed:
            await self.ask("resources/subscribe", {"uri": uri})
            self._subscribed.add(uri)
        return None

    def refresh(self, *, hold_calls: bool) -> None:
        """Compares the server with the lock again."""
        self._is_stale = True
        if hold_calls and self.refreshed is None:
            self.refreshed = asyncio.get_running_loop().create_future()
        if self._refreshing is None:
            self._refreshing = self._tasks.start(self._refresh_while_stale())

    def correct(self, offer: Offer) -> None:
        """For a server that has been seen to differ from its own lists. This holds until it is listed again."""
        previous, self.offer = self.offer, offer
        self.verdict = self._judge(offer, previous)

    async def look_again_for(self, item: tuple[str, str]) -> None:
        """Before a locked item is called unavailable: it may have been added unannounced, or be about to be."""
        while True:
            self.refresh(hold_calls=False)
            assert self._refreshing
            await asyncio.wait([self._refreshing], timeout=SETTLING_SECONDS)
            is_settled = asyncio.get_running_loop().time() - self._opened_at > SETTLING_SECONDS
            if is_settled or item not in self.verdict.unlisted or self.ended_because:
                return

    async def close(self) -> None:
        await self._tasks.stop()
        await self.listening.stop()
        await self.link.close()

    async def _refresh_while_stale(self) -> None:
        held = None
        try:
            while self._is_stale:
                self._is_stale, held = False, self.refreshed
                await self._refresh_once()
                if held:
                    # Calls that came after a later event wait for the next round; these have waited enough.
                    self.refreshed = asyncio.get_running_loop().create_future() if self._is_stale else None
                    held.set_result(None)
                await asyncio.sleep(_REFRESH_GAP)
        finally:
            if self.refreshed:
                self.refreshed.set_result(None)
            self.refreshed = self._refreshing = None

    async def _refresh_once(self) -> None:
        try:
            async with asyncio.timeout(_REFRESH_SECONDS):
                greeting = await handshake.discover(self.link) if self.is_stateless else self.offer
                listed = await with_lists(self.ask, greeting, self._reply_limit)
            previous, self.offer = self.offer, filled_from(self.offer, listed)
            self.verdict = self._judge(self.offer, previous)
        except (UpstreamFailure, RpcError, TimeoutError) as error:
            cause = str(error) or "timed out"
            log.warning("Could not list %s again (%s); its last verdict stands", self.offer.name, cause)
        self.refreshed_at = asyncio.get_running_loop().time()

    async def _lower_log_level(self, level: str) -> None:
        """A session has one level, so it is the lowest that any host wants, and each host's is applied here."""
        self._log_level = LOG_LEVELS[level]
        if "logging" in self.offer.capabilities:
            with suppress(RpcError):
                await self.ask("logging/setLevel", {"level": level})
