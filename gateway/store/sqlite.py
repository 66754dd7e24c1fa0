"""Databases as files in the state directory."""

import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sql
from filelock import FileLock

from gateway.store.database import Schema, SqlDatabase, StateLost, StoreUnavailable

T = TypeVar("T")

_BUSY_SECONDS = 15
# Enough for a gateway's reads. A backup can read for much longer, and must not hold up a block.
_CHECKPOINT_SECONDS = 1
_DAMAGED = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)


class Sqlite(SqlDatabase):
    """Follows its path: a file that is replaced is opened anew, so that no process goes on with one of its own."""

    _PRAGMAS: tuple[str, ...] = ("synchronous=FULL", "secure_delete=ON")

    def __init__(
        self, path: Path, schema: Schema, threads: int = 1, is_expected: Callable[[], bool] = lambda: False
    ) -> None:
        """A missing file is made, unless `is_expected` says that there was one."""
        self.path = path
        self._is_expected = is_expected
        self._opened: object = None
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

    def _transact(self, work: Callable[[sql.Connection], T], *, is_write: bool) -> T:
        if not self._is_current or self._opened != self._file_identity():
            self._is_current = False
            self._engine.dispose()
        result = super()._transact(work, is_write=is_write)
        if is_write:
            self._after_writing()
        return result

    def _after_writing(self) -> None:
        """Empties the write-ahead log, which SQLite would otherwise replay onto any file put in this one's place."""
        with suppress(sql.exc.DBAPIError), self._engine.connect() as connection:
            connection.exec_driver_sql(f"PRAGMA busy_timeout={_CHECKPOINT_SECONDS * 1000}")
            try:
                connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").close()
            finally:
                connection.exec_driver_sql(f"PRAGMA busy_timeout={_BUSY_SECONDS * 1000}")

    def _prepare(self) -> None:
        if not self.path.exists() and self._is_expected():
            raise StateLost("it has been deleted")
        with FileLock(self.path.with_suffix(".migrating")):
            if is_new := not self.path.exists():
                for suffix in (".db-wal", ".db-shm"):
                    self.path.with_suffix(suffix).unlink(missing_ok=True)
                self.path.touch(mode=0o600)
            else:
                self._refuse_if_empty()
            try:
                with self._engine.begin() as connection:
                    connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                    self._bring_up_to_date(connection, str(self.path))
            finally:
                # On a full disk, the next attempt would take this file for one that had been emptied.
                if is_new and not self.path.stat().st_size:
                    self.path.unlink()
            self._opened = self._file_identity()
            self.generation = self.path.stat().st_ino

    def _refuse_if_empty(self) -> None:
        if not self.path.stat().st_size:
            raise StateLost("it has been emptied")

    def _file_identity(self) -> object:
        """Its time counts too, as an open connection would not notice that the file was overwritten."""
        try:
            status = self.path.stat()
        except OSError:
            return None
        return status.st_ino, status.st_mtime_ns

    def _unavailable(self, cause: object) -> StoreUnavailable:
        problem = f"Cannot use {self.path}: {cause}. Check the disk and the file."
        is_damaged = getattr(cause, "sqlite_errorcode", 0) & 0xFF in _DAMAGED or "no such table" in str(cause)
        return StateLost(problem, f"it is damaged ({cause})") if is_damaged else StoreUnavailable(problem)


class RebuildableSqlite(Sqlite):
    """Starts afresh if its file is deleted, even while it is in use."""

    # Each thread has a cache of its own, and the operating system has another.
    _PRAGMAS = ("synchronous=NORMAL", "cache_size=-1500", "wal_autocheckpoint=8000", "journal_size_limit=67108864")

    def _after_writing(self) -> None:
        pass

    def _refuse_if_empty(self) -> None:
        pass

    def _file_identity(self) -> object:
        """It is written to all the time, so only another file counts."""
        try:
            return self.path.stat().st_ino
        except OSError:
            return None
