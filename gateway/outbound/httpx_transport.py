"""The choice of proxy, for httpx."""

import ssl

import httpx2
from yarl import URL

from gateway.outbound.proxies import proxy_for


class ProxyChoosingTransport(httpx2.AsyncBaseTransport):
    """Sends each request directly or through the proxy, according to its own address."""

    def __init__(self, verify: ssl.SSLContext | bool = True) -> None:
        self._verify = verify
        # One for each of the environment's three proxies at most, and one for none.
        self._transports: dict[URL | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        proxy = proxy_for(URL(str(request.url)), or_all_proxy=True)
        if proxy not in self._transports:
            self._transports[proxy] = httpx2.AsyncHTTPTransport(self._verify, proxy=str(proxy) if proxy else None)
        return await self._transports[proxy].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()
