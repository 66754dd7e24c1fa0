"""Stored approvals and grants. Each function is one transaction, which is what makes an approval single-use."""

import json
import secrets
import time
from collections.abc import Collection
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, select

from gateway.config.people import name_of
from gateway.config.problems import NotFound, SetupError
from gateway.store.control import approvals, grants, used_tickets

MAX_WAITING_PER_CALLER = 50
# Settled requests hold arguments, and the journal has what was decided, so few are kept and not for long.
_KEPT_SECONDS = 7 * 86400
_KEPT_PER_CALLER = 200
_MAX_LISTED = 200


class Standing(NamedTuple):
    """`state` is approved, denied, waiting, new or too_many."""

    state: str
    id: str = ""
    approver: str | None = None
    note: str | None = None


def tool_under(tool: str, shown_headers: dict[str, str], digest: str) -> str:
    """What is stored as the tool of a call with forwarded headers, so that a grant covers those values only."""
    return "\n".join((tool, json.dumps(shown_headers, ensure_ascii=False), digest))


def claim(connection: Connection, request: dict[str, str | None], lifetime: float) -> Standing:
    """Uses up an approval of this call if there is one, and asks for one if nobody has."""
    now, caller = time.time(), request["caller"]
    unexpired = select(approvals).filter_by(caller=caller).where(approvals.c.expires > now, approvals.c.state != "used")
    found = connection.execute(unexpired.filter_by(binding=request["binding"])).first()
    if found and found.state == "approved":
        connection.execute(approvals.update().filter_by(id=found.id).values(state="used"))
    if found and found.state != "waiting":
        return Standing(found.state, found.id, found.approver, found.note)
    granted = select(grants).filter_by(caller=caller, tool=request["tool"]).where(grants.c.expires > now)
    if grant := connection.execute(granted).first():
        if found:
            connection.execute(approvals.update().filter_by(id=found.id).values(state="used", approver=grant.approver))
        return Standing("approved", grant.approval, grant.approver)
    if found:
        return Standing("waiting", found.id)

    waiting = select(func.count()).select_from(unexpired.filter_by(state="waiting").subquery())
    if connection.execute(waiting).scalar_one() >= MAX_WAITING_PER_CALLER:
        return Standing("too_many")
    _forget_old(connection, caller, now)
    new_id = secrets.token_hex(5)
    connection.execute(
        approvals.insert().values(id=new_id, state="waiting", created=now, expires=now + lifetime, **request)
    )
    return Standing("new", new_id)


def settled_among(connection: Connection, ids: Collection[str]) -> set[str]:
    now = time.time()
    is_granted = select(grants).where(
        grants.c.caller == approvals.c.caller, grants.c.tool == approvals.c.tool, grants.c.expires > now
    )
    still = select(approvals.c.id).filter_by(state="waiting").where(approvals.c.expires > now, ~is_granted.exists())
    return set(ids) - set(connection.scalars(still))


def settle(
    connection: Connection,
    approval: str,
    state: str,
    approver: str,
    note: str | None,
    lifetime: float,
    grant: float | None,
) -> dict[str, Any]:
    now, found = time.time(), one_approval(connection, approval)
    if found["state"] != "waiting":
        raise SetupError(f"The request {approval} is {found['state']}, so there is nothing to decide.")
    if found["caller"] == approver and state == "approved":
        raise SetupError(f"{approver} made this call, so someone else must approve it.")
    decision = {"state": state, "approver": approver, "note": note, "decided": now, "expires": now + lifetime}
    connection.execute(approvals.update().filter_by(id=approval).values(decision))
    if grant:
        whose = connection.execute(select(approvals.c.caller, approvals.c.tool).filter_by(id=approval)).one()._asdict()
        connection.execute(grants.delete().filter_by(**whose))
        connection.execute(grants.insert().values(approval=approval, approver=approver, expires=now + grant, **whose))
    return found | decision


def withdraw(connection: Connection, approval: str, approver: str, note: str | None) -> bool:
    """False if it neither is an unused approval nor led to a grant in force."""
    unused = (
        approvals.update().filter_by(id=approval, state="approved").values(state="denied", approver=approver, note=note)
    )
    granted = grants.delete().filter_by(approval=approval).where(grants.c.expires > time.time())
    return connection.execute(unused).rowcount + connection.execute(granted).rowcount > 0


def forget_caller(connection: Connection, caller: str) -> int:
    return sum(connection.execute(table.delete().filter_by(caller=caller)).rowcount for table in (approvals, grants))


def one_approval(connection: Connection, approval: str) -> dict[str, Any]:
    row = connection.execute(select(approvals).filter_by(id=approval)).mappings().first()
    if row is None:
        raise NotFound(f"There is no request {approval[:40]!r}. `wicket approvals list` shows those that wait.")
    return _shown(dict(row))


def list_approvals(connection: Connection, *, waiting_only: bool) -> list[dict[str, Any]]:
    is_waiting = (approvals.c.state == "waiting") & (approvals.c.expires > time.time())
    query = select(approvals).order_by(is_waiting.desc(), approvals.c.created.desc()).limit(_MAX_LISTED)
    return [
        _shown(dict(row)) for row in connection.execute(query.where(is_waiting) if waiting_only else query).mappings()
    ]


def count_waiting(connection: Connection) -> int:
    waiting = select(func.count()).where(approvals.c.state == "waiting", approvals.c.expires > time.time())
    return connection.execute(waiting).scalar_one()


def list_grants(connection: Connection) -> list[dict[str, Any]]:
    rows = connection.execute(select(grants).where(grants.c.expires > time.time())).mappings()
    return [{**row, "caller": name_of(row["caller"]), **_tool_and_headers(row["tool"])} for row in rows]


def use_ticket(connection: Connection, ticket: str, expires: float) -> bool:
    """False if it has been used before."""
    connection.execute(used_tickets.delete().where(used_tickets.c.expires < time.time() - 60))
    if connection.execute(select(used_tickets).filter_by(id=ticket)).first():
        return False
    connection.execute(used_tickets.insert().values(id=ticket, expires=expires))
    return True


def _shown(row: dict[str, Any]) -> dict[str, Any]:
    del row["binding"]
    row |= {"caller": name_of(row["caller"]), **_tool_and_headers(row["tool"])}
    is_expired = row["state"] in ("waiting", "approved") and row["expires"] <= time.time()
    return row | {"state": "expired"} if is_expired else row


def _tool_and_headers(stored: str) -> dict[str, Any]:
    tool, *rest = stored.split("\n")
    return {"tool": tool, "headers": json.loads(rest[0])} if rest else {"tool": tool}


def _forget_old(connection: Connection, caller: str | None, now: float) -> None:
    is_over = (approvals.c.state == "used") | (approvals.c.expires < now)
    surplus = select(approvals.c.id).filter_by(caller=caller).where(is_over).order_by(approvals.c.created.desc())
    is_old = (approvals.c.expires < now - _KEPT_SECONDS) | approvals.c.id.in_(surplus.offset(_KEPT_PER_CALLER))
    connection.execute(approvals.delete().where(is_old))
    connection.execute(grants.delete().where(grants.c.expires < now))
