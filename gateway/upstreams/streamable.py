"""Streamable HTTP, in both eras: each request is a POST, answered with JSON or an event stream."""

import asyncio
from contextlib import suppress

from gateway.background import Background, wait_for
from gateway.protocol import from_server
from gateway.protocol.errors import RpcError
from gateway.protocol.framing import EventParser
from gateway.upstreams.failures import Interrupted, NotDelivered, Rejected, UpstreamFailure
from gateway.upstreams.http_client import HttpClient, all_events, is_event_stream, next_events
from gateway.upstreams.http_wire import BROKEN, Response
from gateway.upstreams.transport import OWN_FAULT, Exchange, Receiver, Transport

POST_HEADERS = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
_RESUME_ATTEMPTS = 3
_BRIEF_SECONDS = 1.0
_MAX_RETRY_SECONDS = 30.0


class StreamableTransport(Transport):
    has_streams = True

    def __init__(self, client: HttpClient) -> None:
        self._client = client
        self._session: dict[str, str] = {}
        self._tasks = Background(lambda: self._receiver.lost(OWN_FAULT))
        self._receiver: Receiver

    @property
    def holds_state(self) -> bool:
        return "Mcp-Session-Id" in self._session

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver

    async def begin_session(self, revision: str) -> None:
        self._session["MCP-Protocol-Version"] = revision

    async def send(self, message: bytes, exchange: Exchange | None, headers: dict[str, str] | None = None) -> None:
        if exchange:
            exchange.sent = True
        response = await self._client.request("POST", {**POST_HEADERS, **self._session, **(headers or {})}, message)
        is_released_later = False
        try:
            if response.status >= 400:
                raise self._refusal(response.status, await self._client.read(response))
            # Only `initialize` is sent with neither a session nor a stateless request's headers.
            if not self._session and not headers and (session_id := response.headers.get("Mcp-Session-Id")):
                self._session["Mcp-Session-Id"] = session_id
            if exchange is None:
                return
            if not is_event_stream(response):
                self._receiver.received(await self._client.read(response), exchange)
                if not exchange.reply.done():
                    raise UpstreamFailure("its reply was not an MCP response", f"it was {response.content_type}")
                return
            parser = EventParser(self._client.reply_limit)
            await self._read_until_answered(response, parser, exchange)
            if not exchange.reply.done():
                await self._resume(parser, exchange)
            elif is_released_later := not response.content.at_eof():
                self._tasks.start(_finish_reading(response))
        finally:
            if not is_released_later:
                response.release()

    async def listen(self) -> None:
        opened = asyncio.Event()
        self._tasks.start(self._keep_listening(opened))
        # Some servers hold back the response's headers until its first event.
        with suppress(TimeoutError):
            await wait_for(opened.wait(), _BRIEF_SECONDS)

    async def close(self) -> None:
        await self._tasks.stop()
        if "Mcp-Session-Id" in self._session:
            with suppress(UpstreamFailure, TimeoutError):
                (await wait_for(self._client.request("DELETE", self._session), _BRIEF_SECONDS)).release()

    def _refusal(self, status: int, body: bytes) -> Exception:
        error = None
        with suppress(ValueError, IndexError):
            if (reply := from_server.parse(body)[0]).error is not None:
                error = RpcError.received(reply.error)
        # The specification says 404 for a forgotten session. Servers modelled on the TypeScript examples say 400.
        is_forgotten = status == 404 or (status == 400 and b"session" in body.lower() and not (error and reply.id))
        if is_forgotten and "Mcp-Session-Id" in self._session:
            del self._session["Mcp-Session-Id"]
            self._receiver.lost("it has forgotten the session")
            return NotDelivered("it has forgotten the session")
        if error and status not in (401, 403, 429) and (status < 500 or reply.id is not None):
            return error
        return Rejected(status) if status < 500 else Interrupted(f"it answered HTTP {status}")

    async def _read_until_answered(self, response: Response, parser: EventParser, exchange: Exchange) -> None:
        while not exchange.reply.done() and (events := await next_events(response, parser)) is not None:
            for event in events:
                if event.name == b"message":
                    self._receiver.received(event.data, exchange)
            if len(events) > 1 and not exchange.reply.done():
                # A read that finds data waiting does not yield, so a flood would hold the event loop.
                await asyncio.sleep(0)

    async def _resume(self, ended: EventParser, exchange: Exchange) -> None:
        """Picks up a session's broken stream where it stopped. The request itself is never sent again."""
        last_id, delay, failures = ended.last_id, ended.retry_seconds, 0
        while last_id and last_id.isprintable() and self._session and failures < _RESUME_ATTEMPTS:
            await asyncio.sleep(min(delay or 0.1 * 2**failures, _MAX_RETRY_SECONDS))
            parser = EventParser(self._client.reply_limit)
            failures += 1
            with suppress(UpstreamFailure):
                async with await self._get(last_id) as response:
                    if response.status == 200:
                        await self._read_until_answered(response, parser, exchange)
            if exchange.reply.done():
                return
            if parser.last_id:
                last_id, delay, failures = parser.last_id, parser.retry_seconds or delay, 0
        raise Interrupted("its reply stream ended before the answer")

    async def _keep_listening(self, opened: asyncio.Event) -> None:
        last_id, delay, failures, has_opened = None, 0.0, 0, False
        while True:
            parser = EventParser(self._client.reply_limit)
            with suppress(UpstreamFailure):
                async with await self._get(last_id) as response:
                    opened.set()
                    if response.status == 200 and is_event_stream(response):
                        if has_opened:
                            self._receiver.missed()
                        has_opened, failures = True, 0
                        async for event in all_events(response, parser):
                            self._receiver.received(event.data, None)
                    elif not has_opened and response.status < 500:
                        return
                    elif response.status == 400 and last_id:
                        # It may have forgotten only that event.
                        last_id = None
                    elif response.status in (400, 404):
                        self._receiver.lost("it has forgotten the session")
                        return
            last_id = parser.last_id if parser.last_id and parser.last_id.isprintable() else last_id
            delay = parser.retry_seconds or delay
            await asyncio.sleep(min(max(delay, 0.25 * 2**failures), _MAX_RETRY_SECONDS))
            failures = min(failures + 1, 8)

    async def _get(self, last_id: str | None) -> Response:
        resuming = {"Last-Event-ID": last_id} if last_id else {}
        return await self._client.request("GET", {"Accept": "text/event-stream", **self._session, **resuming})


async def _finish_reading(response: Response) -> None:
    """A stream that is read to its end leaves its connection fit for the next call."""
    try:
        with suppress(TimeoutError, *BROKEN):
            async with asyncio.timeout(_BRIEF_SECONDS):
                while await response.content.readany():
                    pass
    finally:
        response.release()
