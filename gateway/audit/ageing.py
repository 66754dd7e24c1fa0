"""What happens to old journal files: compression, and removal if `audit.retention` is set."""

import time
from collections.abc import Generator, Iterator
from itertools import groupby, takewhile
from typing import Any

import sqlalchemy as sql

from gateway.audit.chain import EXPIRED, AuditKey, Head, files_in
from gateway.audit.files import compress, compressed
from gateway.audit.tallies import SECOND, remove_entries
from gateway.store.database import Database
from gateway.store.index import files, marks
from gateway.store.state import StateDirectory, replace_file


def compress_old(index: Database, state: StateDirectory, age: float | None) -> Generator[None, None, None]:
    """Pauses often, so that its caller can spread the work out."""
    if age is None:
        return
    query = sql.select(files.c.name).where(files.c.is_closed, files.c.latest < _ago(age))
    for name in index.read(lambda connection: connection.scalars(query).all()):
        if (path := state.root / "audit" / name).exists():
            yield from compress(path)


def expire_old(index: Database, state: StateDirectory, key: AuditKey, age: float) -> Iterator[tuple[str, str]]:
    """Removes files from the start of each chain, and yields the event to record for each, with its name."""
    cutoff, present = _ago(age), files_in(state)
    rows = index.read(lambda connection: connection.execute(sql.select(files).order_by(files.c.name)).all())

    def is_due(file: Any) -> bool:
        if file.latest >= cutoff:
            return False
        if file.is_closed or file.name not in present:
            return True
        # A killed gateway never closes its last file. A running one holds a reserve.
        is_running = (state.root / "run" / f"{file.chain}.reserve").exists()
        return not is_running and (state.root / "audit" / file.name).stat().st_mtime * SECOND < cutoff

    for _, chain in groupby(rows, key=lambda file: file.chain):
        for file in takewhile(is_due, chain):
            # A file that someone else deleted must not pass for one that expired.
            event = "journal_expired" if file.name in present or _is_sealed(state, key, file) else "journal_missing"
            index.write(_expire, state, key, file)
            yield event, file.name


def _is_sealed(state: StateDirectory, key: AuditKey, file: Any) -> bool:
    path = state.root / "heads" / f"{file.chain}.expired"
    last = Head.from_line(path.read_bytes(), file.chain, key, EXPIRED) if path.exists() else None
    return last is not None and last.seq >= file.seq


def _expire(connection: sql.Connection, state: StateDirectory, key: AuditKey, file: Any) -> None:
    """In an order that verifies after a crash at any step, and that can be done again."""
    if connection.execute(sql.select(files).where(files.c.id == file.id)).first() != file:
        return
    heads, path = state.folder("heads"), state.root / "audit" / file.name
    expired = heads / f"{file.chain}.expired"
    if file.seq:
        replace_file(expired, Head(file.seq, file.mac).to_line(file.chain, key, EXPIRED))
    remove_entries(connection, file.id, file.earliest, file.latest)
    connection.execute(files.delete().where(files.c.id == file.id))
    path.unlink(missing_ok=True)
    compressed(path).unlink(missing_ok=True)
    if file.chain not in files_in(state).values():
        connection.execute(marks.delete().where(marks.c.chain == file.chain, marks.c.seq <= file.seq))


def _ago(seconds: float) -> int:
    return max(0, int((time.time() - seconds) * SECOND))
