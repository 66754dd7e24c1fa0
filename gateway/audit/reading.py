"""Reading records back from the journal, in time order across processes."""

import heapq
import mmap
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from gateway.audit.chain import chains_in
from gateway.store.state import StateDirectory

Record = dict[str, Any]

_POLL_SECONDS = 0.2
_BOOKKEEPING = ("open", "close")
# Outcomes remembered while reading backwards to their intents. Far more than can be in flight.
_MAX_UNPAIRED = 1_000_000


@dataclass(frozen=True)
class Query:
    """Times are RFC 3339 in UTC, which sorts as text."""

    equal: dict[str, str] = field(default_factory=dict)
    since: str | None = None
    until: str | None = None

    def matches(self, record: Record) -> bool:
        if (self.since and record["time"] < self.since) or (self.until and record["time"] >= self.until):
            return False
        return all(record.get(name) == value for name, value in self.equal.items())


def every_record(state: StateDirectory, query: Query) -> Iterator[Record]:
    """Oldest first, exactly as written."""
    chains = [_records(_lines(paths)) for paths in chains_in(state).values()]
    return filter(query.matches, heapq.merge(*chains, key=_time_of))


def latest(state: StateDirectory, query: Query) -> Iterator[Record]:
    """Newest first, one record for each call: its outcome, or its intent with the outcome `unknown`."""
    chains = [_one_per_call(_records(_lines_backwards(paths))) for paths in chains_in(state).values()]
    for record in heapq.merge(*chains, key=_time_of, reverse=True):
        if query.since and record["time"] < query.since:
            return
        if query.matches(record):
            yield record


class Follower:
    """Yields outcomes and events written after it was made, by any process."""

    def __init__(self, state: StateDirectory, query: Query) -> None:
        self._state = state
        self._query = query
        self._offsets = {path: path.stat().st_size for path in self._paths()}

    def __iter__(self) -> Iterator[Record]:
        while True:
            for path in self._paths():
                for record in _records(self._new_lines(path)):
                    if record["type"] not in ("intent", *_BOOKKEEPING) and self._query.matches(record):
                        yield record
            time.sleep(_POLL_SECONDS)

    def _paths(self) -> list[Path]:
        return [path for paths in chains_in(self._state).values() for path in paths]

    def _new_lines(self, path: Path) -> Iterator[bytes]:
        offset = self._offsets.setdefault(path, 0)
        if path.stat().st_size > offset:
            with path.open("rb") as file:
                file.seek(offset)
                for line in file:
                    if line.endswith(b"\n"):
                        self._offsets[path] += len(line)
                        yield line


def _time_of(record: Record) -> str:
    return str(record["time"])


def _lines(paths: list[Path]) -> Iterator[bytes]:
    """In blocks, with the file closed between them: there can be more chains than open files allowed."""
    for path in paths:
        offset, size = 0, 1024
        while True:
            with path.open("rb") as file:
                file.seek(offset)
                lines = file.readlines(size)
                offset, size = file.tell(), 1 << 18
            if not lines:
                break
            yield from lines


def _lines_backwards(paths: list[Path]) -> Iterator[bytes]:
    for path in reversed(paths):
        end, size = path.stat().st_size, 1024
        while end > 0:
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                start = content.rfind(b"\n", 0, max(0, end - size)) + 1
                block = content[start:end]
            yield from reversed(block.splitlines())
            end, size = start, 1 << 18


def _records(lines: Iterable[bytes]) -> Iterator[Record]:
    """Skips what is not a record; `verify` is what reports it."""
    for line in lines:
        try:
            record = msgspec.json.decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            continue
        if isinstance(record, dict) and isinstance(record.get("time"), str) and "type" in record:
            yield record


def _one_per_call(newest_first: Iterable[Record]) -> Iterator[Record]:
    ended: dict[tuple[Any, Any], None] = {}
    for record in newest_first:
        call = record.get("call"), record.get("round")
        if record["type"] == "intent":
            if call in ended:
                del ended[call]
            else:
                yield {**record, "outcome": "unknown"}
        elif record["type"] not in _BOOKKEEPING:
            if record["type"] == "outcome" and len(ended) < _MAX_UNPAIRED:
                ended[call] = None
            yield record
