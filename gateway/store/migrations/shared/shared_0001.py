"""Keys, replicas, leases, sessions, and the journals that replicas ship."""

from typing import Any

import sqlalchemy as sql
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    def table(title: str, key_count: int, /, **kinds: Any) -> None:
        columns = enumerate(kinds.items())
        op.create_table(title, *(sql.Column(name, kind, primary_key=at < key_count) for at, (name, kind) in columns))

    text, time, size, data, flag = sql.Text, sql.Double, sql.BigInteger, sql.LargeBinary, sql.Boolean
    table("keys", 1, name=text, sealed=text)
    table("replicas", 1, id=text, name=text, address=text, status=text, is_stopping=flag, seen=time)
    table("leases", 1, caller=text, owner=text, servers=text, since=time)
    op.create_index("leases_by_owner", "leases", ["owner"])
    table("sessions", 1, id=text, settings=text, expires=time)
    op.create_index("sessions_by_expiry", "sessions", ["expires"])
    table("journal_files", 1, name=text, chain=text, size=size, shipped=time, is_expired=flag)
    table("journal_pieces", 2, name=text, position=size, lines=data)
    table("journal_heads", 1, name=text, line=data)
