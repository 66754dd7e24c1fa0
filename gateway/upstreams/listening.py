"""Keeping one `subscriptions/listen` open to a stateless server."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

from gateway.background import Background, wait_for
from gateway.protocol.errors import RpcError
from gateway.protocol.rawjson import Object
from gateway.upstreams.failures import UpstreamFailure

_ACKNOWLEDGE_SECONDS = 2
_MAX_RETRY_SECONDS = 30


class Listening:
    def __init__(
        self, request: Callable[[str, Object], Awaitable[Any]], missed: Callable[[], None], failed: Callable[[], None]
    ) -> None:
        self._request = request
        self._missed = missed
        self._tasks = Background(failed)
        self._current: asyncio.Task[None] | None = None
        self._wanted: Object = {}
        self._acknowledged = asyncio.Event()
        self._changing = asyncio.Lock()

    async def listen_for(self, wanted: Object) -> None:
        """Opens the replacement before closing the old stream, so that no event falls between them."""
        async with self._changing:
            if wanted == self._wanted:
                return
            replaced, self._current, self._wanted = self._current, None, wanted
            try:
                if wanted:
                    self._acknowledged.clear()
                    self._current = self._tasks.start(self._keep_open(wanted))
                    with suppress(TimeoutError):
                        await wait_for(self._acknowledged.wait(), _ACKNOWLEDGE_SECONDS)
            finally:
                if replaced:
                    replaced.cancel()

    def acknowledged(self) -> None:
        if self._acknowledged.is_set():
            self._missed()
        self._acknowledged.set()

    async def stop(self) -> None:
        await self._tasks.stop()

    async def _keep_open(self, wanted: Object) -> None:
        loop, delay = asyncio.get_running_loop(), 0.25
        while True:
            opened = loop.time()
            try:
                await self._request("subscriptions/listen", {"notifications": wanted})
            except RpcError:
                # It does not offer this. The periodic refresh still finds its changes.
                self._acknowledged.set()
                return
            except UpstreamFailure:
                pass
            delay = 0.25 if loop.time() - opened > _MAX_RETRY_SECONDS else min(delay * 2, _MAX_RETRY_SECONDS)
            await asyncio.sleep(delay)
