"""A SQL database that is brought up to date when it is first used."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Concatenate, ParamSpec, TypeVar

import sqlalchemy as sql

from gateway.config.problems import SetupError

P = ParamSpec("P")
T = TypeVar("T")


class StoreUnavailable(SetupError):
    pass


class InDoubt(StoreUnavailable):
    """The database failed while it was committing."""


class StateLost(StoreUnavailable):
    """The database can be reached, but what it held is gone or damaged."""

    def __init__(self, message: str, cause: str | None = None) -> None:
        super().__init__(message)
        self.cause = cause or message


@dataclass(frozen=True)
class Schema:
    """`name` is also its folder in `migrations`, whose last revision is `revision`."""

    name: str
    tables: sql.MetaData
    revision: str

    @property
    def versions(self) -> sql.Table:
        return sql.Table(
            f"{self.name}_version", sql.MetaData(), sql.Column("version_num", sql.String(32), primary_key=True)
        )


class Database(ABC):
    """Runs functions as transactions, on this thread or off the event loop."""

    # Changes when the database is replaced by an empty one.
    generation: int | None = None

    def read(self, work: Callable[Concatenate[sql.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """`work` sees the database as it was at one moment."""
        return self._transact(lambda connection: work(connection, *args, **kwargs), is_write=False)

    def write(self, work: Callable[Concatenate[sql.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """One writer runs at a time, across processes, so `work` may read and then write."""
        return self._transact(lambda connection: work(connection, *args, **kwargs), is_write=True)

    async def read_off_loop(
        self, work: Callable[Concatenate[sql.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self.off_loop(lambda: self.read(work, *args, **kwargs))

    async def write_off_loop(
        self, work: Callable[Concatenate[sql.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self.off_loop(lambda: self.write(work, *args, **kwargs))

    @abstractmethod
    async def off_loop(self, work: Callable[[], T]) -> T: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _transact(self, work: Callable[[sql.Connection], T], *, is_write: bool) -> T: ...


class SqlDatabase(Database):
    """One schema on a SQLAlchemy engine."""

    def __init__(self, engine: sql.Engine, schema: Schema, threads: int) -> None:
        self._engine = engine
        self._schema = schema
        self._is_current = False
        self._threads = ThreadPoolExecutor(threads, schema.name)

    async def off_loop(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    @abstractmethod
    def _begin(self, connection: sql.Connection, *, is_write: bool) -> None: ...

    @abstractmethod
    def _prepare(self) -> None:
        """Calls `_bring_up_to_date`, while no other process does."""

    @abstractmethod
    def _unavailable(self, cause: object) -> StoreUnavailable: ...

    def _transact(self, work: Callable[[sql.Connection], T], *, is_write: bool) -> T:
        try:
            if not self._is_current:
                self._prepare()
                self._is_current = True
            with self._engine.begin() as connection:
                self._begin(connection, is_write=is_write)
                return work(connection)
        except (sql.exc.DBAPIError, sql.exc.TimeoutError, OSError) as error:
            raise self._unavailable(getattr(error, "orig", error)) from None

    def _bring_up_to_date(self, connection: sql.Connection, place: str) -> None:
        schema, versions = self._schema, self._schema.versions
        is_made = sql.inspect(connection).has_table(versions.name)
        found = connection.scalar(sql.select(versions)) if is_made else None
        if found != schema.revision:
            self._begin(connection, is_write=True)
        if found is None:
            # A test holds this equal to running every migration, which would load Alembic for nothing.
            schema.tables.create_all(connection, checkfirst=False)
            versions.create(connection, checkfirst=True)
            connection.execute(versions.insert().values(version_num=schema.revision))
        elif found > schema.revision:
            raise StoreUnavailable(f"{place} is in format {found}, newer than this Wicket reads. Upgrade Wicket.")
        elif found < schema.revision:
            migrate(connection, schema)


def migrate(connection: sql.Connection, schema: Schema) -> None:
    from alembic import command
    from alembic.config import Config

    folder = Path(__file__).with_name("migrations")
    config = Config(attributes={"connection": connection, "version_table": schema.versions.name})
    options = {"script_location": folder, "version_locations": folder / schema.name, "path_separator": "newline"}
    for name, value in options.items():
        config.set_main_option(name, str(value).replace("%", "%%"))
    command.upgrade(config, "head")
