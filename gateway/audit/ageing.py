"""What happens to old journal files: compression, and removal if `audit.retention` is set."""

import time
from collections.abc import Generator, Iterator
from itertools import groupby, takewhile
from typing import Any

import sqlalchemy as sql

from gateway.audit.chain import EXPIRED, AuditKey, Head
from gateway.audit.files import compress
from gateway.audit.shelf import Shelf, shelf_of
from gateway.audit.tallies import SECOND, remove_entries
from gateway.store.database import Database
from gateway.store.index import files, marks
from gateway.store.state import StateDirectory


def compress_old(index: Database, state: StateDirectory, age: float | None) -> Generator[None, None, None]:
    """Pauses often, so that its caller can spread the work out."""
    if age is None or state.cluster:
        return
    query = sql.select(files.c.name).where(files.c.is_closed, files.c.latest < _ago(age))
    for name in index.read(lambda connection: connection.scalars(query).all()):
        if (path := state.root / "audit" / name).exists():
            yield from compress(path)


def expire_old(index: Database, state: StateDirectory, key: AuditKey, age: float) -> Iterator[tuple[str, str]]:
    """Removes files from the start of each chain, and yields the event to record for each, with its name."""
    shelf = shelf_of(state)
    cutoff, present = _ago(age), shelf.files()
    rows = index.read(lambda connection: connection.execute(sql.select(files).order_by(files.c.name)).all())

    def is_due(file: Any) -> bool:
        if file.latest >= cutoff:
            return False
        # A killed gateway never closes its last file.
        return file.is_closed or file.name not in present or shelf.is_abandoned(file.name, file.chain, cutoff / SECOND)

    for _, chain in groupby(rows, key=lambda file: file.chain):
        for file in takewhile(is_due, chain):
            # A file that someone else deleted must not pass for one that expired.
            event = "journal_expired" if file.name in present or _is_sealed(shelf, key, file) else "journal_missing"
            if index.write(_expire, shelf, key, file):
                yield event, file.name


def _is_sealed(shelf: Shelf, key: AuditKey, file: Any) -> bool:
    line = shelf.expiry_of(file.chain)
    last = Head.from_line(line, file.chain, key, EXPIRED) if line else None
    return last is not None and last.seq >= file.seq


def _expire(connection: sql.Connection, shelf: Shelf, key: AuditKey, file: Any) -> bool:
    """In an order that verifies after a crash at any step, and that can be done again."""
    if connection.execute(sql.select(files).where(files.c.id == file.id)).first() != file:
        return False
    if file.seq:
        shelf.set_expiry(file.chain, Head(file.seq, file.mac).to_line(file.chain, key, EXPIRED))
    remove_entries(connection, file.id, file.earliest, file.latest)
    connection.execute(files.delete().where(files.c.id == file.id))
    shelf.remove(file.name)
    if file.chain not in shelf.files().values():
        connection.execute(marks.delete().where(marks.c.chain == file.chain, marks.c.seq <= file.seq))
    return True


def _ago(seconds: float) -> int:
    return max(0, int((time.time() - seconds) * SECOND))
