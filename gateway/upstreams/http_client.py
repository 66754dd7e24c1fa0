"""HTTP to one server: its own connection pool, and its errors in the gateway's terms."""

from collections.abc import AsyncIterator
from urllib.request import getproxies, proxy_bypass

import aiohttp
from yarl import URL

from gateway import __version__
from gateway.protocol.framing import Event, EventParser
from gateway.protocol.text import describe_size
from gateway.upstreams.failures import Interrupted, NotDelivered, ReplyTooLarge, Unavailable

# Node and uvicorn close a connection after 5 idle seconds, and a request sent just then is lost.
_IDLE_SECONDS = 3
_CONNECT_SECONDS = 10
_MAX_REDIRECTS = 3


def too_large(limit: int) -> ReplyTooLarge:
    return ReplyTooLarge(f"its reply is larger than the limit of {describe_size(limit)}. Ask for less at a time")


class HttpClient:
    def __init__(self, url: str, headers: dict[str, str], reply_limit: int) -> None:
        self.url = URL(url)
        self.reply_limit = reply_limit
        self._headers = {"User-Agent": f"wicket/{__version__}", **headers}
        # Looked up once: aiohttp's `trust_env` would do it in a thread for every request.
        host = self.url.host or ""
        is_direct = host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host)
        self._proxy = None if is_direct else getproxies().get(self.url.scheme)
        self._session: aiohttp.ClientSession | None = None

    async def request(
        self, method: str, headers: dict[str, str], body: bytes | None = None, url: URL | None = None
    ) -> aiohttp.ClientResponse:
        """The response, once its headers have come. The caller releases it."""
        session = self._session or self._open()
        for _ in range(_MAX_REDIRECTS):
            try:
                response = await session.request(
                    method, url or self.url, data=body, headers=headers, allow_redirects=False
                )
            except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
                raise NotDelivered("it cannot be reached", str(error)) from None
            except (aiohttp.ClientError, OSError) as error:
                raise Interrupted("the connection to it broke", type(error).__name__) from None
            if not 300 <= response.status < 400:
                return response
            response.release()
            target = self.within_origin(response.headers.get("Location", ""))
            if response.status not in (307, 308) or target is None:
                break
            if url is None:
                self.url = target
            else:
                url = target
        raise Unavailable("it answered with a redirect", f"set `url` to {response.headers.get('Location')}")

    def within_origin(self, reference: str) -> URL | None:
        """The address that a server named, unless it would take the gateway and its credentials elsewhere."""
        try:
            target = self.url.join(URL(reference))
            return target if target.origin() == self.url.origin() else None
        except ValueError:
            return None

    async def read(self, response: aiohttp.ClientResponse) -> bytes:
        content, chunks, size = response.content, [], 0
        try:
            while not content.at_eof():
                chunks.append(await content.readany())
                size += len(chunks[-1])
                if size > self.reply_limit:
                    raise too_large(self.reply_limit)
        except (aiohttp.ClientError, OSError) as error:
            raise Interrupted("the connection to it broke", type(error).__name__) from None
        return b"".join(chunks)

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    def _open(self) -> aiohttp.ClientSession:
        self._session = aiohttp.ClientSession(
            # No pool limit, or open streams would block calls. Requests are limited for each caller instead.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=_IDLE_SECONDS),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            # A cookie set for one caller must not be sent for another.
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=self._headers,
            proxy=self._proxy,
        )
        return self._session


def is_event_stream(response: aiohttp.ClientResponse) -> bool:
    return response.headers.get("Content-Type", "").lower().startswith("text/event-stream")


async def next_events(response: aiohttp.ClientResponse, parser: EventParser) -> list[Event] | None:
    """The events in the next chunk; None once the stream has ended, cleanly or not."""
    try:
        chunk = await response.content.readany()
    except (aiohttp.ClientError, OSError):
        return None
    return parser.feed(chunk) if chunk else None


async def all_events(response: aiohttp.ClientResponse, parser: EventParser) -> AsyncIterator[Event]:
    while (events := await next_events(response, parser)) is not None:
        for event in events:
            yield event
