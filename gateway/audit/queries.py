"""What the dashboard, the API and the command line ask of the audit trail. Every method blocks."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from typing import Any

import msgspec
import sqlalchemy as sql

from gateway.audit import overview
from gateway.audit.files import UNREADABLE
from gateway.audit.filters import END_OF_TIME, Condition, Filter, of_kinds, unindexed
from gateway.audit.indexer import unread
from gateway.audit.shelf import shelf_of
from gateway.audit.tallies import Progress
from gateway.audit.times import to_micros
from gateway.config.problems import SetupError
from gateway.sanitising.masking import mask_record
from gateway.store.database import Database
from gateway.store.index import entries, files, kinds, marks
from gateway.store.state import StateDirectory

Record = dict[str, Any]
# An entry's time and number, which order it.
_Place = tuple[int, int]
_Rows = Sequence[Any]

_SCAN_SECONDS = 0.15
# Entries that one statement looks through.
_FIRST_WINDOW = 5_000
_WINDOW = 50_000
_MAX_AT_ONCE = 1000
_MAX_PROBLEMS = 100
_POINTERS = sql.select(
    entries.c.time,
    entries.c.id,
    sql.select(files.c.name).where(files.c.id == entries.c.file).scalar_subquery().label("file"),
    entries.c.position,
    entries.c.call,
)
_decode = msgspec.json.Decoder(Record).decode


class Page(msgspec.Struct):
    records: list[Record]
    next: str | None = None
    # The search ran out of time. `next` continues it.
    is_partial: bool = False


class AuditQueries:
    def __init__(self, index: Database, state: StateDirectory) -> None:
        self._index = index
        self._shelf = shelf_of(state)
        # Files in which a record was not where it had been indexed.
        self._damaged: set[str] = set()

    def search(self, filter: Filter, limit: int = 50, before: str | None = None) -> Page:
        """Newest first. Each round of a call is its outcome, or its intent with the outcome `unknown`."""
        since, until = filter.period
        place = (until, 0)
        if before:
            moment, number = _read_cursor(before, 2)
            place = min(place, (moment, number))
        rows, stopped = self._index.read(_find, filter, place, since, limit + 1, is_backwards=True)
        if len(rows) > limit:
            return Page(self._records(rows[:limit]), "{}.{}".format(*rows[limit - 1]))
        return Page(self._records(rows), stopped and "{}.{}".format(*stopped), is_partial=stopped is not None)

    def newer(self, filter: Filter, after: str | None) -> tuple[list[Record], str]:
        """What has ended since the cursor was given out, oldest first, and the cursor to ask with next."""

        def find(connection: sql.Connection) -> tuple[_Rows, int]:
            last = Progress.read(connection).last_entry
            first = last if after is None else _read_cursor(after, 1)[0]
            if first >= last:
                return [], last
            last = min(last, first + _WINDOW)
            since, until = filter.period
            query = _POINTERS.where(
                entries.c.id.between(first + 1, last),
                unindexed(entries.c.time).between(since, until - 1),
                sql.or_(*filter.ways(by_index=False)),
                ~of_kinds(unindexed(entries.c.kind), kinds.c.type == "intent"),
            )
            rows = connection.execute(query.order_by(entries.c.id).limit(_MAX_AT_ONCE)).all()
            return rows, rows[-1].id if len(rows) == _MAX_AT_ONCE else last

        rows, last = self._index.read(find)
        return self._records(sorted(rows)), str(last)

    def call(self, call_id: str) -> list[Record]:
        """Its rounds and the events that name it, oldest first."""
        if not call_id or not call_id.isascii():
            return []
        query = _POINTERS.where(entries.c.call == call_id).order_by(entries.c.time, entries.c.id).limit(_MAX_AT_ONCE)
        return self._records(self._index.read(lambda connection: connection.execute(query).all()))

    def neighbours(self, record: Record, each_side: int = 5) -> list[Record]:
        """The same caller's calls around a record, with that record if it is one, oldest first."""
        if not record.get("caller"):
            return []
        wanted, moment = Filter(caller=record["caller"], type="call"), to_micros(record["time"])
        earlier, _ = self._index.read(_find, wanted, (moment, 0), 0, each_side, is_backwards=True)
        later, _ = self._index.read(_find, wanted, (moment, 0), END_OF_TIME, each_side + 1, is_backwards=False)
        is_among_them = bool(later) and later[0].time == moment
        return self._records([*reversed(earlier), *later[: each_side + is_among_them]])

    def overview(self, filter: Filter) -> dict[str, Any]:
        """Of calls that have a name. Counts are exact; percentiles are estimated from bins."""
        return self._index.read(overview.overview, filter)

    def usage(self, since: str | None) -> dict[tuple[str, str], int]:
        """Tool calls that policy allowed, by persona and tool."""
        return self._index.read(overview.usage, since)

    def export(self, filter: Filter) -> Iterator[Record]:
        """Oldest first, up to the latest record there was at the start. No transaction is open between records."""
        since, until = filter.period
        latest = self._index.read(lambda connection: connection.scalar(sql.select(sql.func.max(entries.c.time))))
        end = min(until - 1, latest or 0)
        place: _Place | None = since, 0
        missing = 0
        while place:
            rows, place = self._index.read(_scan, filter, place, end, _MAX_AT_ONCE, _WINDOW, is_backwards=False)
            records = self._records(rows)
            missing += len(rows) - len(records)
            yield from records
        if missing:
            raise SetupError(f"This lacks {missing:,} records that can no longer be read. Run `wicket audit verify`.")

    def chains(self) -> dict[str, Any]:
        """What the index has noticed. It checks the order of records; only `verify` checks their hashes."""

        def read(connection: sql.Connection) -> dict[str, Any]:
            present, behind = self._shelf.files(), unread(connection, self._shelf)
            problems = []
            last_of: dict[str, Any] = {}
            rows = connection.execute(sql.select(files).order_by(files.c.name)).all()
            sizes = self._shelf.sizes([row.name for row in rows if row.is_closed])
            for row in rows:
                earlier = last_of.get(row.chain)
                if problem := _problem_of(row, earlier, sizes) if row.name in present else "the file is missing":
                    problems.append(f"{row.name}: {problem}")
                elif row.name in self._damaged:
                    problems.append(f"{row.name}: some of its records can no longer be read")
                last_of[row.chain] = row
            being_read = {chain for _, chain, _, _ in behind}
            for chain, seq, _ in connection.execute(sql.select(marks)):
                if chain not in being_read and seq > (last_of[chain].seq if chain in last_of else 0):
                    problems.append(f"{chain}: records up to {seq} were once there, and are missing")
            return {
                "records": sum(row.records for row in rows),
                "chains": len(last_of),
                "open": sum(not row.is_closed for row in last_of.values()),
                "behind_bytes": sum(size - position for _, _, size, position in behind),
                "problems": problems[:_MAX_PROBLEMS],
            }

        return self._index.read(read)

    def _records(self, rows: _Rows) -> list[Record]:
        """Leaves out what is no longer where it was indexed; `chains` and `verify` are what report it."""
        found: dict[int, Record] = {}
        for name, in_file in groupby(sorted(rows, key=lambda row: row[2:4]), key=lambda row: row[2]):
            with suppress(*UNREADABLE), self._shelf.open(name) as file:
                for _, number, _, position, call in in_file:
                    file.seek(position)
                    with suppress(msgspec.DecodeError, UnicodeDecodeError, KeyError):
                        record = _decode(file.readline())
                        if record["type"] == "intent":
                            record["outcome"] = "unknown"
                        if record["time"] and (record.get("call") or "") == call:
                            # It may have been written before something in it was known for a secret.
                            found[number] = mask_record(record)
        self._damaged.update(row[2] for row in rows if row[1] not in found)
        return [found[row[1]] for row in rows if row[1] in found]


