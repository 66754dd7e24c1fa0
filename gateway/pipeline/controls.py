"""What operators and approvers do to a running gateway, whether by command, API or dashboard. Each act is audited."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, Final

from gateway.audit.journal import Journal
from gateway.config.guards import Approvals
from gateway.config.problems import NotFound, SetupError, choose_from
from gateway.policy.decision import Policy
from gateway.store import approvals, blocks, tokens
from gateway.store.database import Database, InDoubt, StoreUnavailable

KINDS: Final = ("caller", "server", "tool")

_MAX_TEXT = 1000


class Controls:
    def __init__(self, database: Database, journal: Journal | None, policy: Callable[[], Policy | None]) -> None:
        """With no journal, things can be switched off but nothing let through. With no policy, names go unchecked."""
        self._database = database
        self._journal = journal
        self._policy = policy

    async def block(self, kind: str, name: str, by: str, reason: str | None = None) -> dict[str, Any]:
        return await self._block(self._policy(), kind, name, by, reason and reason[:_MAX_TEXT])

    async def revoke(self, name: str, by: str, log_out: Callable[[], Awaitable[None]]) -> dict[str, Any]:
        """The block comes first, and is what ends their calls and processes."""
        connected = await self._database.read_off_loop(tokens.servers_of, name)
        # Someone who has left the configuration may still have tokens.
        await self._block(None if connected else self._policy(), "caller", name, by, blocks.REVOKED)
        await log_out()
        return self._record("revoke", by, name=name, **await self.forget(name) | {"tokens": connected})

    async def forget(self, name: str) -> dict[str, int]:
        """Whoever has this name next inherits no login and no approval."""
        await self._database.write_off_loop(tokens.forget_caller, name)
        return {"approvals": await self._database.write_off_loop(approvals.forget_caller, name)}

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
            if await self._database.write_off_loop(approvals.withdraw, approval, by, note and note[:_MAX_TEXT]):
                return self._record("approval_decided", by, approval=approval, outcome="withdrawn")
        return await self._settle(approval, "denied", by, note, None)

    async def blocks(self) -> list[dict[str, Any]]:
        return await self._database.read_off_loop(blocks.all_blocks)

    async def approvals(self, *, waiting_only: bool) -> list[dict[str, Any]]:
        return await self._database.read_off_loop(approvals.list_approvals, waiting_only=waiting_only)

    async def waiting(self) -> int:
        return await self._database.read_off_loop(approvals.count_waiting)

    async def grants(self) -> list[dict[str, Any]]:
        return await self._database.read_off_loop(approvals.list_grants)

    async def _block(self, policy: Policy | None, kind: str, name: str, by: str, reason: str | None) -> dict[str, Any]:
        name = _proper_name(policy, kind, name) if policy else name
        entry = policy.find(None, "tools", name) if policy and kind == "tool" else None
        lasting_name = entry.lasting_name if entry else None
        with self._recording_doubt("block", by, kind=kind, name=name, reason=reason):
            await self._database.write_off_loop(blocks.add_block, kind, name, lasting_name, by, reason)
        return self._record("block", by, kind=kind, name=name, reason=reason)

    async def _settle(
        self, approval: str, state: str, by: str, note: str | None, grant: float | None
    ) -> dict[str, Any]:
        note, policy = note and note[:_MAX_TEXT], self._policy()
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
            raise StoreUnavailable(
                "The audit journal cannot be written, so nothing can be let through. Free some space."
            )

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
