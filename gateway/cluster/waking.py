"""A replica that has stood still may have lost its callers and missed blocks, so it catches up before it serves."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from time import monotonic

from gateway.cluster.members import SILENT_SECONDS

log = logging.getLogger(__name__)


class Waking:
    def __init__(self, catch_up: Callable[[], Awaitable[None]]) -> None:
        self._catch_up = catch_up
        self._awake_at = monotonic()
        self._caught_up = asyncio.Event()

    @property
    def is_behind(self) -> bool:
        return monotonic() - self._awake_at > SILENT_SECONDS

    async def wait(self) -> None:
        await self._caught_up.wait()

    async def follow(self) -> None:
        while True:
            try:
                if self.is_behind:
                    await self._catch_up()
            except Exception:
                log.exception("Could not catch up after a pause")
            self._awake_at = monotonic()
            self._caught_up.set()
            self._caught_up.clear()
            await asyncio.sleep(SILENT_SECONDS / 8)
