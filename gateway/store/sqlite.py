"""Databases as files in the state directory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sql
from filelock import FileLock

from gateway.store.database import Database, Schema, StoreUnavailable

T = TypeVar("T")

_BUSY_SECONDS = 15


class Sqlite(Database):
    _PRAGMAS: tuple[str, ...] = ("synchronous=FULL", "secure_delete=ON")

    def __init__(self, path: Path, schema: Schema, threads: int = 1) -> None:
        self.path = path
        url, options = sql.URL.create("sqlite", database=str(path)), {"timeout": _BUSY_SECONDS, "isolation_level": None}
        # Parameters can be arguments or tokens, so errors must not quote them.
        super().__init__(sql.create_engine(url, connect_args=options, hide_parameters=True), schema, threads)

        @sql.event.listens_for(self._engine, "connect")
        def configure(connection: Any, _: object) -> None:
            for pragma in self._PRAGMAS:
                connection.execute(f"PRAGMA {pragma}")

    def close(self) -> None:
        self._threads.shutdown()
        self._engine.dispose()

    def _begin(self, connection: sql.Connection, *, is_write: bool) -> None:
        connection.exec_driver_sql("BEGIN IMMEDIATE" if is_write else "BEGIN")

    def _prepare(self) -> None:
        with FileLock(self.path.with_suffix(".migrating")):
            self._make_file()
            with self._engine.begin() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                self._bring_up_to_date(connection, str(self.path))

    def _make_file(self) -> None:
        self.path.touch(mode=0o600)

    def _unavailable(self, cause: object) -> StoreUnavailable:
        return StoreUnavailable(f"Cannot use {self.path}: {cause}. Check the disk and the file.")


class RebuildableSqlite(Sqlite):
    """Starts afresh if its file is deleted, even while it is in use."""

    # Each thread has a cache of its own, and the operating system has another.
    _PRAGMAS = ("synchronous=NORMAL", "cache_size=-1500", "wal_autocheckpoint=8000", "journal_size_limit=67108864")

    def _transact(self, work: Callable[[sql.Connection], T], *, is_write: bool) -> T:
        if self._is_current and self.generation != self._inode():
            self._is_current = False
            self._engine.dispose()
        return super()._transact(work, is_write=is_write)

    def _make_file(self) -> None:
        if not self.path.exists():
            for suffix in (".db-wal", ".db-shm"):
                self.path.with_suffix(suffix).unlink(missing_ok=True)
        super()._make_file()
        self.generation = self._inode()

    def _inode(self) -> int | None:
        try:
            return self.path.stat().st_ino
        except OSError:
            return None
