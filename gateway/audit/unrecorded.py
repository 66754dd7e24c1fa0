"""Counting the records that could not be written, so that the journal can say later what it lacks."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any, Final

import msgspec

from gateway.audit.chain import FORMAT, AuditKey

# The type of the record that stands for them when their process ended before the journal recovered.
GAP: Final = b"journal_gap"


class Unrecorded:
    """One outage of the journal. Its counts are bounded by the types of record and of outcome that the code has."""

    def __init__(self, cause: str) -> None:
        self.cause = cause
        self._since = datetime.now(UTC)
        self._types: Counter[str] = Counter()
        self._outcomes: Counter[str] = Counter()

    def add(self, kind: bytes, record: bytes) -> None:
        # A call whose intent cannot be written does not run, and is counted by its outcome.
        if kind != b"intent":
            self._types[kind.decode()] += 1
        if kind == b"outcome":
            self._outcomes[msgspec.json.decode(b"{%b}" % record)["outcome"]] += 1

    def summary(self, owed: int = 0) -> dict[str, Any]:
        """`owed` is how many calls ran, and have an intent but no outcome yet."""
        return {
            "cause": self.cause,
            "since": self._since,
            "unrecorded": dict(self._types + Counter(outcome=owed)),
            "unrecorded_outcomes": dict(self._outcomes + Counter(unknown=owed)),
        }

    def to_note(self, chain: str, key: AuditKey, owed: int) -> bytes:
        note = {"v": FORMAT, "of_chain": chain, **self.summary(owed)}
        return key.seal(GAP, msgspec.json.encode(note)[:-1])[0]


def summary_in(note: bytes, key: AuditKey) -> dict[str, Any] | None:
    """None unless it is a note that `Unrecorded.to_note` made."""
    if not key.is_intact(GAP, note):
        return None
    return {name: value for name, value in msgspec.json.decode(note).items() if name not in ("v", "mac")}
