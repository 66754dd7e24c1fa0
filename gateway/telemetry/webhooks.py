"""Telling people, by a JSON POST that Slack's incoming webhooks accept."""

import asyncio
import html
import logging
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

from gateway.background import Background
from gateway.config.guards import Event, Webhook
from gateway.sanitising.masking import mask_record, mask_secrets

log = logging.getLogger(__name__)

_MAX_PENDING = 100
_RETRY_SECONDS = (1, 5, None)


class Webhooks:
    def __init__(self) -> None:
        # False if another replica has just sent the same.
        self.is_news: Callable[[str], Awaitable[bool]] | None = None
        self._tasks = Background()

    def send(self, webhooks: Sequence[Webhook], event: Event, text: str, details: dict[str, Any]) -> None:
        """`text` may name a caller or an owner, so personal data in what it quotes must be masked already."""
        # Slack reads <...> as a link or a mention.
        body = {"text": html.escape(mask_secrets(text)[:3000], quote=False), "event": event, **mask_record(details)}
        for webhook in webhooks:
            if event in webhook.events and len(self._tasks) < _MAX_PENDING:
                self._tasks.start(self._send_once(webhook.url, body))
            elif event in webhook.events:
                log.warning("Webhooks are behind, so one %s event is not sent", event)

    async def close(self) -> None:
        await self._tasks.wait(timeout=2)
        await self._tasks.stop()

    async def _send_once(self, url: str, body: dict[str, Any]) -> None:
        if self.is_news is None or await self.is_news(url + body["text"]):
            await _deliver(url, body)


async def _deliver(url: str, body: dict[str, Any]) -> None:
    import httpx2

    from gateway.outbound.httpx_transport import ProxyChoosingTransport

    async with httpx2.AsyncClient(transport=ProxyChoosingTransport(), timeout=10) as client:
        for pause in _RETRY_SECONDS:
            try:
                async with client.stream("POST", url, json=body) as response:
                    if response.is_success:
                        return
                cause, is_final = (
                    f"HTTP {response.status_code}",
                    response.status_code < 500 and response.status_code != 429,
                )
            except httpx2.HTTPError as error:
                cause, is_final = type(error).__name__, False
            if is_final or pause is None:
                # The rest of the address is its credential.
                log.warning(
                    "The webhook at %s did not take a %s event: %s", urlsplit(url).hostname, body["event"], cause
                )
                return
            await asyncio.sleep(pause)
