"""Following what people decide, in this process or any other: blocks, and approvals that calls are waiting for."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from gateway.background import wait_for
from gateway.config.problems import SetupError
from gateway.store.state import StateDirectory
from gateway.store.witness import witness_path

if TYPE_CHECKING:
    from gateway.store.control_database import ControlDatabase

log = logging.getLogger(__name__)

Blocked = frozenset[tuple[str, str]]


class DecisionsWatch:
    """Polls the control database, and holds the blocks that are in force."""

    def __init__(
        self,
        state: StateDirectory,
        newly_blocked: Callable[[Blocked], None],
        identify_callers: Callable[[bool], Awaitable[bool]],
    ) -> None:
        """`identify_callers` runs before blocks are applied. It is told if they differ, and says if all is known."""
        self.blocked: Blocked = frozenset()
        # Nothing may be served until the blocks have been read, nor while the database cannot be trusted.
        self.is_loaded = False
        self.failure: str | None = None
        # The database's stamp when the blocks in force were read, by which a command knows that its own is among them.
        self.applied: tuple[str, int] = "", 0
        self.state = state
        self._newly_blocked = newly_blocked
        self._identify_callers = identify_callers
        self._awaited: dict[asyncio.Event, str] = {}
        self._refreshing = asyncio.Lock()
        self._is_stopping = False

    @cached_property
    def database(self) -> "ControlDatabase":
        """SQLAlchemy is slow to import, and a gateway on which nothing was ever decided does without it."""
        from gateway.store.control_database import ControlDatabase

        return ControlDatabase(self.state)

    def shuts_out(self, caller: str) -> bool:
        return not self.is_loaded or ("caller", caller) in self.blocked

    async def refresh(self, *, always_open: bool = False) -> None:
        """Through an outage of a cluster's database the blocks last seen stay, as no new one can be made."""
        is_unused = not (always_open or "database" in vars(self) or self.state.holds("control.db"))
        if is_unused and not witness_path(self.state).exists():
            self.is_loaded = True
            return
        async with self._refreshing:
            try:
                await self._read()
            except SetupError as error:
                self._failed(error)

    async def _read(self) -> None:
        from gateway.store.approvals import settled_among

        database, awaited = self.database, set(self._awaited.values())
        (stamp, blocked), settled = await database.off_loop(
            lambda: (database.current_blocks(), database.read(settled_among, awaited) if awaited else set[str]())
        )
        before = self.blocked
        # New blocks hold at once. One that is lifted waits until it is known whose name it now is.
        self._apply(before | blocked)
        if not await self._identify_callers(blocked != before or not self.is_loaded):
            return
        self._apply(blocked)
        if self.failure:
            log.warning("The list of blocks can be read again")
        self.is_loaded, self.failure, self.applied = True, None, (stamp.store, stamp.changes)
        for event, approval in self._awaited.items():
            if approval in settled:
                event.set()

    def _apply(self, blocked: Blocked) -> None:
        if blocked != (before := self.blocked):
            self.blocked = blocked
            self._newly_blocked(blocked - before)

    def _failed(self, error: SetupError) -> None:
        from gateway.store.database import StateLost

        was_loaded = self.is_loaded
        if isinstance(error, StateLost) or self.state.cluster is None:
            self.is_loaded = False
        if not self.failure or was_loaded != self.is_loaded:
            log.error("%s", error)
        self.failure = str(error)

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
