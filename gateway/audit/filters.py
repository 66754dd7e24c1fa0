"""Which records are wanted, and that as SQL."""

from typing import Any, Final

import msgspec
import sqlalchemy as sql

from gateway.audit.groups import GROUPS
from gateway.audit.kinds import ROUND, searchable
from gateway.audit.times import to_micros
from gateway.config.problems import SetupError, choose_from
from gateway.store.index import KIND_FIELDS, entries, kinds

Condition = sql.ColumnElement[bool]

END_OF_TIME: Final = 1 << 62
_MAX_TEXT = 4096


class Filter(msgspec.Struct, frozen=True):
    """`since` is included and `until` is not. `group` and `named` match calls only."""

    since: str | None = None
    until: str | None = None
    caller: str | None = None
    persona: str | None = None
    server: str | None = None
    tool: str | None = None
    tool_class: str | None = None
    decision: str | None = None
    rule: str | None = None
    outcome: str | None = None
    group: str | None = None
    method: str | None = None
    type: str | None = None
    text: str | None = None
    named: bool = False

    def __post_init__(self) -> None:
        """A word that no record has would find nothing, and look like a clean record."""
        for name, value, choices in (
            ("decision", self.decision, ("allow", "approve", "deny")),
            ("class", self.tool_class, ("read", "write", "destructive")),
            ("group", self.group, GROUPS),
        ):
            if value and value not in choices:
                raise SetupError(f"There is no {name} {value[:40]!r}. {choose_from(value, choices)}")
        if self.outcome in ("refused", "waiting", "failed"):
            raise SetupError(f"{self.outcome!r} is a group of outcomes. Filter by `group`.")
        if self.since and self.until and self.since > self.until:
            raise SetupError("The period ends before it starts. Swap its two times.")

    @property
    def period(self) -> tuple[int, int]:
        return to_micros(self.since) if self.since else 0, to_micros(self.until) if self.until else END_OF_TIME

    @property
    def equal(self) -> dict[str, str]:
        """By column of `kinds`."""
        values = {name: getattr(self, name) for name in KIND_FIELDS if name not in ("name", "type")}
        values |= {"name": self.tool, "outcome_group": self.group, "type": None if self.type == "call" else self.type}
        return {name: _storable(value) for name, value in values.items() if value}

    def on_kinds(self, *, but: str = "") -> list[Condition]:
        conditions = [kinds.c[name] == value for name, value in self.equal.items() if name != but]
        if self.type == "call" or self.group or self.named:
            conditions.append(kinds.c.type.in_(("intent", "outcome")))
        if self.named:
            conditions.append(kinds.c.outcome_group != ROUND)
        return conditions

    def ways(self, *, by_index: bool, is_joined: bool = False) -> list[Condition]:
        """An entry matches, apart from its time, if it meets one of these. None meets two.

        A query that has joined `kinds` is spared reading all of them first.
        """
        kind, name = entries.c.kind, entries.c.name
        named = [kinds.c.name.is_not(None)] if self.named else []
        wanted = [*self.on_kinds(), *named]
        ways = [
            sql.and_(sql.true(), *wanted) if is_joined else of_kinds(kind if by_index else unindexed(kind), *wanted)
        ]
        if self.tool:
            is_named = (name if by_index else name.concat("")) == self.equal["name"]
            ways.append(is_named & of_kinds(unindexed(kind), *self.on_kinds(but="name")))
        if not self.text:
            return ways
        text = searchable(_storable(self.text[:_MAX_TEXT]))
        has_text = sql.or_(
            of_kinds(unindexed(kind), kinds.c.words.contains(text, autoescape=True)),
            entries.c.words.contains(text, autoescape=True),
            entries.c.call.contains(text, autoescape=True),
        )
        return [way & has_text for way in ways]


def of_kinds(column: sql.ColumnElement[Any], *conditions: Condition) -> Condition:
    return column.in_(sql.select(kinds.c.id).where(*conditions).correlate(None)) if conditions else sql.true()


def unindexed(column: sql.ColumnElement[Any]) -> sql.ColumnElement[Any]:
    """Keeps the planner from choosing this column's index."""
    return column + sql.literal_column("0")


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode()
