"""The HTTP+SSE transport of 2024-11-05: one event stream for every reply, and an address to POST to."""

from collections.abc import AsyncIterator

from yarl import URL

from gateway.background import Background
from gateway.protocol.framing import Event, EventParser
from gateway.upstreams.failures import Interrupted, NotDelivered, Rejected, Unavailable
from gateway.upstreams.http_client import HttpClient, all_events, is_event_stream
from gateway.upstreams.http_wire import Response
from gateway.upstreams.transport import OWN_FAULT, Exchange, Receiver, Transport


class SseTransport(Transport):
    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._tasks = Background(lambda: self._receiver.lost(OWN_FAULT))
        self._stream: Response | None = None
        self._endpoint: URL | None = None
        self._receiver: Receiver

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._stream = stream = await self._client.request("GET", {"Accept": "text/event-stream"})
        if stream.status != 200 or not is_event_stream(stream):
            raise Rejected(stream.status)
        events = all_events(stream, EventParser(self._client.reply_limit))
        async for event in events:
            if event.name == b"endpoint" and isinstance(event.data, bytes):
                self._endpoint = self._client.within_origin(event.data.decode(errors="replace"))
                break
        if self._endpoint is None:
            raise Unavailable("its event stream named no address for messages on its own origin")
        self._tasks.start(self._read(events))

    async def send(self, message: bytes, exchange: Exchange | None, headers: dict[str, str] | None = None) -> None:
        if exchange:
            exchange.sent = True
        async with await self._client.request(
            "POST", {"Content-Type": "application/json"}, message, self._endpoint
        ) as response:
            await self._client.read(response)
        if response.status == 404:
            if exchange:
                exchange.sent = False
            self._receiver.lost("it has forgotten the session")
            raise NotDelivered("it has forgotten the session")
        if response.status >= 400:
            raise (
                Rejected(response.status)
                if response.status < 500
                else Interrupted(f"it answered HTTP {response.status}")
            )

    async def close(self) -> None:
        await self._tasks.stop()
        if self._stream:
            self._stream.release()

    async def _read(self, events: AsyncIterator[Event]) -> None:
        async for event in events:
            if event.name == b"message":
                self._receiver.received(event.data, None)
            else:
                self._heard(event)
        self._ended()

    def _heard(self, event: Event) -> None:
        """An event that is not a message."""

    def _ended(self) -> None:
        self._receiver.lost("its event stream ended")
