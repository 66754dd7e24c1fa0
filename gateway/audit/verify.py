"""Checking every chain in the journal, and naming each record that is wrong."""

from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import msgspec

from gateway.audit.chain import EXPIRED, FIRST_PREVIOUS, FORMAT, AuditKey, Head
from gateway.audit.damage import DAMAGED
from gateway.audit.files import UNREADABLE
from gateway.audit.indexer import marks_in
from gateway.audit.shelf import Shelf, shelf_of
from gateway.config.problems import SetupError
from gateway.store.index import open_index
from gateway.store.state import StateDirectory

_MAX_PROBLEMS = 100
_DAMAGED = DAMAGED.decode()


class _Link(msgspec.Struct):
    v: int
    seq: int
    type: str
    mac: str
    chain: str | None = None
    key_id: str | None = None
    name: Any = None
    reason: Any = None
    unrecorded: dict[str, int] = {}


_read_link = msgspec.json.Decoder(_Link).decode


@dataclass
class Report:
    """What `verify` found. It is `ok` while there is neither a problem nor a doubt."""

    ok: bool = True
    chains: int = 0
    records: int = 0
    problems: list[str] = field(default_factory=list)
    # Why records may be missing, though none that is there is wrong.
    doubts: list[str] = field(default_factory=list)
    # Harmless: what a crash or a running gateway leaves.
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        if self.problems:
            return "The journal is broken"
        return "The journal may be incomplete" if self.doubts else "The journal is intact"

    def doubt(self, reason: str) -> None:
        self.ok = False
        if len(self.doubts) < _MAX_PROBLEMS:
            self.doubts.append(reason)

    def fail(self, problem: str) -> None:
        self.ok = False
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(problem)


def verify(state: StateDirectory, key: AuditKey) -> Report:
    report = Report()
    shelf, chains = shelf_of(state), dict[str, list[str]]()
    unconfirmed = shelf.unconfirmed()
    # Marks and heads are read first: a running gateway's journal can then only be ahead of them.
    marks = _marks(state, report)
    heads = shelf.heads()
    for name, chain in shelf.files().items():
        chains.setdefault(chain, []).append(name)
    if chains.keys() - heads.keys():
        # A gateway may have started meanwhile.
        heads = shelf.heads() | heads
    for chain in sorted(heads.keys() | chains.keys() | marks.keys()):
        report.chains += 1
        check = _ChainCheck(shelf, chain, key, report, marks.get(chain))
        check.run(chains.get(chain, []), heads.get(chain))
        if chain in unconfirmed and check.is_open:
            report.doubt(
                f"{chain}: its process was killed or is not shipping, so its last records may be missing. "
                "Start that replica, or run `wicket migrate` on its state directory"
            )
        if check.head_lost_at and not state.cluster:
            report.doubt(
                f"{check.head_lost_at}: heads/ was damaged before this record, so other chains may have gone "
                "without a trace. Compare with a backup, or with what was forwarded"
            )
    for stray in shelf.strays():
        report.fail(f"{stray}: this is not a journal file's name; it was renamed or put here")
    return report


def _marks(state: StateDirectory, report: Report) -> dict[str, Head]:
    if not state.holds("index.db"):
        return {}
    try:
        with closing(open_index(state)) as index:
            return index.read(marks_in)
    except SetupError as error:
        report.notes.append(f"the journal was not compared with its index. {error}")
        return {}


