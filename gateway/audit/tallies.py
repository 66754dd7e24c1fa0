"""Counts of named calls by period, so that a long range is summed from few rows."""

import time
from collections.abc import Iterator
from functools import cache
from typing import Any, Final, NamedTuple

import sqlalchemy as sql
from sqlalchemy.dialects.sqlite import insert

from gateway.audit.filters import Condition, of_kinds, unindexed
from gateway.audit.kinds import LEFT_OUT
from gateway.store.index import LATENCY_BINS, entries, kinds, progress, tallies

SECOND: Final = 1_000_000
MINUTE: Final = 60
HOUR: Final = 3600
DAY: Final = 86400
SPANS: Final = (7 * DAY, DAY, HOUR, MINUTE)
# A tally's facet is its place here: the column of `kinds` that it is counted under.
FACETS: Final = ("id", *LEFT_OUT)
COUNTS: Final = ("calls", *(f"bin{number}" for number in range(LATENCY_BINS)))

_MINUTES_KEPT = 2 * DAY
# With fewer entries a minute than this, counting them is as quick as reading their tallies.
_BUSY_MINUTE = 300
# The span of rows that exist only while they are being added to the others.
_STAGED = 0


class Progress(NamedTuple):
    last_entry: int = 0
    last_tallied: int = 0
    minutes_from: int = 0

    @classmethod
    def read(cls, connection: sql.Connection) -> "Progress":
        return cls(*connection.execute(sql.select(*progress.c[1:])).first() or ())

    def write(self, connection: sql.Connection) -> None:
        if not connection.execute(progress.update(), self._asdict()).rowcount:
            connection.execute(progress.insert(), {"id": 1, **self._asdict()})


def floor_to(moment: Any, seconds: int) -> Any:
    return moment - moment % (seconds * SECOND)


def counts_of_entries() -> list[sql.ColumnElement[Any]]:
    """The aggregates that give COUNTS."""
    in_bins = (entries.c.bin == sql.literal_column(str(number)) for number in range(LATENCY_BINS))
    return [sql.func.count(), *(sql.func.count().filter(is_in) for is_in in in_bins)]


def tally_new_entries(connection: sql.Connection, done: Progress) -> Progress:
    minutes_from = max(done.minutes_from, floor_to(int(time.time() - _MINUTES_KEPT) * SECOND, HOUR))
    minute = floor_to(entries.c.time, MINUTE)
    spread = sql.select(sql.func.count(minute.distinct()), sql.func.max(minute))
    minutes, last = connection.execute(spread.where(entries.c.id > done.last_tallied)).one()
    if minutes * _BUSY_MINUTE > done.last_entry - done.last_tallied:
        minutes_from = max(minutes_from, last + MINUTE * SECOND)
    if minutes_from > done.minutes_from:
        old = tallies.c.span == MINUTE, tallies.c.facet.in_(range(len(FACETS))), tallies.c.start < minutes_from
        connection.execute(tallies.delete().where(*old))
    _add(connection, entries.c.id > done.last_tallied, 1, minutes_from)
    return Progress(done.last_entry, done.last_entry, minutes_from)


def remove_entries(connection: sql.Connection, file: int, earliest: int, latest: int) -> None:
    done = Progress.read(connection)
    in_file = entries.c.time.between(earliest, latest) & (entries.c.file == file)
    _add(connection, in_file & (unindexed(entries.c.id) <= done.last_tallied), -1, done.minutes_from)
    connection.execute(entries.delete().where(in_file))
    touched = tallies.c.span.in_(SPANS), tallies.c.facet.in_(range(len(FACETS)))
    is_empty = tallies.c.start.between(floor_to(earliest, SPANS[0]), latest), tallies.c.calls == 0
    connection.execute(tallies.delete().where(*touched, *is_empty))


def cover(since: int, until: int, spans: tuple[int, ...], minutes_from: int) -> Iterator[tuple[int | None, int, int]]:
    """Splits a range into runs of whole periods, the longest possible. What is left over has the span None."""
    if since >= until:
        return
    if not spans:
        yield None, since, until
        return
    span, shorter = spans[0], spans[1:]
    first = -floor_to(-(max(since, minutes_from) if span == MINUTE else since), span)
    last = floor_to(until, span)
    if first < last:
        yield from cover(since, first, shorter, minutes_from)
        yield span, first, last
        yield from cover(last, until, shorter, minutes_from)
    else:
        yield from cover(since, until, shorter, minutes_from)


def _add(connection: sql.Connection, which: Condition, sign: int, minutes_from: int) -> None:
    moment = entries.c.time
    start = sql.case((moment >= minutes_from, floor_to(moment, MINUTE)), else_=floor_to(moment, HOUR)).label("start")
    kind = unindexed(entries.c.kind).label("kind_number")
    counts = [count if sign > 0 else -count for count in counts_of_entries()]
    staged = (
        sql.select(sql.literal(_STAGED), sql.literal(0), start, kind, *counts)
        .where(which, of_kinds(unindexed(entries.c.kind), kinds.c.any_caller.is_not(None)))
        .group_by(start, kind)
    )
    connection.execute(tallies.insert().from_select(tallies.c.keys(), staged))
    # Each facet is narrowed once, and its spans are then made from that.
    for facet in range(1, len(FACETS)):
        connection.execute(_spread(), {"span": _STAGED, "facet": facet, "source": 0, "width": 1, "since": 0})
    for facet in range(len(FACETS)):
        for span in SPANS:
            since = minutes_from if span == MINUTE else 0
            values = {"span": span, "facet": facet, "source": facet, "width": span * SECOND, "since": since}
            connection.execute(_spread(), values)
    connection.execute(tallies.delete().where(tallies.c.span == _STAGED))


@cache
def _spread() -> sql.TextClause:
    """Compiled once, as SQLAlchemy does not keep what it makes of an upsert. PostgreSQL reads the same text."""
    staged = tallies.alias("staged")

    def given(name: str) -> sql.ColumnElement[int]:
        return sql.literal_column(f"CAST(:{name} AS BIGINT)", sql.BigInteger)

    start = (staged.c.start - staged.c.start.op("%")(given("width"))).label("period")
    wider = sql.case({facet: kinds.c[column] for facet, column in enumerate(FACETS)}, value=given("facet"))
    widened = sql.select(wider).where(kinds.c.id == staged.c.kind).scalar_subquery()
    kind = sql.case((given("facet") == given("source"), staged.c.kind), else_=widened).label("kind_number")
    sums = (
        sql.select(given("span"), given("facet"), start, kind, *(sql.func.sum(staged.c[name]) for name in COUNTS))
        .where(staged.c.span == _STAGED, staged.c.facet == given("source"), staged.c.start >= given("since"))
        .group_by(start, kind)
    )
    adding = insert(tallies).from_select(tallies.c.keys(), sums)
    added = {name: tallies.c[name] + adding.excluded[name] for name in COUNTS}
    upsert = adding.on_conflict_do_update(index_elements=list(tallies.primary_key), set_=added)
    return sql.text(str(upsert.compile(compile_kwargs={"literal_binds": True})))
