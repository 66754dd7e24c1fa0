"""HTTP on aiohttp's connections and parser, without its session.

A session builds each request and its parser anew, for cookies, redirects and tracing that are not wanted here. That
would be a third of a call's cost.
"""

import asyncio
import ssl
from collections import deque
from functools import partial
from time import monotonic
from typing import Any, Self, cast

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from yarl import URL

from gateway.upstreams.failures import Interrupted, NotDelivered

# Node and uvicorn close a connection after 5 idle seconds, and a request sent just then is lost.
_IDLE_SECONDS = 3
_TIMEOUT = aiohttp.ClientTimeout(total=None, connect=15, sock_connect=10)
_READ_BUFFER = 2**20
_SET_FOR_EACH_REQUEST = ("accept", "content-type", "content-length", "mcp-session-id", "mcp-protocol-version")

# A body's reader raises RuntimeError if its connection has gone unnoticed.
BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError, RuntimeError)

Line = tuple[Connection, ResponseHandler, asyncio.Transport]


class _Handler(ResponseHandler):
    def set_exception(self, exc: Any, *cause: Any) -> None:
        """aiohttp leaves a body's reader waiting when the rest of that body cannot be parsed."""
        if isinstance(exc, HttpProcessingError) and self._payload and not self._payload.is_eof():
            self._payload.set_exception(exc)
        super().set_exception(exc, *cause)


class Response:
    __slots__ = ("__weakref__", "_is_chunked", "_line", "_wire", "content", "headers", "status")

    def __init__(self, wire: "Wire", line: Line, head: RawResponseMessage, content: aiohttp.StreamReader) -> None:
        self._wire = wire
        self._line: Line | None = line
        self._is_chunked = head.chunked
        self.status = head.code
        self.headers = head.headers
        self.content = content

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    def release(self) -> None:
        """The connection is used again if this was read to its end, and closed if not."""
        line, self._line = self._line, None
        if line:
            self._wire.take_back(line, self._is_chunked)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.release()


class Wire:
    """Connections to one origin."""

    def __init__(self, url: URL, headers: dict[str, str], proxy: URL | None, tls: ssl.SSLContext | None = None) -> None:
        # No pool limit, or open streams would block calls. Requests are limited for each caller instead.
        self._connector = aiohttp.TCPConnector(limit=0)
        self._idle: deque[tuple[float, Line]] = deque()
        self._sweeping: asyncio.TimerHandle | None = None
        self._loop = loop = asyncio.get_running_loop()
        self._connector._factory = cast(Any, partial(_Handler, loop))
        self._route = aiohttp.ClientRequest("GET", url, headers=headers, loop=loop, proxy=proxy, ssl=tls or True)
        fixed = {
            name: value for name, value in self._route.headers.items() if name.lower() not in _SET_FOR_EACH_REQUEST
        }
        self._target_start = ""
        if proxy and url.scheme == "http":
            self._target_start = str(url.origin())
            if proxy.user:
                fixed["Proxy-Authorization"] = aiohttp.encode_basic_auth(proxy.user, proxy.password or "")
        self._fixed_lines = _lines(fixed)

    async def request(self, method: str, url: URL, headers: dict[str, str], body: bytes) -> Response:
        """The response, once its headers have come. The caller releases it."""
        head = (
            f"{method} {self._target_start}{url.raw_path_qs} HTTP/1.1\r\n"
            f"{self._fixed_lines}{_lines(headers)}Content-Length: {len(body)}\r\n\r\n"
        )
        line = self._reuse() or await self._connect()
        connection, protocol, transport = line
        try:
            transport.write(head.encode(errors="surrogateescape") + body)
            message, content = await protocol.read()
            while message.code < 200:
                if message.upgrade:
                    raise ConnectionAbortedError
                message, content = await protocol.read()
        except BaseException as error:
            connection.close()
            if isinstance(error, (*BROKEN, aiohttp.EofStream)):
                raise Interrupted("the connection to it broke", type(error).__name__) from None
            raise
        if message.code == 413 or transport.get_write_buffer_size():
            # It has not read all of this request, and so would not read the next.
            protocol.force_close()
        return Response(self, line, message, content)

    def take_back(self, line: Line, is_chunked: bool) -> None:
        if line[1].should_close or self._connector.closed:
            return line[0].close()
        if is_chunked:
            # It would take a trailer for a header of the next response.
            _renew_parser(line[1])
        self._idle.append((monotonic() + _IDLE_SECONDS, line))
        self._sweeping = self._sweeping or self._loop.call_later(_IDLE_SECONDS, self._sweep)
        return None

    async def close(self) -> None:
        while self._idle:
            self._idle.pop()[1][0].close()
        await self._connector.close()

    def _reuse(self) -> Line | None:
        """The latest first, so that those which a burst left behind grow old and are closed."""
        while self._idle:
            good_until, line = self._idle.pop()
            if monotonic() < good_until and not line[1].should_close and not line[2].is_closing():
                return line
            line[0].close()
        return None

    async def _connect(self) -> Line:
        try:
            connection = await self._connector.connect(self._route, [], _TIMEOUT)
        except BROKEN as error:
            raise NotDelivered("it cannot be reached", str(error) or type(error).__name__) from None
        protocol, transport = connection.protocol, connection.transport
        if protocol is None or transport is None or transport.is_closing():
            connection.close()
            raise NotDelivered("it closed the connection")
        _renew_parser(protocol)
        return connection, protocol, transport

    def _sweep(self) -> None:
        while self._idle and self._idle[0][0] <= monotonic():
            self._idle.popleft()[1][0].close()
        self._sweeping = self._loop.call_later(1, self._sweep) if self._idle else None


def _renew_parser(protocol: ResponseHandler) -> None:
    protocol.set_response_params(read_until_eof=True, read_bufsize=_READ_BUFFER, max_field_size=2**16, max_headers=256)


def _lines(headers: dict[str, str]) -> str:
    lines = "\r\n".join([*map(": ".join, headers.items()), ""])
    if not lines.count("\n") == lines.count("\r") == len(headers):
        raise ValueError("A header holds a line break")
    return lines
