"""One HTTP request, as the MCP endpoints see it."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from gateway.hosts.envelope import Headers
from gateway.protocol import messages
from gateway.protocol.errors import INVALID_REQUEST, MalformedMessage, RpcError
from gateway.protocol.from_host import too_large

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
HeaderLines = tuple[tuple[bytes, bytes], ...]

_JSON = (b"content-type", b"application/json")


class HttpRefusal(Exception):
    def __init__(self, status: int, error: RpcError | str, headers: HeaderLines = ()) -> None:
        self.status = status
        self.error = RpcError(INVALID_REQUEST, error) if isinstance(error, str) else error
        self.headers = headers


class Hangup(Exception):
    """The host left before its request was whole."""


class HttpRequest:
    __slots__ = ("_body", "headers", "receive", "reply_headers", "scope", "send")

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.headers: Headers = dict(scope["headers"])
        self.reply_headers: HeaderLines = ()
        self._body: bytes | None = None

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

    async def body(self, limit: int) -> bytes:
        if self._body is not None:
            return self._body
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
            if not event["more_body"]:
                self._body = b"".join(chunks)
                return self._body

    async def respond(self, status: int, body: bytes = b"", headers: Iterable[tuple[bytes, bytes]] = ()) -> None:
        lines = [(b"content-length", b"%d" % len(body)), *self.reply_headers, *headers]
        if body:
            lines.append(_JSON)
        await self.send({"type": "http.response.start", "status": status, "headers": lines})
        await self.send({"type": "http.response.body", "body": body})

    async def refuse(self, refusal: HttpRefusal) -> None:
        error = refusal.error
        request_id = error.request_id if isinstance(error, MalformedMessage) else None
        await self.respond(refusal.status, messages.error(request_id, error), refusal.headers)
