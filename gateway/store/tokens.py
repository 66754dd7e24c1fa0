"""Stored credentials for upstream servers. Values arrive here already encrypted."""

import time
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Connection, func, or_, select

from gateway.config.people import name_of
from gateway.config.problems import SetupError
from gateway.store.blocks import is_revoked
from gateway.store.control import tokens

MAX_TOKENS = 500_000
# Such as logins that were begun and never finished.
_MAX_EXPIRING_FOR_AN_OWNER = 20


class Place(NamedTuple):
    # A caller's lasting id, or empty for what all callers share.
    caller: str
    server: str
    name: str


def sealed_at(connection: Connection, place: Place) -> str | None:
    is_live = or_(tokens.c.expires.is_(None), tokens.c.expires > time.time())
    found: str | None = connection.scalar(select(tokens.c.sealed).filter_by(**place._asdict()).where(is_live))
    return found


def put(connection: Connection, place: Place, sealed: str | None, lifetime: float | None) -> None:
    """None deletes."""
    now = time.time()
    was_there = connection.execute(tokens.delete().filter_by(**place._asdict())).rowcount
    if sealed is None:
        return
    if not was_there:
        # A renewal that was under way must not bring back what revoking removed.
        if is_revoked(connection, name := name_of(place.caller)):
            raise SetupError(f"{name} is revoked. Unblock them first.")
        _make_room(connection, place, now)
    expires = None if lifetime is None else now + lifetime
    connection.execute(tokens.insert().values(**place._asdict(), sealed=sealed, written=now, expires=expires))


def servers_of(connection: Connection, caller: str) -> int:
    return connection.execute(select(func.count(tokens.c.server.distinct())).filter_by(caller=caller)).scalar_one()


def forget_caller(connection: Connection, caller: str) -> None:
    connection.execute(tokens.delete().filter_by(caller=caller))


def forget_login(connection: Connection, caller: str, server: str) -> None:
    connection.execute(tokens.delete().filter_by(caller=caller, server=server))


def reseal(connection: Connection, again: Callable[[str], str | None]) -> tuple[int, int]:
    """Counts the values that were sealed again, and those that `again` could not open, which stay as they are."""
    connection.execute(tokens.delete().where(tokens.c.expires <= time.time()))
    places = [Place(*row) for row in connection.execute(select(tokens.c.caller, tokens.c.server, tokens.c.name))]
    done = 0
    for place in places:
        if sealed := again(sealed_at(connection, place) or ""):
            connection.execute(tokens.update().filter_by(**place._asdict()).values(sealed=sealed))
            done += 1
    return done, len(places) - done


def _make_room(connection: Connection, place: Place, now: float) -> None:
    connection.execute(tokens.delete().where(tokens.c.expires <= now))
    owner = {"caller": place.caller, "server": place.server}
    expiring = select(tokens.c.name).filter_by(**owner).where(tokens.c.expires.is_not(None))
    oldest = expiring.order_by(tokens.c.written.desc()).offset(_MAX_EXPIRING_FOR_AN_OWNER - 1)
    connection.execute(tokens.delete().filter_by(**owner).where(tokens.c.name.in_(oldest)))
    if connection.execute(select(func.count()).select_from(tokens)).scalar_one() >= MAX_TOKENS:
        raise SetupError(f"There are {MAX_TOKENS:,} stored tokens, the most allowed. Revoke callers who have left.")
