"""Bringing the index up to the journal. Entries and the position they were read up to are committed together."""

import os
from contextlib import suppress
from itertools import islice
from typing import Any

import sqlalchemy as sql

from gateway.audit.batch import Batch
from gateway.audit.chain import Head
from gateway.audit.files import UNREADABLE, whole_lines
from gateway.audit.kinds import KindNumbers
from gateway.audit.shelf import Shelf, shelf_of
from gateway.audit.tallies import Progress, tally_new_entries
from gateway.store.database import Database
from gateway.store.index import entries, files, kinds, marks, progress, tallies
from gateway.store.state import StateDirectory

_CHUNKS_AT_ONCE = 96
# Tallying many at once is cheaper for each. Queries count the rest themselves.
_TALLY_AFTER = 16_000
_NEW_FILE = {"position": 0, "records": 0, "seq": 0, "earliest": 0, "latest": 0, "is_closed": False}


class Indexer:
    def __init__(self, index: Database, state: StateDirectory) -> None:
        self._index = index
        self._shelf = shelf_of(state)
        self._numbers = KindNumbers()
        self._known_numbering: Any = None
        # The size of each file when it was last read to its end. A torn last line is then not read again.
        self._read_at_size: dict[str, int] = {}
        self._left_at = Progress()

    def catch_up(self) -> None:
        """Up to what had been written when it was called, at least."""
        for name, chain, size in self.pending():
            while self.advance(name, chain, size):
                pass

    def pending(self) -> list[tuple[str, str, int]]:
        """The name, chain and size of each file that has more to read."""
        done, behind = self._index.read(lambda connection: (Progress.read(connection), unread(connection, self._shelf)))
        if done != self._left_at:
            self._read_at_size.clear()
        self._left_at = done
        return [(name, chain, size) for name, chain, size, _ in behind if self._read_at_size.get(name) != size]

    def advance(self, name: str, chain: str, size: int) -> bool:
        """One transaction. True if the file has more to read before `size`."""
        try:
            has_more = self._index.write(self._advance, name, chain, size)
        except BaseException:
            # Their numbers were rolled back.
            self._numbers.forget()
            raise
        if not has_more:
            self._read_at_size[name] = size
        return has_more

    def rebuild(self) -> None:
        def empty(connection: sql.Connection) -> None:
            # Kinds stay, because other processes remember their numbers.
            for table in (entries, tallies, files, progress):
                connection.execute(table.delete())

        self._index.write(empty)
        self.catch_up()

    def _advance(self, connection: sql.Connection, name: str, chain: str, size: int) -> bool:
        done = Progress.read(connection)
        if self._numbering(connection) != self._known_numbering:
            # The file may have been deleted, and its kinds numbered afresh.
            self._numbers.forget()
        row = connection.execute(sql.select(files).where(files.c.name == name)).first()
        if row is None:
            if name not in self._shelf.files():
                return False
            row = connection.execute(files.insert().returning(files), {"name": name, "chain": chain, **_NEW_FILE}).one()
        batch = Batch(connection, self._numbers, row._asdict(), done.last_entry)
        try:
            with self._shelf.open(name) as file:
                for chunk in islice(whole_lines(file, row.position), _CHUNKS_AT_ONCE):
                    batch.add(chunk)
                # After a power cut the index must not know of records that the journal lost.
                with suppress(OSError):
                    os.fsync(file.fileno())
        except UNREADABLE as error:
            batch.file["problem"] = f"it cannot be read: {getattr(error, 'strerror', None) or error}"
        batch.finish()
        connection.execute(files.update().where(files.c.id == row.id), batch.file)
        _move_mark(connection, chain, batch.file["seq"], batch.file["mac"])
        done = done._replace(last_entry=batch.last_entry)
        if done.last_entry - done.last_tallied >= _TALLY_AFTER:
            done = tally_new_entries(connection, done)
        done.write(connection)
        self._left_at, self._known_numbering = done, self._numbering(connection)
        return bool(row.position < batch.file["position"] < size)

    def _numbering(self, connection: sql.Connection) -> Any:
        last = sql.select(kinds.c.id, kinds.c.digest).order_by(kinds.c.id.desc()).limit(1)
        return self._index.generation, connection.execute(last).first()


def unread(connection: sql.Connection, shelf: Shelf) -> list[tuple[str, str, int, int]]:
    """The name, chain, size and indexed position of each file that is longer than the index knows."""
    # As one value, so that thousands of files do not each cost a wait for the GIL.
    pair = files.c.name + " " + sql.cast(files.c.position, sql.Text)
    words = (connection.scalar(sql.select(sql.func.aggregate_strings(pair, " "))) or "").split()
    positions = dict(zip(words[::2], map(int, words[1::2]), strict=True))
    closed = connection.scalar(sql.select(sql.func.aggregate_strings(files.c.name, " ")).where(files.c.is_closed))
    chains, behind = shelf.files(), []
    for name, size in shelf.sizes((closed or "").split()).items():
        position = positions.get(name, 0)
        # Reading one that cannot be read records why.
        if name in chains and (size is None or size > position):
            behind.append((name, chains[name], size or position + 1, position))
    return behind


def marks_in(connection: sql.Connection) -> dict[str, Head]:
    return {chain: Head(seq, mac) for chain, seq, mac in connection.execute(sql.select(marks))}


def _move_mark(connection: sql.Connection, chain: str, seq: int, mac: str) -> None:
    known = connection.scalar(sql.select(marks.c.seq).where(marks.c.chain == chain))
    if known is None and seq:
        connection.execute(marks.insert(), {"chain": chain, "seq": seq, "mac": mac})
    elif known and seq > known:
        connection.execute(marks.update().where(marks.c.chain == chain), {"seq": seq, "mac": mac})
