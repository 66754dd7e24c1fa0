"""Sums over named calls: from tallies where they cover the range, and from entries for the rest."""

import operator
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sql

from gateway.audit.filters import END_OF_TIME, Condition, Filter, of_kinds, unindexed
from gateway.audit.groups import GROUPS
from gateway.audit.kinds import LEFT_OUT, UNLISTED
from gateway.audit.latency import percentile
from gateway.audit.tallies import (
    COUNTS,
    DAY,
    FACETS,
    HOUR,
    SECOND,
    SPANS,
    Progress,
    counts_of_entries,
    cover,
    floor_to,
)
from gateway.audit.times import from_micros
from gateway.store.index import entries, kinds, tallies

_STEPS = (1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY)
_MIN_BUCKETS = 20
_MAX_BUCKETS = 100
_TOP = 10
_OF_ENTRIES = counts_of_entries()
_OF_TALLIES = [sql.cast(sql.func.sum(tallies.c[name]), sql.BigInteger) for name in COUNTS]

Sums = dict[tuple[Any, ...], list[int]]


def overview(connection: sql.Connection, wanted: Filter) -> dict[str, Any]:
    since, until = wanted.period
    if until == END_OF_TIME:
        until = max(time.time_ns() // 1000, connection.scalar(sql.select(sql.func.max(entries.c.time))) or 0) + 1
    if not wanted.since:
        since = min(connection.scalar(sql.select(sql.func.min(entries.c.time))) or until, until - HOUR * SECOND)
    step = _step_for(until - since)
    calls = _Calls(connection, wanted, since, until)
    series = calls.sums(["outcome_group"], step=step, timed=True)
    starts = range(floor_to(since, step), until, step * SECOND) if since < until else ()
    buckets = [
        {
            "since": from_micros(max(start, since)),
            "until": from_micros(min(start + step * SECOND, until)),
            **_summary({key: series[key] for group in GROUPS if (key := (group, start)) in series}),
        }
        for start in starts
    ]
    tools = _top(calls.sums(["name"]))
    timed = calls.sums(["name"], kinds.c.name.in_([tool["name"] for tool in tools]), timed=True)
    return {
        "step": step,
        "buckets": buckets,
        **_summary(series),
        "tools": [{**tool, "p95": percentile(timed.get((tool["name"],), [])[1:], 0.95)} for tool in tools],
        "callers": _top(calls.sums(["caller"])),
        "rules": _top(calls.sums(["rule"], kinds.c.decision == "deny")),
    }


def usage(connection: sql.Connection, since: str | None) -> dict[tuple[str, str], int]:
    wanted = Filter(since=since, method="tools/call")
    was_let_through = kinds.c.decision.in_(("allow", "approve")) & kinds.c.outcome_group.not_in(("refused", "waiting"))
    sums = _Calls(connection, wanted, *wanted.period).sums(["persona", "name"], was_let_through)
    return {(persona, tool): counts[0] for (persona, tool), counts in sums.items() if tool != UNLISTED}


class _Calls:
    def __init__(self, connection: sql.Connection, wanted: Filter, since: int, until: int) -> None:
        self._connection = connection
        self._wanted = msgspec.structs.replace(wanted, named=True)
        self._since, self._until = max(since, 0), until
        self._done = Progress.read(connection)

    def sums(self, by: list[str], *only: Condition, step: int | None = None, timed: bool = False) -> Sums:
        """COUNTS, or only its first if not `timed`, by these columns of `kinds` and then by the step's start."""
        spans = tuple(span for span in SPANS if not step or step % span == 0) if not self._wanted.text else ()
        runs = list(cover(self._since, self._until, spans, self._done.minutes_from))
        width = len(COUNTS) if timed else 1
        facet = self._facet({*by, *self._wanted.equal})
        of_tallies = _OF_TALLIES[:width]
        of_entries = _OF_ENTRIES[:width]
        # Listing the kinds first pays only where it leaves most of them out.
        on_kinds = self._wanted.on_kinds()
        is_wanted = of_kinds(unindexed(tallies.c.kind), *on_kinds, *only) if self._wanted.equal else sql.and_(*on_kinds)
        in_runs = (
            (tallies.c.span == span) & (tallies.c.facet == facet) & tallies.c.start.between(since, until - 1)
            for span, since, until in runs
            if span
        )
        sources: list[tuple[sql.Table, Any, Sequence[Any], Condition]]
        sources = [(tallies, tallies.c.start, of_tallies, where & is_wanted) for where in in_runs]
        sources += [(entries, entries.c.time, of_entries, where) for where in self._untallied(runs)]
        sums: Sums = defaultdict(lambda: [0] * width)
        for table, moment, counts, where in sources:
            keys = [*(kinds.c[name] for name in by), *([floor_to(moment, step).label("step")] if step else [])]
            joined = table.join(kinds, kinds.c.id == unindexed(table.c.kind))
            query = sql.select(*keys, *counts).select_from(joined).where(where, *only).group_by(*keys)
            for row in self._connection.execute(query):
                key = row[: len(keys)]
                sums[key] = list(map(operator.add, sums[key], row[len(keys) :]))
        return sums

    @staticmethod
    def _facet(needed: set[str]) -> int:
        """The widest that still tells these columns apart."""
        return FACETS.index(next((name for name, left_out in LEFT_OUT.items() if needed.isdisjoint(left_out)), "id"))

    def _untallied(self, runs: list[tuple[int | None, int, int]]) -> Iterator[Condition]:
        moment, last = entries.c.time, self._done.last_tallied
        listed, *unlisted = self._wanted.ways(by_index=False, is_joined=True)[:1] + self._wanted.ways(by_index=True)[1:]
        for way in unlisted:
            yield way & moment.between(self._since, self._until - 1)
        for span, since, until in runs:
            if not span:
                yield listed & moment.between(since, until - 1)
        if tallied := [run for run in runs if run[0]]:
            first, end = tallied[0][1], tallied[-1][2] - 1
            yield listed & (entries.c.id > last) & unindexed(moment).between(first, end)
            # A call that has not ended may yet do so, and is never tallied.
            is_open = of_kinds(entries.c.kind, kinds.c.type == "intent")
            yield listed & is_open & (unindexed(entries.c.id) <= last) & unindexed(moment).between(first, end)


def _step_for(micros: int) -> int:
    seconds = micros / SECOND
    if seconds > DAY * (_MAX_BUCKETS - 1):
        return DAY * int(-(-seconds // (DAY * (_MAX_BUCKETS - 1))))
    return max((step for step in _STEPS if seconds / step >= _MIN_BUCKETS), default=1)


def _summary(by_group: Sums) -> dict[str, Any]:
    counts = dict.fromkeys(GROUPS, 0)
    for key, sums in by_group.items():
        counts[key[0]] += sums[0]
    bins: Sequence[int] = [sum(column) for column in zip(*by_group.values(), strict=True)][1:]
    return {"counts": counts, **{f"p{rank}": percentile(bins, rank / 100) for rank in (50, 95, 99)}}


def _top(sums: Sums) -> list[dict[str, Any]]:
    counts = Counter({name: totals[0] for (name,), totals in sorted(sums.items(), key=str) if name})
    return [{"name": name, "count": count} for name, count in counts.most_common(_TOP)]
