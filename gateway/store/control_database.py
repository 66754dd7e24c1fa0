"""Opening the control database. Each transaction first checks that it is still the one that was last seen."""

import secrets
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection, select

from gateway.store import control
from gateway.store.blocks import all_blocks, blocked_names
from gateway.store.database import Database, StateLost
from gateway.store.sqlite import Sqlite
from gateway.store.state import StateDirectory
from gateway.store.witness import Testimony, Witness

T = TypeVar("T")

_FILE = "control.db"


class Stamp(NamedTuple):
    """Which database this is, and how many times it has been changed."""

    store: str = ""
    changes: int = 0


class ControlDatabase(Database):
    """Refuses all work once the database is missing, is another one, or is older than it was."""

    def __init__(self, state: StateDirectory) -> None:
        # What a gateway must have read to know all that was written through this object.
        self.last_written: Stamp | None = None
        self._witness = Witness(state)
        self._place = "The cluster's database" if state.cluster else str(state.root / _FILE)
        self._database = _open(state, is_expected=lambda: self._witness.latest() is not None)
        # A command can reach a cluster from any machine, and should leave nothing there to go out of date.
        self._testifies = state.cluster is None or self._witness.path.exists()

    def current_blocks(self) -> tuple[Stamp, frozenset[tuple[str, str]]]:
        """For a running gateway, which also keeps the witness file up to date and puts it back if it is deleted."""

        def read(connection: Connection, expected: Testimony | None) -> tuple[Stamp, frozenset[tuple[str, str]]]:
            blocked = blocked_names(connection)
            stamp = _checked_stamp(connection, expected, blocked)
            if expected is None or stamp.changes != expected.changes:
                self._witness.remember(_testimony(connection, stamp))
            return stamp, blocked

        self._testifies = True
        try:
            return self._witnessed(read, is_write=False)
        finally:
            self._witness.save()

    async def off_loop(self, work: Callable[[], T]) -> T:
        return await self._database.off_loop(work)

    def close(self) -> None:
        self._database.close()

    def _transact(self, work: Callable[[Connection], T], *, is_write: bool) -> T:
        def read(connection: Connection, expected: Testimony | None) -> T:
            _checked_stamp(connection, expected)
            return work(connection)

        def write(connection: Connection, expected: Testimony | None) -> tuple[T, Testimony]:
            stamp = _checked_stamp(connection, expected, blocked_names(connection))
            return work(connection), _testimony(connection, _advance(connection, stamp))

        if not is_write:
            return self._witnessed(read, is_write=False)
        result, testimony = self._witnessed(write, is_write=True)
        self.last_written = Stamp(testimony.store, testimony.changes)
        self._witness.remember(testimony)
        if self._testifies:
            self._witness.save()
        return result

    def _witnessed(self, work: Callable[[Connection, Testimony | None], T], *, is_write: bool) -> T:
        try:
            try:
                expected = self._witness.latest()
            except ValueError as error:
                raise StateLost(str(error)) from None
            return self._database.write(work, expected) if is_write else self._database.read(work, expected)
        except StateLost as loss:
            raise StateLost(
                f"{self._place} cannot be trusted, so every request is refused: {loss.cause}. "
                "Put the right one back, or run `wicket recover` to go on with the blocks that were last seen.",
                loss.cause,
            ) from None


class Recovery(NamedTuple):
    """What `recover` found wrong, and what it did."""

    cause: str
    blocks: int
    # Where a damaged database was put.
    set_aside: Path | None


def recover(state: StateDirectory) -> Recovery | None:
    """Accepts the database as it is, and adds what the witness holds. None if nothing was wrong."""
    with closing(ControlDatabase(state)) as database:
        try:
            database.current_blocks()
            return None
        except StateLost as loss:
            cause = loss.cause
    expected = Testimony()
    with suppress(ValueError):
        expected = Witness(state).latest() or expected

    def restore(connection: Connection) -> Testimony:
        control.put_all(connection, control.blocks, expected.blocks)
        control.put_all(connection, control.principals, expected.principals)
        # An older copy would let a used approval be used again, and bring back a grant that was ended.
        connection.execute(control.approvals.update().filter_by(state="approved").values(expires=time.time()))
        connection.execute(control.grants.delete())
        found = _stamp(connection)
        stamp = Stamp(expected.store or found.store, max(expected.changes, found.changes))
        return _testimony(connection, _advance(connection, stamp))

    def restored() -> Testimony:
        with closing(_open(state, is_expected=lambda: False)) as database:
            return database.write(restore)

    set_aside = None
    try:
        testimony = restored()
    except StateLost:
        if state.cluster:
            raise
        set_aside = state.folder("damaged", time.strftime("%Y%m%dT%H%M%SZ", time.gmtime()))
        for part in state.root.glob(f"{_FILE}*"):
            part.replace(set_aside / part.name)
        testimony = restored()
    witness = Witness(state)
    witness.remember(testimony)
    witness.save()
    return Recovery(cause, len(testimony.blocks), set_aside)


def _open(state: StateDirectory, is_expected: Callable[[], bool]) -> Database:
    if state.cluster is None:
        return Sqlite(state.folder() / _FILE, control.SCHEMA, is_expected=is_expected)
    from gateway.store.postgres import Postgres

    return Postgres(state, control.SCHEMA)


def _stamp(connection: Connection) -> Stamp:
    return Stamp(*connection.execute(select(control.stamp)).first() or ())


def _checked_stamp(
    connection: Connection, expected: Testimony | None, blocked: frozenset[tuple[str, str]] | None = None
) -> Stamp:
    stamp = _stamp(connection)
    if expected is None:
        return stamp
    if expected.store not in ("", stamp.store):
        raise StateLost("it is not the database that was in use")
    if stamp.changes < expected.changes:
        raise StateLost("it is older than the database that was in use")
    is_same_moment = blocked is not None and stamp.changes == expected.changes
    if is_same_moment and not {(row["kind"], row["name"]) for row in expected.blocks}.issubset(blocked or ()):
        raise StateLost("blocks have gone from it that nobody lifted")
    return stamp


def _advance(connection: Connection, stamp: Stamp) -> Stamp:
    stamp = Stamp(stamp.store or secrets.token_hex(8), stamp.changes + 1)
    connection.execute(control.stamp.delete())
    connection.execute(control.stamp.insert().values(stamp._asdict()))
    return stamp


def _testimony(connection: Connection, stamp: Stamp) -> Testimony:
    # The first holder of a name is left out while they hold it, as they would be given the same identity again.
    columns = control.principals.c
    history = select(control.principals).where(columns.ended.is_not(None) | (columns.id != columns.name))
    principals = [dict(row) for row in connection.execute(history).mappings()]
    return Testimony(store=stamp.store, changes=stamp.changes, blocks=all_blocks(connection), principals=principals)
