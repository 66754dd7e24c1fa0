"""The tables of the index, which is made from the audit journal. Times are Unix microseconds."""

from typing import Final

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Index, Integer, MetaData, Table, Text

from gateway.store.database import Database, Schema
from gateway.store.sqlite import RebuildableSqlite
from gateway.store.state import StateDirectory

SCHEMA = Schema("index", MetaData(), "0001")
LATENCY_BINS: Final = 36
KIND_FIELDS: Final = (
    "type", "caller", "persona", "server", "name", "tool_class", "decision", "rule", "outcome", "method",
)  # fmt: skip

_THREADS = 3
_QUERY_SECONDS = 60
_IS_NAMED = sql.text("name IS NOT NULL")
# SQLite orders a table by its key only if the type is spelled INTEGER.
_ROW_ID = BigInteger().with_variant(Integer, "sqlite")

# One row.
progress = Table(
    "progress",
    SCHEMA.tables,
    Column("id", Integer, primary_key=True),
    Column("last_entry", BigInteger),
    Column("last_tallied", BigInteger),
    # Tallies by the minute are complete from this time on.
    Column("minutes_from", BigInteger),
)
# The furthest record ever seen in each chain. A rebuild keeps these, as evidence.
marks = Table(
    "marks", SCHEMA.tables, Column("chain", Text, primary_key=True), Column("seq", BigInteger), Column("mac", Text)
)
files = Table(
    "files",
    SCHEMA.tables,
    Column("id", Integer, primary_key=True),
    Column("name", Text),
    Column("chain", Text),
    *(Column(name, BigInteger) for name in ("position", "records", "seq", "earliest", "latest")),
    Column("mac", Text),
    Column("is_closed", Boolean),
    Column("problem", Text),
    Index("files_by_name", "name", unique=True),
    Index("files_by_chain", "chain"),
)
# What many records have in common, stored once.
kinds = Table(
    "kinds",
    SCHEMA.tables,
    Column("id", Integer, primary_key=True),
    Column("digest", Text),
    *(Column(name, Text) for name in (*KIND_FIELDS, "outcome_group", "words")),
    # The wider kinds that this one is also tallied under.
    Column("any_call", Integer),
    Column("any_caller", Integer),
    Column("any_tool", Integer),
    Index("kinds_by_digest", "digest", unique=True),
)
# One for each round of a call and each event, numbered as they arrive. The record itself stays in the journal.
entries = Table(
    "entries",
    SCHEMA.tables,
    Column("id", _ROW_ID, primary_key=True),
    Column("time", BigInteger),
    Column("kind", Integer),
    Column("bin", Integer),
    Column("file", Integer),
    Column("position", BigInteger),
    Column("round", Integer),
    Column("call", Text),
    # Only a name that a caller could have made up. Any other is in the kind.
    Column("name", Text),
    Column("words", Text),
    Index("entries_by_time", "time"),
    Index("entries_by_kind", "kind", "time"),
    Index("entries_by_call", "call"),
    Index("entries_by_name", "name", "time", sqlite_where=_IS_NAMED, postgresql_where=_IS_NAMED),
)
# How many named calls of a kind ended in a period, and how long they took.
tallies = Table(
    "tallies",
    SCHEMA.tables,
    Column("span", Integer, primary_key=True),
    Column("facet", Integer, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("kind", Integer, primary_key=True),
    Column("calls", BigInteger),
    *(Column(f"bin{number}", BigInteger) for number in range(LATENCY_BINS)),
    sqlite_with_rowid=False,
)


def open_index(state: StateDirectory) -> Database:
    if state.cluster is None:
        return RebuildableSqlite(state.folder() / "index.db", SCHEMA, _THREADS)
    from gateway.store.postgres import Postgres

    return Postgres(state, SCHEMA, _THREADS, patience=_QUERY_SECONDS)
