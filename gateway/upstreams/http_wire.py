"""HTTP on aiohttp's pool and parser, without its session.

A session builds each request anew, for cookies, redirects and tracing that are not wanted here. That was over a
quarter of a call's cost.
"""

import asyncio
import ssl
from typing import Self

import aiohttp
from aiohttp.connector import Connection
from aiohttp.http import HttpProcessingError, RawResponseMessage
from yarl import URL

from gateway.upstreams.failures import Interrupted, NotDelivered

# Node and uvicorn close a connection after 5 idle seconds, and a request sent just then is lost.
_IDLE_SECONDS = 3
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=10)
_READ_BUFFER = 2**20
_SET_FOR_EACH_REQUEST = ("accept", "content-type", "content-length", "mcp-session-id", "mcp-protocol-version")

BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError)


class Response:
    __slots__ = ("__weakref__", "_connection", "content", "headers", "status")

    def __init__(self, connection: Connection, head: RawResponseMessage, content: aiohttp.StreamReader) -> None:
        self._connection = connection
        self.status = head.code
        self.headers = head.headers
        self.content = content

    @property
    def content_type(self) -> str:
        return self.headers.get("Content-Type", "").partition(";")[0].strip().lower()

    def release(self) -> None:
        """The connection is used again if this was read to its end, and closed if not."""
        self._connection.release()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.release()


class Wire:
    """Connections to one origin."""

    def __init__(self, url: URL, headers: dict[str, str], proxy: URL | None, tls: ssl.SSLContext | None = None) -> None:
        # No pool limit, or open streams would block calls. Requests are limited for each caller instead.
        self._pool = aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS)
        loop = asyncio.get_running_loop()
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
        try:
            connection = await self._pool.connect(self._route, [], _TIMEOUT)
        except BROKEN as error:
            raise NotDelivered("it cannot be reached", str(error) or type(error).__name__) from None
        try:
            protocol, transport = connection.protocol, connection.transport
            if protocol is None or transport is None or transport.is_closing():
                raise NotDelivered("it closed the connection")
            protocol.set_response_params(read_until_eof=True, read_bufsize=_READ_BUFFER)
            transport.write(head.encode(errors="surrogateescape") + body)
            message, content = await protocol.read()
            while message.code < 200:
                message, content = await protocol.read()
        except BaseException as error:
            connection.close()
            if isinstance(error, (*BROKEN, aiohttp.EofStream)):
                raise Interrupted("the connection to it broke", type(error).__name__) from None
            raise
        return Response(connection, message, content)

    async def close(self) -> None:
        await self._pool.close()


def _lines(headers: dict[str, str]) -> str:
    lines = "".join([f"{name}: {value}\r\n" for name, value in headers.items()])
    if not lines.count("\n") == lines.count("\r") == len(headers):
        raise ValueError("A header holds a line break")
    return lines
