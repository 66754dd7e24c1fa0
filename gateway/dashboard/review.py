"""What a reviewer asks of the record, answered as plain data for both the pages and the API."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import msgspec

from gateway.audit.export import as_csv, as_json_lines
from gateway.audit.filters import Filter
from gateway.audit.queries import AuditQueries
from gateway.audit.times import from_micros, read_time, to_micros
from gateway.audit.verify import Report
from gateway.config.problems import NotFound
from gateway.ports import Caller
from gateway.store.database import Database, StoreUnavailable

Record = dict[str, Any]

_DAY_MICROS = 86_400_000_000
_EXPORT_CHUNK = 64 * 1024
# By outcome, for a refusal whose record has no reason.
_TOLD = {
    "invalid_arguments": "The arguments did not fit the tool's schema.",
    "drift": "The server has changed, and awaits review.",
    "blocked": "It was blocked while it ran.",
}


class Question(msgspec.Struct, forbid_unknown_fields=True):
    """Times are ISO times in UTC, or ages such as `24h`."""

    since: str = ""
    until: str = ""
    caller: str = ""
    persona: str = ""
    server: str = ""
    tool: str = ""
    tool_class: str = msgspec.field(default="", name="class")
    decision: str = ""
    rule: str = ""
    outcome: str = ""
    group: str = ""
    method: str = ""
    type: str = ""
    text: str = ""
    named: bool = False

    def with_a_start(self) -> "Question":
        """A day before its end, if it has none."""
        if self.since or not self.until:
            return msgspec.structs.replace(self, since=self.since or "24h")
        return msgspec.structs.replace(self, since=from_micros(max(0, to_micros(self.until) - _DAY_MICROS)))

    def as_filter(self) -> Filter:
        given: Record = {name: getattr(self, name) for name in Question.__struct_fields__ if getattr(self, name)}
        given |= {name: read_time(given[name]) for name in ("since", "until") if name in given}
        return Filter(**given)


class Review:
    def __init__(self, index: Database, queries: AuditQueries, verify: Callable[[], Report]) -> None:
        self._verify = verify
        self._verifying: Future[Report] | None = None
        self._index = index
        self._queries = queries

    async def overview(self, question: Question) -> Record:
        wanted = question.with_a_start().as_filter()
        return await self._index.off_loop(lambda: self._queries.overview(wanted))

    async def search(self, question: Question, limit: int = 50, before: str = "") -> Record:
        wanted = question.as_filter()
        page = await self._index.off_loop(lambda: self._queries.search(wanted, limit, before or None))
        return {"records": page.records, "next": page.next, "is_partial": page.is_partial}

    async def newer(self, question: Question, after: str = "") -> Record:
        wanted = question.as_filter()
        records, cursor = await self._index.off_loop(lambda: self._queries.newer(wanted, after or None))
        return {"records": records, "cursor": cursor}

    async def call(self, call: str) -> Record:
        records = await self._index.off_loop(lambda: self._queries.call(call))
        rounds = [record for record in records if record["type"] in ("intent", "outcome")]
        if not rounds:
            raise NotFound(f"There is no call {call[:60]!r}. One that has just ended can take a moment to appear.")
        neighbours = await self._index.off_loop(lambda: self._queries.neighbours(rounds[-1]))
        return {"call": rounds[-1], "records": records, "neighbours": neighbours}

    async def usage(self, since: str) -> dict[tuple[str, str], int]:
        moment = read_time(since)
        return await self._index.off_loop(lambda: self._queries.usage(moment))

    async def chains(self) -> Record:
        return await self._index.off_loop(self._queries.chains)

    async def verify(self) -> Record:
        """It reads every record, so those who ask meanwhile share the answer, and it never holds up a shutdown."""
        if self._verifying is None or self._verifying.done():
            self._verifying = Future()
            threading.Thread(target=_settle, args=(self._verifying, self._verify), daemon=True).start()
        report = await asyncio.shield(asyncio.wrap_future(self._verifying))
        return vars(report)

    async def own_refusals(self, caller: Caller) -> list[Record]:
        """Only what the caller was told at the time, so that a hidden tool still looks like one that does not exist."""
        # What an earlier holder of the name was refused is not theirs to see.
        since = max(read_time("30d"), from_micros(int(caller.since * 1e6)))
        try:
            found = await self.search(Question(caller=caller.name, group="refused", type="call", since=since))
        except StoreUnavailable:
            raise StoreUnavailable("The record cannot be read now. Tell the operator of this gateway.") from None
        return [
            {
                "time": record["time"],
                "name": (record.get("endpoint") and record.get("upstream_name"))
                or record.get("name")
                or record["method"],
                "reason": record.get("reason") or _TOLD.get(record["outcome"], "There is no such thing for you."),
            }
            for record in found["records"]
        ]

    def export(self, question: Question, form: str) -> Iterator[bytes]:
        """Blocking, and in chunks large enough to be worth a trip to a thread."""
        records = self._queries.export(question.as_filter())
        return _in_chunks(as_csv(records) if form == "csv" else as_json_lines(records))


def _in_chunks(lines: Iterator[bytes]) -> Iterator[bytes]:
    chunk = bytearray()
    for line in lines:
        chunk += line
        if len(chunk) >= _EXPORT_CHUNK:
            yield bytes(chunk)
            chunk.clear()
    yield bytes(chunk)


def _settle(future: Future[Report], work: Callable[[], Report]) -> None:
    try:
        future.set_result(work())
    except Exception as error:
        future.set_exception(error)
