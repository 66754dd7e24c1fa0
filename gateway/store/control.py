"""The tables of what people have decided, which nothing can rebuild. Times are Unix seconds."""

from sqlalchemy import Column, Double, Index, MetaData, Table, Text

from gateway.store.database import Database, Schema
from gateway.store.sqlite import Sqlite
from gateway.store.state import StateDirectory

SCHEMA = Schema("control", MetaData(), "0001")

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
    # A digest of the caller, the tool and the exact arguments.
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


def open_control(state: StateDirectory) -> Database:
    if state.cluster is None:
        return Sqlite(state.folder() / "control.db", SCHEMA)
    from gateway.store.postgres import Postgres

    return Postgres(state, SCHEMA)