class _ChainCheck:
    def __init__(self, shelf: Shelf, chain: str, key: AuditKey, report: Report, mark: Head | None) -> None:
        self._mark = mark
        self._shelf = shelf
        self._expired = 0
        self._chain = chain
        self._key = key
        self._report = report
        self._head: Head | None = None
        self._seq = 0
        self._highest = 0
        self._previous: bytes | None = FIRST_PREVIOUS
        self._closed = False
        # Where the chain records that its head was deleted or replaced.
        self.head_lost_at: str | None = None

    @property
    def is_open(self) -> bool:
        """Whether it lacks the record of its process's stop, and has not expired as a whole."""
        return not self._closed and not (self._expired and self._expired == self._highest)

    def run(self, names: list[str], head_line: bytes | None) -> None:
        fail = self._report.fail
        self._head = head = Head.from_line(head_line, self._chain, self._key) if head_line else None
        self._skip_expired()
        for name in names:
            try:
                if not self._check_file(name, is_last=name == names[-1]):
                    return
            except UNREADABLE as error:
                # Retention may have removed it since the folder was listed.
                if not self._skip_expired():
                    fail(f"{name}: it cannot be read past record {self._seq}: {error}")
        if head is None:
            fail(f"{self._chain}: its head in heads/ is {'altered' if head_line else 'missing'}")
        if (end := max(head.seq if head else 0, self._mark.seq if self._mark else 0)) > self._highest:
            fail(f"{self._chain}: {_span(self._highest + 1, end)} missing from the end")
        elif names and not self._closed:
            self._report.notes.append(f"{names[-1]}: not closed; its gateway is running, or was killed")

    def _skip_expired(self) -> bool:
        """Goes on from the last record that retention removed. False if that is no further."""
        if (line := self._shelf.expiry_of(self._chain)) is None:
            return False
        last = Head.from_line(line, self._chain, self._key, EXPIRED)
        if last is None:
            self._report.fail(f"{self._chain}: {self._chain}.expired in heads/ is altered")
        if last is None or last.seq <= self._seq:
            return False
        self._report.notes.append(f"{self._chain}: {_span(self._seq + 1, last.seq)} past `audit.retention`")
        self._expired = self._seq = self._highest = last.seq
        self._previous = last.last.encode()
        return True

    def _check_file(self, name: str, *, is_last: bool) -> bool:
        """False if the rest of the chain cannot be judged."""
        with self._shelf.open(name) as file:
            for number, line in enumerate(file, 1):
                where = f"{name}:{number}"
                if is_last and not line.endswith(b"\n"):
                    self._report.notes.append(f"{where}: torn last line, from a write that was cut short; ignored")
                    break
                if line.endswith(b"\r\n"):
                    self._report.fail(f"{where}: its line ends were changed to CRLF. Use an unconverted copy")
                    return False
                if not self._check_line(line, where):
                    return False
        return True

    def _check_line(self, line: bytes, where: str) -> bool:
        fail = self._report.fail
        try:
            link = _read_link(line)
        except (msgspec.DecodeError, UnicodeDecodeError):
            fail(f"{where}: record {self._seq + 1} is not a readable record")
            self._seq, self._previous = self._seq + 1, None
            return True
        if link.seq <= self._expired == self._seq:
            # Left by a crash while its file was being removed.
            if link.type == "open":
                self._report.notes.append(f"{where}: this file has expired, and is not checked")
            return True
        if link.seq == 1 and link.v > FORMAT:
            fail(f"{where}: written in format {link.v}, and this Wicket reads up to {FORMAT}. Upgrade it")
            return False
        if link.seq == 1 and link.key_id != self._key.id and self._head is None:
            fail(f"{where}: written under another key ({link.key_id}). Set `audit.key` to that key")
            return False

        if link.seq > self._highest + 1 and link.seq > self._seq + 1:
            fail(f"{where}: {_span(self._highest + 1, link.seq - 1)} missing or out of order before this line")
        elif link.seq <= self._highest:
            fail(f"{where}: record {link.seq} is out of order or repeated")
        elif link.seq == self._seq + 1 and not self._is_genuine(link, line):
            fail(f"{where}: record {link.seq} was altered")
        self._report.records += 1
        self._seq, self._previous = link.seq, link.mac.encode()
        self._closed = link.type == "close" and link.reason != "rotation"
        if link.unrecorded:
            counts = ", ".join(f"{count} {kind}" for kind, count in link.unrecorded.items())
            self._report.notes.append(f"{where}: records that could not be written before this one: {counts}")
        if link.type == _DAMAGED and str(link.name).startswith("heads/"):
            self.head_lost_at = where
        self._highest = max(self._highest, link.seq)
        return True

    def _is_genuine(self, link: _Link, line: bytes) -> bool:
        if link.type == "open" and link.chain != self._chain:
            return False
        for known in (self._head, self._mark):
            if known and known.seq == link.seq and known.last != link.mac:
                return False
        return self._previous is None or self._key.is_intact(self._previous, line)


def _span(first: int, last: int) -> str:
    return f"record {first} is" if first == last else f"records {first} to {last} are"
