"""One issuer's metadata and signing keys: fetched when needed, and kept through its outages."""

import asyncio
import logging
import ssl
import time
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import msgspec

from gateway.config.oidc import Issuer, is_private_channel

if TYPE_CHECKING:
    import httpx2

log = logging.getLogger(__name__)

Document = dict[str, Any]

_FRESH_SECONDS = 300
_USABLE_SECONDS = 86400
# Anyone can send a token with an unknown key, so that cannot cause more fetches than one in this time.
_MIN_GAP_SECONDS = 2
_RETRY_SECONDS = 30
_TIMEOUT_SECONDS = 5
_MAX_DOCUMENT = 2**20


class ProviderUnavailable(Exception):
    pass


class Provider:
    def __init__(self, settings: Issuer) -> None:
        self.settings = settings
        self.metadata: Document = {}
        self.keys: list[Document] = []
        self._fetched_at = self._tried_at = -float("inf")
        self._fetching: asyncio.Task[None] | None = None

    @property
    def is_usable(self) -> bool:
        return time.monotonic() - self._fetched_at < _USABLE_SECONDS

    def http_client(self) -> "httpx2.AsyncClient":
        import httpx2

        from gateway.outbound.httpx_transport import ProxyChoosingTransport

        trust = ssl.create_default_context(cafile=self.settings.ca) if self.settings.ca else True
        return httpx2.AsyncClient(transport=ProxyChoosingTransport(trust), timeout=_TIMEOUT_SECONDS)

    async def keys_named(self, key_id: str | None) -> list[Document]:
        """A key that is not known may be new, so the provider is asked again."""
        if not (self.is_usable and self._named(key_id)):
            await self.fetch()
        return self._named(key_id)

    async def fetch(self) -> None:
        before = self._fetched_at
        await asyncio.wait([self._start_fetch()])
        if self._fetched_at == before:
            raise ProviderUnavailable(
                f"The identity provider {self.settings.label} cannot be reached. Try again shortly."
            )

    def maintain(self) -> None:
        now = time.monotonic()
        if now - self._fetched_at > _FRESH_SECONDS and now - self._tried_at > _RETRY_SECONDS:
            self._start_fetch()

    def _named(self, key_id: str | None) -> list[Document]:
        return [key for key in self.keys if key_id in (None, key.get("kid")) and key.get("use", "sig") == "sig"]

    def _start_fetch(self) -> "asyncio.Task[None]":
        self._fetching = self._fetching or asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        import httpx2

        try:
            await asyncio.sleep(max(0, self._tried_at + _MIN_GAP_SECONDS - time.monotonic()))
            self._tried_at = time.monotonic()
            async with asyncio.timeout(2 * _TIMEOUT_SECONDS), self.http_client() as client:
                metadata = await self._discover(client)
                keys = (await _get(client, str(metadata.get("jwks_uri"))) or {}).get("keys")
            if not isinstance(keys, list):
                raise ValueError("its jwks_uri lists no keys")
            self.metadata, self.keys = metadata, [key for key in keys if isinstance(key, dict)]
            self._fetched_at = time.monotonic()
        except (httpx2.HTTPError, httpx2.InvalidURL, msgspec.DecodeError, OSError, ValueError) as error:
            log.warning("Cannot fetch the keys of %s: %s", self.settings.issuer, str(error) or type(error).__name__)
        finally:
            self._fetching = None

    async def _discover(self, client: "httpx2.AsyncClient") -> Document:
        issuer = self.settings.issuer
        parts = urlsplit(issuer.rstrip("/"))
        for path in (
            f"{parts.path}/.well-known/openid-configuration",
            f"/.well-known/oauth-authorization-server{parts.path}",
        ):
            if metadata := await _get(client, parts._replace(path=path).geturl()):
                if "{tenantid}" in str(metadata.get("issuer")):
                    raise ValueError("it stands for every tenant. List each tenant to let in as an issuer of its own")
                if metadata.get("issuer") != issuer:
                    raise ValueError(f"it calls itself {metadata.get('issuer')!r:.200}. Set `issuer` to exactly that")
                return metadata
        raise ValueError("it publishes no metadata. Check `issuer`")


async def _get(client: "httpx2.AsyncClient", url: str) -> Document | None:
    if not is_private_channel(url):
        raise ValueError(f"{url[:200]} is not an https address")
    async with client.stream("GET", url) as response:
        if response.status_code == 404:
            return None
        content = b""
        async for chunk in response.raise_for_status().aiter_bytes():
            content += chunk
            if len(content) > _MAX_DOCUMENT:
                raise ValueError(f"{url[:200]} is too large")
    return msgspec.json.decode(content, type=Document)
