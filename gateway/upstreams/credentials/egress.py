"""OAuth requests, which go where a server's metadata says, and so must be kept out of private networks."""

import asyncio
import ipaddress
import socket
import ssl
from functools import cache

import httpx2
from mcp.client.oauth import OAuthError, OAuthUnavailableError
from yarl import URL

from gateway.config.credentials import Auth
from gateway.upstreams.failures import Unavailable
from gateway.upstreams.route import Route

_NAT64 = ipaddress.ip_network("64:ff9b::/96")


class GuardedTransport(httpx2.AsyncBaseTransport):
    """The SDK checks addresses as they are written. This checks what names resolve to, and connects to just that."""

    def __init__(self, server_url: str, auth: Auth, route: Route) -> None:
        self._configured = {_host_and_port(URL(url)) for url in (server_url, auth.issuer) if url}
        self._allowed = auth.private_networks
        self._route = route
        self._opened: list[httpx2.AsyncHTTPTransport] = []

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = URL(str(request.url))
        proxy = self._route.proxy_for(url)
        addresses = [] if _host_and_port(url) in self._configured else await self._checked_addresses(url)
        try:
            transport = httpx2.AsyncHTTPTransport(
                verify=self._route.tls or _default_tls(), proxy=str(proxy) if proxy else None
            )
        except Unavailable as failure:
            raise OAuthError(str(failure)) from None
        self._opened.append(transport)
        if proxy or not addresses:
            return await transport.handle_async_request(request)
        for address in addresses[:-1]:
            try:
                return await transport.handle_async_request(_pinned(request, address))
            except (httpx2.ConnectError, httpx2.ConnectTimeout):
                continue
        return await transport.handle_async_request(_pinned(request, addresses[-1]))

    async def aclose(self) -> None:
        for transport in self._opened:
            await transport.aclose()

    async def _checked_addresses(self, url: URL) -> list[str]:
        try:
            found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
        except OSError:
            raise OAuthUnavailableError(f"The name {url.host} does not resolve") from None
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if not addresses or not all(map(self._is_allowed, addresses)):
            raise OAuthError(
                f"Its metadata names {url.origin()}, which is a private address. "
                "If that is right, set `auth.issuer` or `auth.private_networks`"
            )
        return addresses

    def _is_allowed(self, written: str) -> bool:
        address = ipaddress.ip_address(written)
        if isinstance(address, ipaddress.IPv6Address):
            inner = ipaddress.IPv4Address(address.packed[-4:]) if address in _NAT64 else None
            address = inner or address.ipv4_mapped or address.sixtofour or address
        return (address.is_global and not address.is_multicast) or any(address in net for net in self._allowed)


@cache
def _default_tls() -> ssl.SSLContext:
    """The SDK makes a client for each request, and loading certificates holds the event loop."""
    return ssl.create_default_context()


def _host_and_port(url: URL) -> tuple[str | None, int | None]:
    return url.raw_host, url.port


def _pinned(request: httpx2.Request, address: str) -> httpx2.Request:
    """A second look-up could give another answer. The certificate is still checked against the name."""
    return httpx2.Request(
        request.method,
        request.url.copy_with(host=address),
        headers=request.headers,
        stream=request.stream,
        extensions={**request.extensions, "sni_hostname": request.url.raw_host.decode()},
    )
