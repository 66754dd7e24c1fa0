"""An authorization server that calls itself by another name than its address, which the operator has said to expect.

The SDK wants the two to be equal. So that name, and no other, is replaced by the address before the SDK checks it.
"""

import re
from contextlib import aclosing, suppress
from urllib.parse import parse_qsl, urlencode, urlsplit

import httpx2
import msgspec
from mcp.client import oauth as sdk

from gateway.config.credentials import Auth

# As much as the SDK reads.
_MAX_METADATA = 256 * 1024
_METADATA_PATH = re.compile(r"/\.well-known/(oauth-authorization-server|openid-configuration)")


class ExpectingTransport(httpx2.AsyncBaseTransport):
    """Replaces the expected issuer in an authorization server's metadata."""

    def __init__(self, inner: httpx2.AsyncBaseTransport, auth: Auth) -> None:
        self._inner = inner
        self._auth = auth

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        response = await self._inner.handle_async_request(request)
        if not (response.is_success and _METADATA_PATH.search(request.url.path)):
            return response
        body = b""
        async with aclosing(response):
            async for chunk in response.aiter_bytes():
                if len(body := body + chunk) > _MAX_METADATA:
                    break
        with suppress(msgspec.DecodeError):
            metadata = msgspec.json.decode(body, type=dict[str, object])
            if _is_expected(str(metadata.get("issuer")), self._auth):
                return httpx2.Response(200, json=metadata | {"issuer": self._auth.issuer})
        return httpx2.Response(200, content=body)

    async def aclose(self) -> None:
        await self._inner.aclose()


def check_endpoints(server: sdk.AuthorizationServerMetadata, expected_issuer: str) -> None:
    """Otherwise one issuer could go by another's name, and collect its codes, tokens and assertions (a mix-up)."""
    for endpoint in filter(None, (server.token_endpoint, server.revocation_endpoint)):
        if urlsplit(endpoint)[:2] != urlsplit(expected_issuer)[:2]:
            raise sdk.OAuthError(
                f"Its metadata names {endpoint!r:.200}, which is not on the host of `auth.expected_issuer`. "
                "Remove that setting, and set `auth.issuer` to an address whose metadata calls it by that address"
            )


def with_issuer_replaced(callback_url: str, auth: Auth) -> str:
    """Replaces the expected issuer in the `iss` with which a browser comes back (RFC 9207)."""
    parts = urlsplit(callback_url)
    query = [
        (name, auth.issuer if name == "iss" and _is_expected(value, auth) else value)
        for name, value in parse_qsl(parts.query, keep_blank_values=True)
    ]
    return parts._replace(query=urlencode(query)).geturl()


def _is_expected(issuer: str, auth: Auth) -> bool:
    """Microsoft's multi-tenant metadata has `{tenantid}` where a response has the user's own tenant."""
    pattern = "[^/]+".join(map(re.escape, (auth.expected_issuer or "").rstrip("/").split("{tenantid}")))
    return re.fullmatch(pattern, issuer.rstrip("/")) is not None
