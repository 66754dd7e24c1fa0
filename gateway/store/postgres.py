"""Databases as tables in the PostgreSQL that replicas share."""

import asyncio
import atexit
import socket
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar
from weakref import WeakSet

import sqlalchemy as sql

from gateway.config.problems import SetupError
from gateway.store.database import InDoubt, Schema, SqlDatabase, StateLost, StoreUnavailable
from gateway.store.state import StateDirectory

try:
    import psycopg
    from psycopg.types.string import StrDumper, StrDumperUnknown
except ImportError:
    raise SetupError("`cluster` needs its drivers. Install Wicket with its extra: pip install '.[cluster]'") from None

T = TypeVar("T")

# libpq waits without end by default. The address can override each of these.
_CONNECTING = {
    "application_name": "wicket",
    "client_encoding": "utf8",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 10_000,
}
_KEPT_OPEN, _MOST_OPEN = 4, 12
_ANSWER_SECONDS = 5
_MIGRATING = zlib.crc32(b"wicket migrating")
_READING = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
# A writer sees what the one before it committed. One that freezes must not hold up the others for long.
_WRITING = (
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; "
    "SET LOCAL lock_timeout = '15s'; SET LOCAL idle_in_transaction_session_timeout = '20s'; "
    "SELECT pg_advisory_xact_lock({})"
)
_connections: "WeakSet[psycopg.Connection[Any]]" = WeakSet()


class Postgres(SqlDatabase):
    def __init__(
        self,
        state: StateDirectory,
        schema: Schema,
        threads: int = 1,
        *,
        writers: str = "",
        patience: float | None = _ANSWER_SECONDS,
    ) -> None:
        """Only those with the same `writers` wait for each other. `patience` is for work off the event loop."""
        assert state.cluster
        if "${" in state.cluster.database:
            raise SetupError("This needs `cluster.database`, and a variable in it is not set. Set it.")
        if state.unmoved():
            raise SetupError(f"{state.root} holds what one process stored. Move it with `wicket migrate`.")
        super().__init__(_engine_for(state.cluster.database), schema, threads)
        self._writing = _WRITING.format(zlib.crc32(f"wicket {writers or schema.name}".encode()))
        self._patience = patience
        self._this_thread = threading.local()

    async def off_loop(self, work: Callable[[], T]) -> T:
        """Work that is given up is never committed afterwards, unless `InDoubt` says so."""
        # Whichever thread sets it first decides.
        fate: dict[str, bool] = {}

        def watched() -> T:
            self._this_thread.fate = fate
            return work()

        try:
            async with asyncio.timeout(self._patience):
                return await super().off_loop(watched)
        except TimeoutError:
            failure = self._unavailable(f"it did not answer within {self._patience:g} s")
        except StoreUnavailable as error:
            failure = error
        if fate.setdefault("commits", False):
            raise InDoubt(f"{failure} The change may have been stored.")
        raise failure

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _transact(self, work: Callable[[sql.Connection], T], *, is_write: bool) -> T:
        def unless_given_up(connection: sql.Connection) -> T:
            result = work(connection)
            if not getattr(self._this_thread, "fate", {}).setdefault("commits", True):
                raise self._unavailable("it answered too late")
            return result

        return super()._transact(unless_given_up if is_write else work, is_write=is_write)

    def _begin(self, connection: sql.Connection, *, is_write: bool) -> None:
        connection.exec_driver_sql(self._writing if is_write else _READING)

    def _prepare(self) -> None:
        with self._engine.begin() as connection:
            connection.exec_driver_sql(_WRITING.format(_MIGRATING))
            self._bring_up_to_date(connection, "The cluster's database")

    def _unavailable(self, cause: object) -> StoreUnavailable:
        summary = str(cause).strip().partition("\n")[0].rstrip(".")
        problem = f"Cannot use the cluster's database: {summary}. Check PostgreSQL and `cluster.database`."
        is_emptied = isinstance(cause, psycopg.errors.UndefinedTable)
        return StateLost(problem, "its tables are gone") if is_emptied else StoreUnavailable(problem)


def hang_up() -> None:
    """Frees the threads that wait on a frozen server, which would keep the process from ending."""
    for connection in list(_connections):
        with suppress(psycopg.Error, OSError), socket.socket(fileno=socket.dup(connection.fileno())) as wire:
            wire.shutdown(socket.SHUT_RDWR)


@cache
def _engine_for(url: str) -> sql.Engine:
    """One pool for the process."""
    try:
        settings: dict[str, Any] = _CONNECTING | psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:
        # Its own message quotes the address, password and all.
        raise SetupError(
            "`cluster.database` is malformed. Percent-encode any % or space in its password, and check its options."
        ) from None

    def connect() -> Any:
        # A prepared statement is planned without its values, and the audit queries depend on theirs.
        connection = psycopg.connect(**settings, prepare_threshold=None)
        for dumper in (StrDumper, StrDumperUnknown):
            connection.adapters.register_dumper(str, type("WithoutNul", (_WithoutNul, dumper), {}))
        _connections.add(connection)
        return connection

    engine = sql.create_engine(
        "postgresql+psycopg://",
        creator=connect,
        hide_parameters=True,
        pool_pre_ping=True,
        pool_size=_KEPT_OPEN,
        max_overflow=_MOST_OPEN - _KEPT_OPEN,
        pool_timeout=_ANSWER_SECONDS,
    )
    atexit.register(engine.dispose)
    return engine


class _WithoutNul:
    """PostgreSQL's text cannot hold a NUL, and one in a caller's text would stop the index at that record."""

    def dump(self, text: str) -> bytes:
        return text.replace("\0", "\ufffd").encode(errors="replace")
