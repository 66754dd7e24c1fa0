"""HTTP to one server: its own connection pool, and its errors in the gateway's terms."""

from collections.abc import AsyncIterator

from yarl import URL

from gateway import __version__
from gateway.protocol.framing import Event, EventParser
from gateway.protocol.text import describe_size
from gateway.upstreams.failures import Interrupted, ReplyTooLarge, Unavailable
from gateway.upstreams.http_wire import BROKEN, Response, Wire
from gateway.upstreams.route import Route

_MAX_REDIRECTS = 3


def too_large(limit: int) -> ReplyTooLarge:
    return ReplyTooLarge(f"its reply is larger than the limit of {describe_size(limit)}. Ask for less at a time")


class HttpClient:
    def __init__(self, url: str, headers: dict[str, str], reply_limit: int, route: Route | None = None) -> None:
        self.route = route or Route()
        self.url = URL(url)
        self.reply_limit = reply_limit
        self._headers = {"User-Agent": f"wicket/{__version__}", **headers}
        # A request may have only one such header, so a configured cookie is joined to those that the server set.
        self._cookies = [self._headers.pop(name) for name in headers if name.lower() == "cookie"]
        self._wire: Wire | None = None

    async def request(
        self, method: str, headers: dict[str, str], body: bytes = b"", url: URL | None = None
    ) -> Response:
        """The response, once its headers have come. The caller releases it."""
        wire = self._wire or self._open()
        if self._cookies:
            headers = headers | {"Cookie": "; ".join(filter(None, [*self._cookies, headers.get("Cookie")]))}
        for _ in range(_MAX_REDIRECTS):
            response = await wire.request(method, url or self.url, headers, body)
            if not 300 <= response.status < 400:
                return response
            response.release()
            target = self.within_origin(response.headers.get("Location", ""))
            if response.status not in (307, 308) or target is None:
                break
            if url is None:
                # Kept for a 307 too, which is how Starlette adds a slash, or every call would be sent twice.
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

    async def read(self, response: Response) -> bytes:
        content, chunks, size = response.content, [], 0
        try:
            while not content.at_eof():
                chunks.append((await content.readchunk())[0])
                size += len(chunks[-1])
                if size > self.reply_limit:
                    raise too_large(self.reply_limit)
        except BROKEN as error:
            raise Interrupted("the connection to it broke", type(error).__name__) from None
        return b"".join(chunks)

    async def close(self) -> None:
        if self._wire:
            await self._wire.close()
            self._wire = None

    def _open(self) -> Wire:
        self._wire = Wire(self.url, self._headers, self.route.proxy_for(self.url), self.route.tls)
        return self._wire


def challenge_in(response: Response) -> str:
    return ", ".join(response.headers.getall("WWW-Authenticate", ()))


def is_event_stream(response: Response) -> bool:
    return response.content_type == "text/event-stream"


async def next_events(response: Response, parser: EventParser) -> list[Event] | None:
    """The events in the next chunk; None once the stream has ended, cleanly or not."""
    try:
        chunk = await response.content.readany()
    except BROKEN:
        return None
    return parser.feed(chunk) if chunk else None


async def all_events(response: Response, parser: EventParser) -> AsyncIterator[Event]:
    while (events := await next_events(response, parser)) is not None:
        for event in events:
            yield event