def _find(
    connection: sql.Connection, wanted: Filter, start: _Place, end: int, limit: int, *, is_backwards: bool
) -> tuple[_Rows, _Place | None]:
    """The first matches, and where it stopped if it ran out of time."""
    deadline = time.monotonic() + _SCAN_SECONDS
    first, place = _scan(connection, wanted, start, end, limit, _FIRST_WINDOW, is_backwards=is_backwards)
    rows = list(first)
    while place and len(rows) < limit:
        if not wanted.text:
            # Matches are rare, so it is quicker to go to each kind's than to look through everything.
            for way in wanted.ways(by_index=True):
                rows += _select(connection, way, place, end, limit, is_backwards=is_backwards)
            return sorted(rows, reverse=is_backwards)[:limit], None
        if time.monotonic() > deadline:
            return rows, place
        more, place = _scan(connection, wanted, place, end, limit - len(rows), _WINDOW, is_backwards=is_backwards)
        rows += more
    return rows, None


def _scan(
    connection: sql.Connection, wanted: Filter, start: _Place, end: int, limit: int, window: int, *, is_backwards: bool
) -> tuple[_Rows, _Place | None]:
    """Matches among the next `window` entries, and where to go on from unless that was all."""
    within, order = _between(start, end, is_backwards=is_backwards)
    edge = connection.scalar(sql.select(entries.c.time).where(within).order_by(order[0]).offset(window).limit(1))
    matches = sql.or_(*wanted.ways(by_index=False))
    rows = _select(connection, matches, start, end if edge is None else edge, limit, is_backwards=is_backwards)
    if rows and len(rows) == limit:
        return rows, (rows[-1].time, rows[-1].id)
    return rows, None if edge is None else (edge, 0 if is_backwards else END_OF_TIME)


def _select(
    connection: sql.Connection, matches: Condition, start: _Place, end: int, limit: int, *, is_backwards: bool
) -> _Rows:
    within, order = _between(start, end, is_backwards=is_backwards)
    numbers = sql.select(entries.c.id).where(within, matches).order_by(*order).limit(limit).correlate(None)
    return sorted(connection.execute(_POINTERS.where(entries.c.id.in_(numbers))), reverse=is_backwards)


def _between(start: _Place, end: int, *, is_backwards: bool) -> tuple[Condition, list[sql.ColumnElement[Any]]]:
    """Past `start`, up to and including the time `end`."""
    moment, number = entries.c.time, entries.c.id
    is_later = unindexed(moment) != start[0]
    if is_backwards:
        return moment.between(end, start[0]) & (is_later | (number < start[1])), [moment.desc(), number.desc()]
    return moment.between(start[0], end) & (is_later | (number > start[1])), [moment, number]


def _problem_of(file: Any, earlier: Any, sizes: dict[str, int | None]) -> str | None:
    if file.problem:
        return str(file.problem)
    if earlier and earlier.is_closed and file.seq - file.records > earlier.seq:
        return "records are missing before it"
    if (size := sizes.get(file.name)) is not None and size < file.position:
        return "the file is shorter than it was"
    return None


def _read_cursor(text: str, parts: int) -> list[int]:
    numbers = text.split(".")
    if len(numbers) != parts or not all(re.fullmatch(r"[0-9]{1,18}", number) for number in numbers):
        raise SetupError(f"{text[:40]!r} is not a cursor. Start again from the first page.")
    return [int(number) for number in numbers]
