"""Using a server that is held to another replica."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import monotonic
from typing import TypeVar

from yarl import URL

from gateway.cluster.channel import MISDIRECTED, Channel, headers_for
from gateway.cluster.members import Members
from gateway.protocol.framing import Event
from gateway.store.replicas import Member
from gateway.upstreams.failures import Interrupted, NotDelivered, Rejected, Unavailable
from gateway.upstreams.holder import Turns
from gateway.upstreams.http_client import HttpClient
from gateway.upstreams.http_sse import SseTransport
from gateway.upstreams.http_wire import Response
from gateway.upstreams.route import Route
from gateway.upstreams.transport import Receiver

T = TypeVar("T")

# About as long as a replica takes to restart.
_PATIENCE_SECONDS = 40
_RETRY_SECONDS = 0.25


class HeldElsewhere:
    def __init__(self, channel: Channel, members: Members, server: str, replica: str, reply_limit: int) -> None:
        self.turns: Turns | None = self
        self.channel = channel
        self.server = server
        self.reply_limit = reply_limit
        self._members = members
        self._replica = replica
        # A turn lasts while its response is open.
        self._taken: list[Response] = []

    def transport(self, caller: str) -> "_Tunnel":
        return _Tunnel(self, caller)

    async def take(self) -> None:
        target = str(URL("/replica/turn").with_query(server=self.server))
        self._taken.append(await self.when_reached(lambda member: self.channel.request(member, "GET", target)))

    def give_back(self) -> None:
        self._taken.pop(0).release()

    def is_alive(self, member: Member) -> bool:
        return member.id in self._members.others

    async def when_reached(self, attempt: Callable[[Member], Awaitable[T]]) -> T:
        deadline = monotonic() + _PATIENCE_SECONDS
        while monotonic() < deadline:
            for member in list(self._members.others.values()):
                with suppress(NotDelivered, Interrupted):
                    if member.name == self._replica:
                        return await attempt(member)
            await asyncio.sleep(_RETRY_SECONDS)
        raise Unavailable(f"it is held to the replica {self._replica}, which is not running")


class _Tunnel(SseTransport):
    """The other replica offers the process's lines as an HTTP+SSE server would."""

    def __init__(self, held: HeldElsewhere, caller: str) -> None:
        super().__init__(HttpClient("https://localhost", {}, held.reply_limit))
        self._held = held
        self._caller = caller

    async def open(self, receiver: Receiver) -> None:
        open_stream, held = super().open, self._held

        async def attempt(member: Member) -> None:
            await self.close()
            url = URL(f"https://{member.address}/replica/process").with_query(server=held.server, caller=self._caller)
            self._client = HttpClient(str(url), headers_for(member), held.reply_limit, _Direct(held.channel))
            try:
                await open_stream(receiver)
            except Rejected as refusal:
                raise NotDelivered("it is stopping") if refusal.status == MISDIRECTED else refusal from None
            self._tasks.start(self._end_with(member))

        await held.when_reached(attempt)

    async def close(self) -> None:
        await super().close()
        await self._client.close()

    async def _end_with(self, member: Member) -> None:
        """A machine that vanishes closes no connection."""
        while self._held.is_alive(member):
            await asyncio.sleep(1)
        self._ended()

    def _heard(self, event: Event) -> None:
        if event.name == b"lost" and isinstance(event.data, bytes):
            self._receiver.lost(event.data.decode())
        elif event.name == b"ending":
            self._receiver.ending()

    def _ended(self) -> None:
        self._receiver.lost("the replica that ran it has stopped")


class _Direct(Route):
    def __init__(self, channel: Channel) -> None:
        super().__init__()
        self.tls = channel.connecting

    def proxy_for(self, url: URL) -> None:
        return None
