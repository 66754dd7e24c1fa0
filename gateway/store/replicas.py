"""Stored replicas, and their leases on callers."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sql
from sqlalchemy import Connection
from sqlalchemy.dialects.postgresql import insert

from gateway.store.shared import NOW, leases, replicas

# How long a caller who stays away is still told that their servers' state was lost.
_ORPHAN_SECONDS = 86_400


class Member(NamedTuple):
    id: str
    name: str
    address: str
    is_stopping: bool
    # Seconds since it last wrote that it is alive.
    silence: float = 0


class Lease(NamedTuple):
    owner: str
    # The stateful servers that the caller was using under it.
    servers: list[str]


_MEMBERS = sql.select(*replicas.c["id", "name", "address", "is_stopping"], NOW - replicas.c.seen)


def members(connection: Connection) -> list[Member]:
    return list(map(Member._make, connection.execute(_MEMBERS)))


def beat(connection: Connection, own: Member, status: str | None, gone: Collection[str]) -> tuple[bool, list[Member]]:
    """Whether it was still listed, and who is now."""
    for other in gone:
        remove(connection, other)
    alive = {"is_stopping": own.is_stopping, "seen": NOW} | ({"status": status} if status else {})
    was_listed = connection.execute(replicas.update().filter_by(id=own.id).values(alive)).rowcount > 0
    if not was_listed:
        connection.execute(replicas.insert().values(id=own.id, name=own.name, address=own.address, **alive))
    return was_listed, members(connection)


def remove(connection: Connection, replica: str) -> None:
    connection.execute(replicas.delete().filter_by(id=replica))
    connection.execute(leases.update().filter_by(owner=replica).values(owner=None, since=NOW))
    is_spent = (leases.c.servers == "") | (leases.c.since < NOW - _ORPHAN_SECONDS)
    connection.execute(leases.delete().filter_by(owner=None).where(is_spent))


def statuses(connection: Connection) -> list[dict[str, Any]]:
    rows = connection.execute(_MEMBERS.add_columns(replicas.c.status).order_by(replicas.c.name))
    return [msgspec.json.decode(row.status) | Member(*row[:-1])._asdict() for row in rows if row.status]


def claim(connection: Connection, caller: str, claimant: str) -> tuple[Lease, list[Member]]:
    """The lease stays with a replica that is serving. Otherwise it goes to the claimant, unless that is stopping."""
    everyone = members(connection)
    serving = [member.id for member in everyone if not member.is_stopping]
    found = connection.execute(sql.select(leases).filter_by(caller=caller)).first()
    owner, servers = (found.owner, found.servers) if found else ("", "")
    if owner not in serving:
        owner = claimant if claimant in serving or not serving else serving[hash(caller) % len(serving)]
        taking = insert(leases).values(caller=caller, owner=owner, servers="", since=NOW)
        connection.execute(taking.on_conflict_do_update(index_elements=["caller"], set_={"owner": owner}))
    return Lease(owner, servers.split()), everyone


def note_servers(connection: Connection, owner: str, servers_of: Mapping[str, Collection[str]]) -> None:
    for caller, servers in servers_of.items():
        connection.execute(leases.update().filter_by(caller=caller, owner=owner).values(servers=" ".join(servers)))


def release(connection: Connection, owner: str, callers: Collection[str]) -> None:
    theirs = (leases.c.owner == owner) & leases.c.caller.in_(callers)
    connection.execute(leases.delete().where(theirs, leases.c.servers == ""))
    connection.execute(leases.update().where(theirs).values(owner=None, since=NOW))
