"""What operators and approvers do to a running gateway, whether by command, API or dashboard. Each act is audited."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Final

from sqlalchemy import Connection

from gateway.audit.journal import Journal
from gateway.config.guards import Approvals
from gateway.config.problems import NotFound, SetupError, choose_from
from gateway.policy.decision import Policy
from gateway.sanitising.masking import mask_and_cut, mask_for_approval, mask_record
from gateway.store import approvals, blocks, principals, tokens
from gateway.store.control_database import ControlDatabase
from gateway.store.database import InDoubt, StoreUnavailable

KINDS: Final = ("caller", "server", "tool")

_MAX_TEXT = 1000


@dataclass
class Revoked:
    """How far offboarding someone got."""

    is_blocked: bool = False
    approvals: int = 0
    # The number of servers for which they had any.
    tokens: int = 0
    # The steps that could not be done, by their cause.
    failures: dict[str, list[str]] = field(default_factory=dict)


class Controls:
    """Blocks, approvals and offboarding, over the control database."""

    def __init__(self, database: ControlDatabase, journal: Journal | None, policy: Callable[[], Policy | None]) -> None:
        """With no journal, things can be switched off but nothing let through. With no policy, names go unchecked."""
        self._database = database
        self._journal = journal
        self._policy = policy

    @property
    def last_written(self) -> tuple[str, int] | None:
        return self._database.last_written

    async def block(self, kind: str, name: str, by: str, reason: str | None = None) -> dict[str, Any]:
        return await self._block(self._policy(), kind, name, by, reason and mask_and_cut(reason, _MAX_TEXT))

    async def revoke(self, name: str, by: str, log_out: Callable[[str], Awaitable[None]]) -> Revoked:
        """Each step is tried whatever became of the others. `log_out` is given each id that the name has had."""
        done, ids, is_known = Revoked(), {name}, False

        @contextmanager
        def step(what: str) -> Iterator[None]:
            try:
                yield
            except NotFound:
                raise
            except SetupError as error:
                done.failures.setdefault(str(error), []).append(what)

        with step("find their tokens"):
            recorded = await self._database.read_off_loop(principals.holders_of, name)
            ids |= {holder.id for holder in recorded}
            done.tokens = sum([await self._database.read_off_loop(tokens.servers_of, owner) for owner in ids])
            # Someone who has left the configuration can still be revoked.
            is_known = bool(recorded or done.tokens)
        # The block comes first, as it is what ends their calls and processes.
        with step("block them"):
            await self._block(
                None if is_known else self._policy(), "caller", name, by, blocks.REVOKED, ends_holder=True
            )
            done.is_blocked = True
        with step("end their logins at the issuers"):
            for owner in ids if done.tokens else ():
                await log_out(owner)
        with step("remove their tokens and approvals"):
            done.approvals = await self._database.write_off_loop(principals.forget, ids)
        cause = f"could not {', '.join(chain(*done.failures.values()))}" if done.failures else None
        self._record("revoke", by, name=name, approvals=done.approvals, tokens=done.tokens, cause=cause)
        return done

    async def vacate(self, name: str, file: str, *, has_files: bool) -> None:
        """Whoever has this name next inherits nothing, even if no gateway saw its last holder go."""
        await self._database.write_off_loop(principals.vacate, name, file, has_files)

    def recovered(self, by: str, cause: str, block_count: int) -> None:
        self._record("control_recovered", by, cause=cause, count=block_count)

    async def unblock(self, kind: str, name: str, by: str) -> dict[str, Any]:
        self._require_journal()
        with self._recording_doubt("unblock", by, kind=kind, name=name):
            was_blocked = await self._database.write_off_loop(blocks.remove_block, kind, name)
        if not was_blocked:
            names = [block["name"] for block in await self.blocks() if block["kind"] == kind]
            raise NotFound(
                f"The {kind} {name[:200]!r} is not blocked. {choose_from(name, names) if names else ''}".strip()
            )
        return self._record("unblock", by, kind=kind, name=name)

    async def approve(
        self, approval: str, by: str, note: str | None = None, grant: float | None = None
    ) -> dict[str, Any]:
        """`grant` is how many seconds the caller may go on calling that tool, with any arguments."""
        self._require_journal()
        return await self._settle(approval, "approved", by, note, grant)

    async def deny(self, approval: str, by: str, note: str | None = None) -> dict[str, Any]:
        """This also takes back an approval that is still unused, and ends the grant that it led to."""
        with self._recording_doubt("approval_decided", by, approval=approval, outcome="withdrawn"):
            if await self._database.write_off_loop(
                approvals.withdraw, approval, by, note and mask_and_cut(note, _MAX_TEXT)
            ):
                return self._record("approval_decided", by, approval=approval, outcome="withdrawn")
        return await self._settle(approval, "denied", by, note, None)

    async def blocks(self) -> list[dict[str, Any]]:
        return list(map(mask_record, await self._database.read_off_loop(blocks.all_blocks)))

    async def approvals(self, *, waiting_only: bool) -> list[dict[str, Any]]:
        rows = await self._database.read_off_loop(approvals.list_approvals, waiting_only=waiting_only)
        # A row may have been stored before something in it was known for a secret.
        return [mask_record(row) | {"arguments": mask_for_approval(row["arguments"].encode()).decode()} for row in rows]

    async def waiting(self) -> int:
        return await self._database.read_off_loop(approvals.count_waiting)

    async def grants(self) -> list[dict[str, Any]]:
        return await self._database.read_off_loop(approvals.list_grants)

    async def _block(
        self, policy: Policy | None, kind: str, name: str, by: str, reason: str | None, *, ends_holder: bool = False
    ) -> dict[str, Any]:
        name = _proper_name(policy, kind, name) if policy else name
        entry = policy.find(None, "tools", name) if policy and kind == "tool" else None
        lasting_name = entry.lasting_name if entry else None
        with self._recording_doubt("block", by, kind=kind, name=name, reason=reason):
            await self._database.write_off_loop(_add_block, kind, name, lasting_name, by, reason, ends_holder)
        return self._record("block", by, kind=kind, name=name, reason=reason)

    async def _settle(
        self, approval: str, state: str, by: str, note: str | None, grant: float | None
    ) -> dict[str, Any]:
        note, policy = note and mask_and_cut(note, _MAX_TEXT), self._policy()
        lifetime = (policy.config.approvals if policy else Approvals()).expires
        with self._recording_doubt("approval_decided", by, approval=approval, outcome=state, grant_seconds=grant):
            settled = await self._database.write_off_loop(approvals.settle, approval, state, by, note, lifetime, grant)
        about = {
            "approval": approval,
            "for_caller": settled["caller"],
            "name": settled["tool"],
            "server": settled["server"],
        }
        return self._record("approval_decided", by, **about, outcome=state, note=note, grant_seconds=grant)

    def _require_journal(self) -> None:
        if self._journal is None or self._journal.failure:
            step = "Free some space, or see `wicket status` for another cause."
            raise StoreUnavailable(f"The audit journal cannot be written, so nothing can be let through. {step}")

    @contextmanager
    def _recording_doubt(self, event: str, by: str, **details: Any) -> Iterator[None]:
        try:
            yield
        except InDoubt:
            self._record(event, by, **details, cause="the database failed while storing this")
            raise

    def _record(self, event: str, by: str, **details: Any) -> dict[str, Any]:
        details = {name: value for name, value in details.items() if value is not None}
        if self._journal:
            self._journal.event(event, caller=by, **details)
        return details


def _add_block(
    connection: Connection, kind: str, name: str, lasting_name: str | None, by: str, reason: str | None, ends: bool
) -> None:
    """In one transaction, so that a gateway which sees someone revoked also sees that their name has passed on."""
    blocks.add_block(connection, kind, name, lasting_name, by, reason)
    if ends:
        principals.revoke(connection, name)


def _proper_name(policy: Policy, kind: str, name: str) -> str:
    """A misspelt block would protect nothing."""
    config = policy.config
    if kind == "caller":
        # Callers that no file lists have a colon in their names.
        source, colon, _ = name.partition(":")
        sources = ["local", *(issuer.label for issuer in config.oidc)]
        # An issuer whose address is in a variable that is unset here has no label.
        if colon and all(sources) and source not in sources:
            raise NotFound(f"No caller's name begins with {source[:200]!r}. {choose_from(source, sources)}")
        known = [name] if colon and len(name) <= _MAX_TEXT else list(config.callers)
    elif kind == "server":
        known = list(config.servers)
    elif kind == "tool":
        tools = policy.catalog.tools
        name = next((entry.exposed for entry in tools if name in entry.spellings), name)
        known = [entry.exposed for entry in tools]
        known += [
            name
            for server in config.servers
            if config.servers[server].on_drift == "accept" and name.startswith(config.prefix_of(server))
        ]
    else:
        raise SetupError(f"Only these can be blocked: {', '.join(KINDS)}.")
    if name not in known:
        raise NotFound(f"There is no {kind} {name[:200]!r}. {choose_from(name, known)}")
    return name
