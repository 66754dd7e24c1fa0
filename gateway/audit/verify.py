"""Checking every chain in the journal, and naming each record that is wrong."""

from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

import msgspec

from gateway.audit.chain import EXPIRED, FIRST_PREVIOUS, FORMAT, AuditKey, Head
from gateway.audit.damage import DAMAGED
from gateway.audit.files import UNREADABLE
from gateway.audit.indexer import marks_in
from gateway.audit.shelf import Shelf, shelf_of
from gateway.config.problems import SetupError
from gateway.store.index import open_index
from gateway.store.state import StateDirectory

ACKNOWLEDGED: Final = "doubt_acknowledged"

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
    caller: Any = None
    time: Any = None
    unrecorded: dict[str, int] = {}


_read_link = msgspec.json.Decoder(_Link).decode


class Doubt(NamedTuple):
    """A reason why records may be missing, though none that is there is wrong."""

    # It names a chain and a place in it, so that acknowledging one loss does not cover a later one.
    place: str
    cause: str
    remedy: str


@dataclass
class Report:
    """What `verify` found. It is `ok` while there is no problem, and no doubt that is unacknowledged."""

    ok: bool = True
    chains: int = 0
    records: int = 0
    problems: list[str] = field(default_factory=list)
    # Why records may be missing, though none that is there is wrong.
    doubts: list[str] = field(default_factory=list)
    # Doubts that an operator has accepted. The records may still be missing.
    acknowledged: list[str] = field(default_factory=list)
    # Harmless: what a crash or a running gateway leaves.
    notes: list[str] = field(default_factory=list)

    @property
    def verdict(self) -> str:
        if self.problems:
            return "The journal is broken"
        if self.doubts:
            return "The journal may be incomplete"
        return "The journal may be incomplete, as acknowledged" if self.acknowledged else "The journal is intact"

    def doubt(self, doubt: Doubt) -> None:
        self.ok = False
        if len(self.doubts) < _MAX_PROBLEMS:
            last_resort = "To accept the loss, run `wicket recover --accept-missing`"
            self.doubts.append(f"{doubt.place}: {doubt.cause}. {doubt.remedy}. {last_resort}")

    def acknowledge(self, doubt: Doubt, by: str) -> None:
        if len(self.acknowledged) < _MAX_PROBLEMS:
            self.acknowledged.append(f"{doubt.place}: {doubt.cause}. Accepted by {by}")

    def fail(self, problem: str) -> None:
        self.ok = False
        if len(self.problems) < _MAX_PROBLEMS:
            self.problems.append(problem)


def verify(state: StateDirectory, key: AuditKey) -> Report:
    return survey(state, key)[0]


def survey(state: StateDirectory, key: AuditKey) -> tuple[Report, list[Doubt]]:
    """The report, and every doubt that nobody has acknowledged."""
    report, doubts, acknowledged = Report(), list[Doubt](), dict[str, str]()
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
            cause = "its process was killed or is not shipping, so its last records may be missing"
            remedy = "Start that replica, or run `wicket migrate` on its state directory"
            doubts.append(Doubt(f"{chain} after record {check.highest}", cause, remedy))
        if check.head_lost_at and not state.cluster:
            cause = "heads/ was damaged before this record, so other chains may have gone without a trace"
            doubts.append(Doubt(check.head_lost_at, cause, "Compare with a backup, or with what was forwarded"))
        acknowledged |= check.acknowledged
    for doubt in doubts:
        if by := acknowledged.get(doubt.place):
            report.acknowledge(doubt, by)
        else:
            report.doubt(doubt)
    for stray in shelf.strays():
        report.fail(f"{stray}: this is not a journal file's name; it was renamed or put here")
    return report, [doubt for doubt in doubts if doubt.place not in acknowledged]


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
        self.highest = 0
        self._previous: bytes | None = FIRST_PREVIOUS
        self._closed = False
        # Where the chain records that its head was deleted or replaced.
        self.head_lost_at: str | None = None
        # Who acknowledged a doubt in this chain, and when, by the doubt's place.
        self.acknowledged: dict[str, str] = {}

    @property
    def is_open(self) -> bool:
        """Whether it lacks the record of its process's stop, and has not expired as a whole."""
        return not self._closed and not (self._expired and self._expired == self.highest)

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
        if (end := max(head.seq if head else 0, self._mark.seq if self._mark else 0)) > self.highest:
            fail(f"{self._chain}: {_span(self.highest + 1, end)} missing from the end")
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
        self._expired = self._seq = self.highest = last.seq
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

        if link.seq > self.highest + 1 and link.seq > self._seq + 1:
            fail(f"{where}: {_span(self.highest + 1, link.seq - 1)} missing or out of order before this line")
        elif link.seq <= self.highest:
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
        if link.type == ACKNOWLEDGED:
            self.acknowledged[str(link.name)] = f"{link.caller} at {link.time}"
        self.highest = max(self.highest, link.seq)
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
