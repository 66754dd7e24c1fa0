"""One HTTP request, as the MCP endpoints see it."""

from collections.abc import Awaitable, Callable, MutableMapping
from functools import cache
from typing import Any

from gateway.hosts import connection
from gateway.hosts.envelope import Headers
from gateway.pipeline.held_bytes import SMALL_REQUEST
from gateway.protocol import messages
from gateway.protocol.errors import INVALID_REQUEST, MalformedMessage, RpcError
from gateway.protocol.from_host import too_large

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
HeaderLines = tuple[tuple[bytes, bytes], ...]

_JSON = ((b"content-type", b"application/json"),)


class HttpRefusal(Exception):
    def __init__(self, status: int, error: RpcError | str, headers: HeaderLines = ()) -> None:
        self.status = status
        self.error = RpcError(INVALID_REQUEST, error) if isinstance(error, str) else error
        self.headers = headers


class Hangup(Exception):
    """The host left before its request was whole."""


class HttpRequest:
    __slots__ = ("_cycle", "body", "headers", "receive", "reply_headers", "scope")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self.headers: Headers = dict(scope["headers"])
        self.reply_headers: HeaderLines = ()
        self._cycle = cycle = connection.cycle_of(send)
        # None until it has been read.
        self.body = None if cycle.more_body or len(cycle.body) > SMALL_REQUEST else bytes(cycle.body)

    @property
    def is_passed(self) -> bool:
        """Whether it came through another replica."""
        return "is_passed" in self.scope

    @property
    def address(self) -> str:
        return str((self.scope.get("client") or ("unknown",))[0])

    @property
    def accepts_events(self) -> bool:
        accepted = self.headers.get(b"accept", b"*/*").lower()
        return b"text/event-stream" in accepted or b"/*" in accepted

    async def read(self, limit: int, on_growth: Callable[[int], None] = lambda _: None) -> bytes:
        if int(self.headers.get(b"content-length", 0)) > limit:
            raise HttpRefusal(413, too_large(limit))
        chunks, size = [], 0
        while True:
            event = await self.receive()
            if event["type"] != "http.request":
                raise Hangup
            chunks.append(event["body"])
            size += len(event["body"])
            if size > limit:
                raise HttpRefusal(413, too_large(limit))
            on_growth(size)
            if not event["more_body"]:
                self.body = b"".join(chunks)
                return self.body

    def send(self, message: Any) -> Awaitable[None]:
        return connection.send(self._cycle, message)

    async def respond(
        self, status: int, body: bytes = b"", headers: HeaderLines = (), kind: HeaderLines = _JSON
    ) -> None:
        """`kind` describes the body."""
        is_plain = body and not (headers or self.reply_headers)
        if is_plain and connection.respond_at_once(self._cycle, status, _head_of(kind), body):
            return
        lines = [(b"content-length", b"%d" % len(body)), *self.reply_headers, *headers, *(kind if body else ())]
        await self.send({"type": "http.response.start", "status": status, "headers": lines})
        await self.send({"type": "http.response.body", "body": body})

    async def refuse(self, refusal: HttpRefusal) -> None:
        error = refusal.error
        request_id = error.request_id if isinstance(error, MalformedMessage) else None
        await self.respond(refusal.status, messages.error(request_id, error), refusal.headers)


@cache
def _head_of(kind: HeaderLines) -> bytes:
    return b"".join(b"%b: %b\r\n" % line for line in kind)
