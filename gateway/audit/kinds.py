"""Giving a number to each combination of caller, tool, decision and outcome."""

import hashlib
from typing import Any, Final

import msgspec
import sqlalchemy as sql

from gateway.audit.groups import group_of
from gateway.store.index import KIND_FIELDS, kinds

# The values of KIND_FIELDS.
Kind = tuple[str | None, ...]

# In place of a name that is kept in the entry.
UNLISTED: Final = ""
# The group of a round that is not its call's last. A call is counted once, when it ends.
ROUND: Final = "round"
# What each wider kind leaves out, widest first.
LEFT_OUT: Final = {
    "any_call": ("caller", "name", "tool_class", "outcome", "decision", "rule", "method"),
    "any_caller": ("caller", "tool_class", "outcome"),
    "any_tool": ("name", "tool_class", "outcome", "decision", "rule", "method"),
}
_MAX_REMEMBERED = 20_000
_FIND = sql.select(kinds.c.id).where(kinds.c.digest == sql.bindparam("digest"))


def searchable(text: str) -> str:
    """SQL text ends at a NUL."""
    return text.casefold().replace("\0", "\ufffd")


class KindNumbers:
    def __init__(self) -> None:
        self.known: dict[Kind, int] = {}
        self._texts: dict[str | None, str | None] = {}

    def forget(self) -> None:
        self.known.clear()
        self._texts.clear()

    def learn(self, connection: sql.Connection, kind: Kind) -> int:
        if len(self.known) >= _MAX_REMEMBERED:
            self.forget()
        values = dict(zip(KIND_FIELDS, kind, strict=True))
        group = ROUND if values["outcome"] == "input_required" else group_of(values)
        number = _number(connection, {**values, "outcome_group": group}, is_wide=False)
        # Kinds share their strings, so that thousands take little memory.
        self.known[tuple(self._texts.setdefault(text, text) for text in kind)] = number
        return number


def _number(connection: sql.Connection, values: dict[str, Any], *, is_wide: bool) -> int:
    digest = hashlib.blake2b(msgspec.json.encode([is_wide, *values.values()]), digest_size=12).hexdigest()
    if found := connection.scalar(_FIND, {"digest": digest}):
        return int(found)
    row = {**values, "digest": digest}
    if not is_wide:
        row["words"] = searchable("\n".join(filter(None, (values[name] for name in KIND_FIELDS[1:]))))
        if values["type"] == "outcome" and values["name"] is not None:
            for column, fields in LEFT_OUT.items():
                row[column] = _number(connection, values | dict.fromkeys(fields), is_wide=True)
    return int(connection.execute(kinds.insert().returning(kinds.c.id), row).scalar_one())
