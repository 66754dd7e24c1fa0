"""A SQL database that is brought up to date when it is opened."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import sqlalchemy as sql
from filelock import FileLock

from gateway.config.problems import SetupError

P = ParamSpec("P")
T = TypeVar("T")

_BUSY_SECONDS = 15


class StoreUnavailable(SetupError):
    pass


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


class Database:
    def __init__(self, path: Path, schema: Schema, *, durable: bool = True, threads: int = 1) -> None:
        self.path = path
        self._schema = schema
        self._is_current = False
        self._threads = ThreadPoolExecutor(threads, schema.name)
        # Parameters can be arguments or tokens, so errors must not quote them.
        url, options = sql.URL.create("sqlite", database=str(path)), {"timeout": _BUSY_SECONDS, "isolation_level": None}
        self._engine = sql.create_engine(url, connect_args=options, hide_parameters=True)

        @sql.event.listens_for(self._engine, "connect")
        def configure(connection: Any, _: object) -> None:
            connection.execute(f"PRAGMA synchronous={'FULL' if durable else 'NORMAL'}")
            connection.execute("PRAGMA secure_delete=ON" if durable else "PRAGMA cache_size=-8000")

    def read(self, work: Callable[Concatenate[sql.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._transact("BEGIN", lambda connection: work(connection, *args, **kwargs))

    def write(self, work: Callable[Concatenate[sql.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """One writer runs at a time, across processes, so `work` may read and then write."""
        return self._transact("BEGIN IMMEDIATE", lambda connection: work(connection, *args, **kwargs))

    async def read_off_loop(
        self, work: Callable[Concatenate[sql.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self.off_loop(lambda: self.read(work, *args, **kwargs))

    async def write_off_loop(
        self, work: Callable[Concatenate[sql.Connection, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self.off_loop(lambda: self.write(work, *args, **kwargs))

    async def off_loop(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def close(self) -> None:
        self._threads.shutdown()
        self._engine.dispose()

    def _transact(self, begin: str, work: Callable[[sql.Connection], T]) -> T:
        try:
            if not self._is_current:
                self._bring_up_to_date()
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                return work(connection)
        except (sql.exc.DBAPIError, OSError) as error:
            cause = getattr(error, "orig", error)
            raise StoreUnavailable(f"Cannot use {self.path}: {cause}. Check the disk and the file.") from None

    def _bring_up_to_date(self) -> None:
        schema, versions = self._schema, self._schema.versions
        with FileLock(self.path.with_suffix(".migrating")):
            self.path.touch(mode=0o600)
            with self._engine.begin() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
                is_made = sql.inspect(connection).has_table(versions.name)
                found = connection.scalar(sql.select(versions)) if is_made else None
                if found != schema.revision:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                if found is None:
                    # A test holds this equal to running every migration, which would load Alembic for nothing.
                    schema.tables.create_all(connection)
                    versions.create(connection, checkfirst=True)
                    connection.execute(versions.insert().values(version_num=schema.revision))
                elif found > schema.revision:
                    raise StoreUnavailable(
                        f"{self.path} is in format {found}, newer than this Wicket reads. Upgrade Wicket."
                    )
                elif found < schema.revision:
                    migrate(connection, schema)
        self._is_current = True


def migrate(connection: sql.Connection, schema: Schema) -> None:
    from alembic import command
    from alembic.config import Config

    folder = Path(__file__).with_name("migrations")
    config = Config(attributes={"connection": connection, "version_table": schema.versions.name})
    options = {"script_location": folder, "version_locations": folder / schema.name, "path_separator": "newline"}
    for name, value in options.items():
        config.set_main_option(name, str(value).replace("%", "%%"))
    command.upgrade(config, "head")
