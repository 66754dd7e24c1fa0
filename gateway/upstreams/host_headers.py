"""Sending a server the headers of a host that its `forward_headers` names."""

from yarl import URL

from gateway.upstreams.http_client import HttpClient
from gateway.upstreams.http_wire import Response


class ClientWithHeaders(HttpClient):
    """Adds one connection's headers to each of its requests, over the server's one pool of sockets."""

    def __init__(self, shared: HttpClient, added: dict[str, str]) -> None:
        super().__init__(str(shared.url), {}, shared.reply_limit, shared.route)
        self._shared = shared
        self._added = added

    async def request(
        self, method: str, headers: dict[str, str], body: bytes = b"", url: URL | None = None
    ) -> Response:
        return await self._shared.request(method, self._added | headers, body, url)
