"""Keeping the record of who holds each caller's name in step with the configuration."""

import asyncio
import logging
from collections.abc import Callable, Mapping
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING

from gateway.audit.journal import Journal
from gateway.background import wait_for
from gateway.config.people import KeyHolder
from gateway.config.problems import SetupError
from gateway.store.caller_folders import owners_of_folders, set_aside
from gateway.store.state import StateDirectory

if TYPE_CHECKING:
    from gateway.store.database import Database
    from gateway.store.principals import Principal, Register

log = logging.getLogger(__name__)

# Taking a key away must not wait longer than this for a database that is slow or down.
_PATIENCE_SECONDS = 2


class Roster:
    """Gives each caller a lasting id. While the database is out of reach, it goes by what it last read."""

    def __init__(self, state: StateDirectory, database: Callable[[], "Database"], journal: Journal, file: str) -> None:
        # Whoever changes the callers in force holds this, from asking for their ids until those are assigned.
        self.changing = asyncio.Lock()
        self.holders: dict[str, Principal] = {}
        # Whether the last attempt could read the database.
        self.is_current = False
        self._retry_at = 0.0
        self._state = state
        self._database = database
        self._journal = journal
        self._file = file
        self._register: Register | None = None
        self._unstored: dict[str, Principal] = {}

    @property
    def is_due(self) -> bool:
        """Whether it is time to try again what the database failed at."""
        return (not self.is_current or bool(self._unstored)) and monotonic() >= self._retry_at

    async def follow(self, callers: Mapping[str, KeyHolder], suspended: frozenset[str]) -> dict[str, "Principal"]:
        """Records who has come and gone, and returns who holds each name."""
        from gateway.store import principals

        database = self._database()
        try:
            found = await wait_for(database.read_off_loop(principals.read_register), _PATIENCE_SECONDS)
        except (SetupError, TimeoutError):
            found = None
        self.is_current, self._retry_at = found is not None, monotonic() + _PATIENCE_SECONDS
        if (register := found or self._register) is None:
            return self.holders
        owners = register.owners | await asyncio.to_thread(owners_of_folders, self._state)
        register = register._replace(principals=register.principals | self._unstored, owners=owners)
        self.holders, changed = principals.reconcile(register, callers, suspended, self._file)
        self._unstored |= {row.id: row for row in changed}
        self._register = register._replace(principals=register.principals | self._unstored)
        for row in changed:
            if row.id != row.name and row.id not in register.principals:
                self._journal.event("new_holder", name=row.name, id=row.id)
        if found and self._unstored:
            with suppress(SetupError, TimeoutError):
                await wait_for(database.write_off_loop(principals.store, [*self._unstored.values()]), _PATIENCE_SECONDS)
                self._unstored = {}
        return self.holders

    def set_former_folders_aside(self) -> None:
        """Nobody can reach them where they are either, so a failure here lets nobody in."""
        if (register := self._register) is None:
            return
        for owner in register.owners & register.principals.keys():
            former = register.principals[owner]
            if former.ended and (holder := self.holders.get(former.name)) and holder.id != owner:
                try:
                    for folder in set_aside(self._state, owner):
                        log.warning("The files of the former holder of %s are now in %s", holder.name, folder)
                except (OSError, SetupError) as error:
                    log.warning("Cannot move the files of the former holder of %s: %s", holder.name, error)
