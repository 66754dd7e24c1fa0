"""The journal's files, entries, kinds and tallies."""

from typing import Any

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    def columns(kind: Any, names: str, *, key: bool = False) -> list[sql.Column[Any]]:
        return [sql.Column(name, kind, primary_key=key) for name in names.split()]

    small, big, text = sql.Integer, sql.BigInteger, sql.Text
    op.create_table("progress", *columns(small, "id", key=True), *columns(big, "last_entry last_tallied minutes_from"))
    op.create_table("marks", *columns(text, "chain", key=True), *columns(big, "seq"), *columns(text, "mac"))
    op.create_table(
        "files",
        *columns(small, "id", key=True),
        *columns(text, "name chain"),
        *columns(big, "position records seq earliest latest"),
        *columns(text, "mac"),
        *columns(sql.Boolean, "is_closed"),
        *columns(text, "problem"),
    )
    op.create_index("files_by_name", "files", ["name"], unique=True)
    op.create_index("files_by_chain", "files", ["chain"])
    op.create_table(
        "kinds",
        *columns(small, "id", key=True),
        *columns(text, "digest type caller persona server name tool_class decision rule outcome method"),
        *columns(text, "outcome_group words"),
        *columns(small, "any_call any_caller any_tool"),
    )
    op.create_index("kinds_by_digest", "kinds", ["digest"], unique=True)
    op.create_table(
        "entries",
        *columns(big().with_variant(small, "sqlite"), "id", key=True),
        *columns(big, "time"),
        *columns(small, "kind bin file"),
        *columns(big, "position"),
        *columns(small, "round"),
        *columns(text, "call name words"),
    )
    op.create_index("entries_by_time", "entries", ["time"])
    op.create_index("entries_by_kind", "entries", ["kind", "time"])
    op.create_index("entries_by_call", "entries", ["call"])
    is_named = sql.text("name IS NOT NULL")
    op.create_index("entries_by_name", "entries", ["name", "time"], sqlite_where=is_named, postgresql_where=is_named)
    op.create_table(
        "tallies",
        *columns(small, "span facet", key=True),
        *columns(big, "start", key=True),
        *columns(small, "kind", key=True),
        *columns(big, "calls " + " ".join(f"bin{number}" for number in range(36))),
        sqlite_with_rowid=False,
    )
