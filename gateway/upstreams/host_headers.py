"""Sending a server the headers of a host that its `forward_headers` names."""

from yarl import URL

from gateway.config.servers import Server
from gateway.ports import HostHeaders
from gateway.upstreams.http_client import HttpClient
from gateway.upstreams.http_wire import Response


def with_host_headers(shared: HttpClient, settings: Server, headers: HostHeaders) -> HttpClient:
    """For a header that the host did not send, the value in the server's `headers` is used if there is one."""
    if not settings.forward_headers:
        return shared
    configured = {name.lower(): value for name, value in settings.headers.items()}
    defaults = {name: configured[name] for name in settings.forward_headers if name in configured}
    return _ClientWithHeaders(shared, defaults | dict(headers))


class _ClientWithHeaders(HttpClient):
    """Adds one connection's headers to each of its requests, over the server's one pool of sockets."""

    def __init__(self, shared: HttpClient, added: dict[str, str]) -> None:
        super().__init__(str(shared.url), {}, shared.reply_limit, shared.route)
        self._shared = shared
        self._added = added

    async def request(
        self, method: str, headers: dict[str, str], body: bytes = b"", url: URL | None = None
    ) -> Response:
        return await self._shared.request(method, self._added | headers, body, url)
