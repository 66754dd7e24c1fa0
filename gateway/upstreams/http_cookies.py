"""Cookies, by which a load balancer keeps a session on the machine that holds it."""

from aiohttp import CookieJar
from yarl import URL

from gateway.upstreams.http_client import HttpClient
from gateway.upstreams.http_wire import Response


class CookieClient(HttpClient):
    """HTTP for one connection. Its cookies go to no other connection, and end with it."""

    def __init__(self, inner: HttpClient, *, is_shared: bool) -> None:
        super().__init__(str(inner.url), {}, inner.reply_limit)
        self._inner = inner
        self._is_shared = is_shared
        self._jar: CookieJar | None = None

    async def request(
        self, method: str, headers: dict[str, str], body: bytes = b"", url: URL | None = None
    ) -> Response:
        if self._is_shared and "Mcp-Method" in headers:
            # Stateless requests have no session in common, so one caller's cookie would go out with another's call.
            return await self._inner.request(method, headers, body, url)
        address = url or self._inner.url
        if self._jar and (cookies := self._jar.filter_cookies(address)):
            headers = headers | {"Cookie": "; ".join(f"{name}={item.coded_value}" for name, item in cookies.items())}
        response = await self._inner.request(method, headers, body, url)
        if "Set-Cookie" in response.headers:
            # The jar bounds itself. Without `unsafe` it would ignore a server that is named by its IP address.
            self._jar = self._jar or CookieJar(unsafe=True, quote_cookie=False)
            self._jar.update_cookies_from_headers(response.headers.getall("Set-Cookie"), address)
        return response

    def within_origin(self, reference: str) -> URL | None:
        return self._inner.within_origin(reference)
