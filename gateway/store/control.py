"""The tables of what people have decided, which nothing can rebuild. Times are Unix seconds."""

from typing import Any

from sqlalchemy import BigInteger, Column, Connection, Double, Index, MetaData, Table, Text, bindparam

from gateway.store.database import Schema

SCHEMA = Schema("control", MetaData(), "0002")

blocks = Table(
    "blocks",
    SCHEMA.tables,
    Column("kind", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    # For a tool: its server and own name, so that the block outlasts a change of prefix.
    Column("lasting_name", Text),
    Column("blocked_by", Text),
    Column("reason", Text),
    Column("created", Double),
)
approvals = Table(
    "approvals",
    SCHEMA.tables,
    Column("id", Text, primary_key=True),
    # A digest of the caller, the tool, the exact arguments and any forwarded headers.
    Column("binding", Text),
    *(Column(name, Text) for name in ("caller", "persona", "tool", "server", "tool_class", "arguments", "reason")),
    # waiting, approved, denied or used.
    Column("state", Text),
    Column("approver", Text),
    Column("note", Text),
    *(Column(name, Double) for name in ("created", "decided", "expires")),
    Index("approvals_by_caller", "caller", "state"),
)
grants = Table(
    "grants",
    SCHEMA.tables,
    Column("caller", Text, primary_key=True),
    Column("tool", Text, primary_key=True),
    Column("approval", Text),
    Column("approver", Text),
    Column("expires", Double),
)
used_tickets = Table("used_tickets", SCHEMA.tables, Column("id", Text, primary_key=True), Column("expires", Double))
tokens = Table(
    "tokens",
    SCHEMA.tables,
    *(Column(name, Text, primary_key=True) for name in ("caller", "server", "name")),
    Column("sealed", Text),
    *(Column(name, Double) for name in ("written", "expires")),
    Index("tokens_by_expiry", "expires"),
)
principals = Table(
    "principals",
    SCHEMA.tables,
    Column("id", Text, primary_key=True),
    *(Column(name, Text) for name in ("name", "key_sha256", "declared_id", "listed_in")),
    *(Column(name, Double) for name in ("since", "ended")),
)
# One row, which every transaction that writes moves on.
stamp = Table("stamp", SCHEMA.tables, Column("store", Text, primary_key=True), Column("changes", BigInteger))


def put_all(connection: Connection, table: Table, rows: list[dict[str, Any]]) -> None:
    """Each row takes the place of any that has its key."""
    if rows:
        connection.execute(table.delete().where(*(key == bindparam(key.name) for key in table.primary_key)), rows)
        connection.execute(table.insert(), rows)
