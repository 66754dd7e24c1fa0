"""Turning one journal file's new lines into entries. This runs for every call, so it is written for speed."""

from bisect import bisect_left
from datetime import datetime
from functools import cache
from typing import Annotated, Any

import msgspec
import sqlalchemy as sql

from gateway.audit.filters import unindexed
from gateway.audit.kinds import UNLISTED, KindNumbers, searchable
from gateway.audit.latency import EDGES
from gateway.audit.times import EPOCH, MICROSECOND
from gateway.store.index import entries, files, kinds

_COLUMNS = len(entries.c) - 1
# Few sizes of statement, since each stays prepared. One statement gives up the GIL once for all its rows.
_ROWS_AT_ONCE = (256, 32, 4, 1)
_MAX_IN_LIST = 500

_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 62)]


class _Line(msgspec.Struct, gc=False):
    seq: _Count
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    type: str
    mac: str
    call: str | None = None
    round: _Count = 1
    caller: str | None = None
    persona: str | None = None
    server: str | None = None
    name: str | None = None
    tool_class: str | None = msgspec.field(default=None, name="class")
    decision: str | None = None
    rule: str | None = None
    outcome: str | None = None
    method: str | None = None
    latency_ms: float | None = None
    trace_id: str | None = None
    reason: str | None = None
    cause: str | None = None
    args: dict[str, Any] | None = None


_decode = msgspec.json.Decoder(_Line).decode


class Batch:
    def __init__(self, connection: sql.Connection, numbers: KindNumbers, file: dict[str, Any], last_entry: int) -> None:
        # A row of `files`, kept up to date.
        self.file = file
        self.last_entry = last_entry
        self._connection = connection
        self._placeholder = "?" if connection.dialect.paramstyle == "qmark" else "%s"
        self._numbers = numbers
        self._running: dict[tuple[str | None, int], tuple[int, _Line]] = {}
        self._values: list[Any] = []

    def add(self, chunk: bytes) -> None:
        file, running = self.file, self._running
        position, seq = file["position"], file["seq"]
        ended, begun_earlier, last = [], [], None
        texts = chunk.split(b"\n")[:-1]
        for text in texts:
            start = position
            position += len(text) + 1
            try:
                last = line = _decode(text)
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                self._complain(f"the line at byte {start} is not a readable record")
                continue
            if line.seq != seq + 1 and start:
                self._complain(f"record {line.seq} follows record {seq}")
            seq, kind = line.seq, line.type
            if kind == "intent":
                running[line.call, line.round] = start, line
            elif kind == "outcome":
                if running.pop((line.call, line.round), None) is None:
                    begun_earlier.append((line.call, line.round))
                ended.append((start, line))
            elif kind not in ("open", "close"):
                ended.append((start, line))
        file.update(position=position, seq=seq, records=file["records"] + len(texts))
        if last:
            file.update(mac=last.mac, is_closed=last.type == "close")
            self._note_times([(last.time - EPOCH) // MICROSECOND])
        self._remove_intents(begun_earlier)
        self._enter(ended)

    def finish(self) -> None:
        for _, line in self._running.values():
            line.outcome = "unknown"
        self._enter(list(self._running.values()))
        self._insert(_ROWS_AT_ONCE)

    def _enter(self, lines: list[tuple[int, _Line]]) -> None:
        known, file, values = self._numbers.known, self.file["id"], self._values
        before = len(values)
        for position, line in lines:
            name, method, words, unlisted = line.name, line.method, line.trace_id, None
            # A tool or prompt with a server is in the catalogue. Other names could make any number of kinds.
            if name is not None and not (line.server and method in ("tools/call", "prompts/get")):
                name, unlisted = UNLISTED, name
            if words or unlisted or line.reason or line.args or line.cause:
                words = _words(line, words, unlisted)
            kind = (
                line.type, line.caller, line.persona, line.server, name, line.tool_class, line.decision, line.rule,
                line.outcome, method,
            )  # fmt: skip
            # No value is None, which the driver is slow to bind.
            values += (
                (line.time - EPOCH) // MICROSECOND,
                known.get(kind) or self._numbers.learn(self._connection, kind),
                -1 if line.latency_ms is None else bisect_left(EDGES, line.latency_ms),
                file, position, line.round, line.call or "", unlisted or "", words or "",
            )  # fmt: skip
        self._note_times(values[before::_COLUMNS])
        self._insert(_ROWS_AT_ONCE[:1])

    def _insert(self, sizes: tuple[int, ...]) -> None:
        values = self._values
        for rows in sizes:
            while len(values) >= rows * _COLUMNS:
                self._connection.exec_driver_sql(
                    _insert_of(rows, self._placeholder), (self.last_entry, *values[: rows * _COLUMNS])
                )
                del values[: rows * _COLUMNS]
                self.last_entry += rows

    def _remove_intents(self, rounds: list[tuple[str | None, int]]) -> None:
        """Those entered by an earlier batch, before their outcome was written."""
        for first in range(0, len(rounds), _MAX_IN_LIST):
            some = set(rounds[first : first + _MAX_IN_LIST])
            found = self._connection.execute(
                _FIND_INTENTS, {"calls": [call for call, _ in some], "chain": self.file["chain"]}
            )
            if numbers := [number for number, call, round in found if (call, round) in some]:
                self._connection.execute(entries.delete().where(entries.c.id.in_(numbers)))

    def _note_times(self, times: list[int]) -> None:
        if times:
            self.file["earliest"] = min(self.file["earliest"] or times[0], min(times))
            self.file["latest"] = max(self.file["latest"], max(times))

    def _complain(self, problem: str) -> None:
        self.file["problem"] = self.file["problem"] or problem


def _words(line: _Line, *more: str | None) -> str:
    words = [*more, line.reason, line.cause]
    for name, value in (line.args or {}).items():
        words += name, value if isinstance(value, str) else msgspec.json.encode(value).decode()
    return searchable("\n".join(filter(None, words)))


@cache
def _insert_of(rows: int, placeholder: str) -> str:
    values = ",".join(f"({row + 1}{',?' * _COLUMNS})" for row in range(rows))
    as_given = ",".join(f"column{number}" for number in range(2, _COLUMNS))
    name, words = f"NULLIF(column{_COLUMNS},'')", f"column{_COLUMNS + 1}"
    insert = f"INSERT INTO entries SELECT ?+column1,{as_given},{name},{words} FROM (VALUES {values}) AS given"
    return insert.replace("?", placeholder)


_FIND_INTENTS = (
    sql.select(entries.c.id, entries.c.call, entries.c.round)
    .select_from(entries)
    .join(kinds, kinds.c.id == unindexed(entries.c.kind))
    .join(files, files.c.id == entries.c.file)
    .where(entries.c.call.in_(sql.bindparam("calls", expanding=True)), kinds.c.type == "intent")
    .where(files.c.chain.concat("") == sql.bindparam("chain"))
)
