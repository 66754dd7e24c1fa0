"""Who has held each caller's name. A new key keeps a principal, and a departure ends it.

What belongs to a person (folders, upstream tokens, approvals, tasks) is kept under their principal's id. That is the
name itself for its first holder, and the name with a suffix for each later one.
"""

import hashlib
import os
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import count
from typing import NamedTuple

from sqlalchemy import Connection, select

from gateway.config.people import KeyHolder, name_of, successor_id
from gateway.store import approvals, control, tokens
from gateway.store.blocks import is_revoked, revoked_callers
from gateway.store.control import principals, put_all

# Beyond this, those who left first are forgotten. One who left files or tokens behind is found again by those.
_MAX_FORMER = 100_000


class Principal(NamedTuple):
    """One person's or program's time as the holder of a name."""

    id: str
    name: str
    key_sha256: str | None = None
    # The `id` in their entry, if it has one.
    declared_id: str | None = None
    # The path of the configuration file that they are in, or are missing from. Several can share a state directory.
    listed_in: str | None = None
    since: float = 0
    ended: float | None = None

    def is_of_another_file(self, file: str) -> bool:
        """A file that was only moved or renamed is not another: it has the same name, or its old path is gone."""
        other = self.listed_in or file
        return other != file and os.path.basename(other) != os.path.basename(file) and os.path.exists(other)

    def is_active_elsewhere(self, file: str) -> bool:
        return self.ended is None and self.is_of_another_file(file)


class Register(NamedTuple):
    """All that is known of who holds, or held, which name."""

    principals: dict[str, Principal]
    revoked: frozenset[str] = frozenset()
    # Ids under which something is stored, possibly from before principals were recorded.
    owners: frozenset[str] = frozenset()


def read_register(connection: Connection) -> Register:
    tables = (control.tokens, control.approvals, control.grants)
    owners = {owner for table in tables for owner in connection.scalars(select(table.c.caller).distinct())}
    rows = map(Principal._make, connection.execute(select(principals)))
    return Register({row.id: row for row in rows}, revoked_callers(connection), frozenset(owners))


def reconcile(
    register: Register, callers: Mapping[str, KeyHolder], suspended: frozenset[str], file: str
) -> tuple[dict[str, Principal], list[Principal]]:
    """Who holds each name, given the callers in this file; and the rows that must be stored to say so.

    A name in `suspended` is not among the callers for now, but its holder has not left.
    """
    now, by_name = time.time(), defaultdict[str, list[Principal]](list)
    for row in register.principals.values():
        by_name[row.name].append(row)
    for owner in (register.revoked | register.owners) - register.principals.keys():
        name = name_of(owner)
        if name and ":" not in name and name not in by_name and (name not in callers or name in register.revoked):
            missing_from = None if name in register.revoked else file
            by_name[name].append(Principal(name, name, listed_in=missing_from, ended=now))

    # An identity provider's callers are in no file, and have rows only once they have been revoked.
    holders = {name: row for name, rows in by_name.items() for row in rows if ":" in name and row.ended is None}
    for name, entry in callers.items():
        rows = by_name[name]
        if found := _recognised(rows, entry, file):
            # A key that is still in the file after `revoke` does not bring its holder back.
            holder = found
            if not (found.ended and name in register.revoked):
                holder = found._replace(key_sha256=entry.digest, declared_id=entry.id, listed_in=file, ended=None)
        else:
            # Callers who were there before the first row was written keep their earlier records.
            since = now if rows or register.principals or entry.id else 0
            holder = Principal(_new_id(name, rows, entry.digest), name, entry.digest, entry.id, file, since)
        holders[name] = holder

    known = (row for name, rows in by_name.items() if name not in suspended for row in rows)
    wanted = {row.id: row if row.ended else row._replace(ended=now) for row in known}
    wanted |= {row.id: row for row in register.principals.values() if row.is_active_elsewhere(file)}
    wanted |= {row.id: row for row in holders.values()}
    return holders, [row for row in wanted.values() if register.principals.get(row.id) != row]


def store(connection: Connection, changed: Collection[Principal]) -> None:
    """A name's new holder is the end of the former holders' tokens and approvals, which nobody can use now."""
    known = set(connection.scalars(select(principals.c.id)))
    put_all(connection, principals, [row._asdict() for row in changed])
    for name in {row.name for row in changed if row.id != row.name and row.id not in known}:
        formers = select(principals.c.id).filter_by(name=name).where(principals.c.ended.is_not(None))
        forget(connection, connection.scalars(formers).all())
    oldest = select(principals.c.id).where(principals.c.ended.is_not(None)).order_by(principals.c.ended.desc())
    connection.execute(principals.delete().where(principals.c.id.in_(oldest.offset(_MAX_FORMER))))


def holders_of(connection: Connection, name: str) -> list[Principal]:
    return list(map(Principal._make, connection.execute(select(principals).filter_by(name=name))))


def forget(connection: Connection, ids: Collection[str]) -> int:
    """Deletes their tokens, approvals and grants, and counts the last two."""
    for owner in ids:
        tokens.forget_caller(connection, owner)
    return sum(approvals.forget_caller(connection, owner) for owner in ids)


def revoke(connection: Connection, name: str) -> None:
    """Whoever has this name next is someone else, unless they come with the very same key."""
    _end(connection, rows := holders_of(connection, name) or [Principal(name, name)])
    if ":" in name and not name.startswith("local:"):
        put_all(connection, principals, [Principal(_new_id(name, rows, ""), name, since=time.time())._asdict()])


def vacate(connection: Connection, name: str, file: str, has_files: bool) -> None:
    """For a name that is about to be added to this file, whose last holder may have left with no gateway looking."""
    if rows := holders_of(connection, name):
        _end(connection, formers := [row for row in rows if not row.is_active_elsewhere(file)])
        forget(connection, [row.id for row in formers])
        return
    has_left_traces = has_files or tokens.servers_of(connection, name) > 0 or is_revoked(connection, name)
    if forget(connection, [name]) or has_left_traces:
        _end(connection, [Principal(name, name)])


def _end(connection: Connection, rows: Iterable[Principal]) -> None:
    ended = (row._replace(declared_id=None, listed_in=None, ended=row.ended or time.time()) for row in rows)
    put_all(connection, principals, [row._asdict() for row in ended])


def _recognised(rows: Iterable[Principal], entry: KeyHolder, file: str) -> Principal | None:
    def candidates() -> Iterator[Principal]:
        has_id = entry.id is not None
        yield from (row for row in rows if has_id and row.declared_id == entry.id)
        yield from (row for row in rows if row.key_sha256 == entry.digest and not (has_id and row.declared_id))
        # With no `id` to go by, a key that changes while the name stays in the file is the same holder's.
        yield from (row for row in rows if row.ended is None and row.declared_id is None and not has_id)
        # Another file found their belongings, and could not know that this one lists them.
        yield from (row for row in rows if not (row.key_sha256 or has_id) and row.is_of_another_file(file))

    return next(candidates(), None)


def _new_id(name: str, rows: Collection[Principal], key: str) -> str:
    """Replicas that cannot ask the database must still arrive at the same one."""
    taken = {row.id for row in rows}
    suffixes = (hashlib.sha256(f"{key} {attempt}".encode()).hexdigest() for attempt in count())
    return next(found for suffix in suffixes if (found := successor_id(name, suffix)) not in taken) if rows else name
