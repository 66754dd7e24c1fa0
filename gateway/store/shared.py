"""The tables that only a cluster has. Times are Unix seconds, by the database's clock."""

import sqlalchemy as sql
from sqlalchemy import BigInteger, Boolean, Column, Double, Index, LargeBinary, MetaData, Table, Text

from gateway.store.database import Schema

SCHEMA = Schema("shared", MetaData(), "0001")
NOW = sql.cast(sql.extract("epoch", sql.func.clock_timestamp()), Double)

# Encrypted under `cluster.key`.
keys = Table("keys", SCHEMA.tables, Column("name", Text, primary_key=True), Column("sealed", Text))
replicas = Table(
    "replicas",
    SCHEMA.tables,
    # The end of its journal's chain, so new at each start.
    Column("id", Text, primary_key=True),
    *(Column(name, Text) for name in ("name", "address", "status")),
    Column("is_stopping", Boolean),
    Column("seen", Double),
)
# Which replica is each caller's home. One with no owner is kept for its servers, whose loss is yet to be told.
leases = Table(
    "leases",
    SCHEMA.tables,
    Column("caller", Text, primary_key=True),
    Column("owner", Text),
    # Separated by spaces.
    Column("servers", Text),
    Column("since", Double),
    Index("leases_by_owner", "owner"),
)
# What a session's id cannot say: what it has set since, or with no settings, that it has ended.
sessions = Table(
    "sessions",
    SCHEMA.tables,
    Column("id", Text, primary_key=True),
    Column("settings", Text),
    Column("expires", Double),
    Index("sessions_by_expiry", "expires"),
)
journal_files = Table(
    "journal_files",
    SCHEMA.tables,
    Column("name", Text, primary_key=True),
    Column("chain", Text),
    Column("size", BigInteger),
    Column("shipped", Double),
    # Its row stays, or the replica that still has a copy would ship it again.
    Column("is_expired", Boolean),
)
# Whole lines, compressed with zlib.
journal_pieces = Table(
    "journal_pieces",
    SCHEMA.tables,
    Column("name", Text, primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("lines", LargeBinary),
)
# By their names in `heads/`.
journal_heads = Table(
    "journal_heads", SCHEMA.tables, Column("name", Text, primary_key=True), Column("line", LargeBinary)
)
