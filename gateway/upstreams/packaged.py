"""The process of an `npm` or `pypi` server, which runs from its caller's own copy of the installed tree."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from gateway.background import Background
from gateway.config.problems import SetupError
from gateway.packages.changes import ChangedTrees
from gateway.upstreams.failures import Unavailable
from gateway.upstreams.transport import Exchange, Receiver, Transport

# A check looks at thousands of files, so the wait between two doubles from the first of these to the second.
_FIRST_CHECK_SECONDS = 2
_LONGEST_WAIT_SECONDS = 300


class PackagedTransport(Transport):
    """Makes the copy, starts the process in it, and checks the copy for changes while it runs and when it ends."""

    def __init__(
        self, make_copy: Callable[[], Path], start: Callable[[Path], Transport], changed: ChangedTrees
    ) -> None:
        self._make_copy = make_copy
        self._start = start
        self._changed = changed
        self._running: tuple[Path, Transport] | None = None
        self._tasks = Background()

    async def open(self, receiver: Receiver) -> None:
        try:
            copy = await asyncio.to_thread(self._make_copy)
        except (OSError, SetupError) as error:
            raise Unavailable("its packages could not be copied", f"{error}. Check the disk and `state_dir`") from None
        self._running = copy, (process := self._start(copy))
        await process.open(receiver)
        self._tasks.start(self._watch(copy))

    async def send(self, message: bytes, exchange: Exchange | None, headers: dict[str, str] | None = None) -> None:
        assert self._running
        await self._running[1].send(message, exchange, headers)

    async def close(self) -> None:
        self._tasks.cancel()
        if self._running:
            copy, process = self._running
            await process.close()
            await self._changed.check(copy)
        await self._tasks.stop()

    async def _watch(self, copy: Path) -> None:
        wait = _FIRST_CHECK_SECONDS
        while True:
            await asyncio.sleep(wait)
            await self._changed.check(copy)
            wait = min(2 * wait, _LONGEST_WAIT_SECONDS)
