"""Taking turns to write. Many stdio servers keep a file and lose updates when two calls change it at once."""

import asyncio

from filelock import BaseFileLock, FileLock, Timeout

from gateway.store.state import StateDirectory

_POLL_SECONDS = 0.005


class WriteTurns:
    def __init__(self, state: StateDirectory, server: str, at_once: int) -> None:
        self._state = state
        self._server = server
        self._turns = asyncio.Semaphore(at_once)
        self._is_exclusive = at_once == 1
        # Other gateways on this state directory run their own copies of the server, on the same files.
        self._across_gateways: BaseFileLock | None = None

    async def take(self) -> None:
        await self._turns.acquire()
        try:
            while self._is_exclusive and not self._try_lock():
                await asyncio.sleep(_POLL_SECONDS)
        except BaseException:
            self._turns.release()
            raise

    def give_back(self) -> None:
        if self._across_gateways:
            self._across_gateways.release()
        self._turns.release()

    def _try_lock(self) -> bool:
        if self._across_gateways is None:
            self._across_gateways = FileLock(self._state.folder("run") / f"{self._server}.writing", blocking=False)
        try:
            self._across_gateways.acquire()
        except Timeout:
            return False
        return True
