"""Following what people decide, in this process or any other: blocks, and approvals that calls are waiting for."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from gateway.background import wait_for
from gateway.config.problems import SetupError
from gateway.store.state import StateDirectory

if TYPE_CHECKING:
    from gateway.store.database import Database

log = logging.getLogger(__name__)

Blocked = frozenset[tuple[str, str]]

_POLL_SECONDS = 0.25


class DecisionsWatch:
    def __init__(self, state: StateDirectory, newly_blocked: Callable[[Blocked], None]) -> None:
        self.blocked: Blocked = frozenset()
        # Until the blocks have been read, nothing may be forwarded.
        self.is_loaded = False
        self.state = state
        self._newly_blocked = newly_blocked
        self._awaited: dict[asyncio.Event, str] = {}
        self._is_failing = self._is_stopping = False

    @cached_property
    def database(self) -> "Database":
        """SQLAlchemy is slow to import, and a gateway on which nothing was ever decided does without it."""
        from gateway.store.control import open_control

        return open_control(self.state)

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            await self.refresh()

    async def refresh(self) -> None:
        """If the database cannot be read, the blocks last seen stay."""
        if "database" not in vars(self) and not self.state.holds("control.db"):
            self.is_loaded = True
            return
        from gateway.store.approvals import settled_among
        from gateway.store.blocks import blocked_names

        database, awaited = self.database, set(self._awaited.values())
        try:
            blocked, settled = await database.off_loop(
                lambda: (database.read(blocked_names), database.read(settled_among, awaited) if awaited else set[str]())
            )
        except SetupError as error:
            if not self._is_failing:
                log.error("%s", error)
            self._is_failing = True
            return
        before, self.blocked, self.is_loaded, self._is_failing = self.blocked, blocked, True, False
        if blocked != before:
            self._newly_blocked(blocked - before)
        for event, approval in self._awaited.items():
            if approval in settled:
                event.set()

    async def settles(self, approval: str, timeout: float) -> bool:
        event = asyncio.Event()
        self._awaited[event] = approval
        try:
            with suppress(TimeoutError):
                await wait_for(event.wait(), timeout)
            return event.is_set() and not self._is_stopping
        finally:
            del self._awaited[event]

    def stop_waiting(self) -> None:
        """Requests outlast a restart, so their calls need not hold it up."""
        self._is_stopping = True
        for event in self._awaited:
            event.set()

    def close(self) -> None:
        if "database" in vars(self):
            self.database.close()
