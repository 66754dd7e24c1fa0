"""Stored blocks."""

import time
from typing import Any

from sqlalchemy import Connection, func, select

from gateway.config.problems import SetupError
from gateway.store.control import blocks

MAX_BLOCKS = 100_000
REVOKED = "revoked"


def all_blocks(connection: Connection) -> list[dict[str, Any]]:
    return [dict(row) for row in connection.execute(select(blocks).order_by(blocks.c.created)).mappings()]


def blocked_names(connection: Connection) -> frozenset[tuple[str, str]]:
    rows = connection.execute(select(blocks.c.kind, blocks.c.name, blocks.c.lasting_name))
    return frozenset((kind, name) for kind, *names in rows for name in names if name)


def revoked_callers(connection: Connection) -> frozenset[str]:
    return frozenset(connection.scalars(select(blocks.c.name).filter_by(kind="caller", reason=REVOKED)))


def is_revoked(connection: Connection, caller: str) -> bool:
    return connection.execute(select(blocks).filter_by(kind="caller", name=caller, reason=REVOKED)).first() is not None


def add_block(
    connection: Connection, kind: str, name: str, lasting_name: str | None, by: str, reason: str | None
) -> None:
    remove_block(connection, kind, name)
    if connection.execute(select(func.count()).select_from(blocks)).scalar_one() >= MAX_BLOCKS:
        raise SetupError(f"There are {MAX_BLOCKS:,} blocks, the most allowed. Unblock some.")
    connection.execute(
        blocks.insert().values(
            kind=kind, name=name, lasting_name=lasting_name, blocked_by=by, reason=reason, created=time.time()
        )
    )


def remove_block(connection: Connection, kind: str, name: str) -> bool:
    return connection.execute(blocks.delete().filter_by(kind=kind, name=name)).rowcount > 0
