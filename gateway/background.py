"""Tasks that run beside a request, owned by something that ends them, and waits that can always be ended."""

import asyncio
import logging
from collections.abc import Awaitable, Coroutine
from typing import Any, TypeVar

log = logging.getLogger(__name__)

T = TypeVar("T")


async def wait_for(work: Awaitable[T], seconds: float) -> T:
    """Python 3.11's own drops a cancellation that comes just as the work ends."""
    async with asyncio.timeout(seconds):
        return await work


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._tasks)

    def start(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """An exception that `work` lets out is a bug, and is logged."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def wait(self, timeout: float | None = None) -> None:
        if others := self._tasks - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=timeout)

    async def stop(self) -> None:
        self.cancel()
        await self.wait()

    def _finished(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.error("A background task failed", exc_info=error)
