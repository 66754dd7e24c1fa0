"""What is stored of hosts' sessions, for a replica that takes one over."""

import time
from collections.abc import Mapping
from typing import NamedTuple

import sqlalchemy as sql
from sqlalchemy.dialects.postgresql import insert

from gateway.store.shared import sessions

MAX_STORED = 1_000_000


class Stored(NamedTuple):
    # None once it has ended.
    settings: str | None
    expires: float


def stored(connection: sql.Connection, session: str) -> Stored | None:
    row = connection.execute(sql.select(*sessions.c["settings", "expires"]).filter_by(id=session)).first()
    return Stored(*row) if row else None


def store(connection: sql.Connection, changed: Mapping[str, Stored]) -> None:
    adding = insert(sessions)
    newer = {"settings": adding.excluded.settings, "expires": adding.excluded.expires}
    upsert = adding.on_conflict_do_update(index_elements=["id"], set_=newer, where=sessions.c.settings.is_not(None))
    connection.execute(upsert, [{"id": session, **row._asdict()} for session, row in changed.items()])


def forget_old(connection: sql.Connection) -> None:
    oldest_kept = sql.select(sessions.c.expires).order_by(sessions.c.expires.desc()).offset(MAX_STORED).limit(1)
    before = max(time.time(), connection.scalar(oldest_kept) or 0)
    connection.execute(sessions.delete().where(sessions.c.expires < before))
