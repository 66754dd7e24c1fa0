"""Each caller's home: the one replica that has their sessions, parked calls and stateful servers, by lease."""

import asyncio
import hashlib
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Literal

from gateway.cluster.channel import Channel
from gateway.cluster.members import Members
from gateway.pipeline.pipeline import Pipeline
from gateway.store import replicas
from gateway.store.database import Database, StoreUnavailable
from gateway.store.replicas import Lease, Member
from gateway.upstreams.failures import UpstreamFailure
from gateway.upstreams.lost_state import Writer

_MAX_KNOWN = 100_000
_IDLE_SECONDS = 60
_RELEASED_AT_ONCE = 1000


class Homes:
    def __init__(self, database: Database, channel: Channel, members: Members, pipeline: Pipeline) -> None:
        # When each caller whose home this is was last seen.
        self.held: dict[str, float] = {}
        # Called when a caller's home turns out to be elsewhere.
        self.on_eviction: Callable[[str], None] = lambda _: None
        self._database = database
        self._channel = channel
        self._members = members
        self._pipeline = pipeline
        self._known: OrderedDict[str, str] = OrderedDict()
        self._finding: dict[str, asyncio.Future[Member | None]] = {}
        # Held, though the database may not say so.
        self._unconfirmed: set[str] = set()
        # Those of them who were told of no loss, though their lease could not be read.
        self._taken_blind: set[str] = set()
        self._noted: dict[str, set[str]] = {}
        self._release_due = 0.0
        members.on_rejoining = lambda: self._unconfirmed.update(self.held)

    def known(self, caller: str) -> Member | None:
        """Without asking anyone."""
        if caller in self.held and not self._members.own.is_stopping:
            self.held[caller] = monotonic()
            return self._members.own
        home = self._members.others.get(self._known.get(caller, ""))
        return home if home and not home.is_stopping else None

    def remember(self, caller: str, home: str) -> None:
        self._known[caller] = home
        if len(self._known) > _MAX_KNOWN:
            self._known.popitem(last=False)

    def doubt(self, caller: str) -> None:
        self._known.pop(caller, None)

    async def find(self, caller: str) -> Member | None:
        """None while their home neither answers nor has been given up."""
        if caller not in self._finding:
            self._finding[caller] = finding = asyncio.ensure_future(self._find(caller))
            finding.add_done_callback(lambda _: self._finding.pop(caller))
        return await asyncio.shield(self._finding[caller])

    async def write_down(self) -> None:
        """Brings the leases up to what this replica holds. Raises `StoreUnavailable`."""
        own = self._members.own
        for caller in list(self._unconfirmed):
            lease = await self._claim(caller)
            self._unconfirmed.discard(caller)
            self._noted[caller] = set(lease.servers)
            if lease.owner != own.id and not self._members.own.is_stopping:
                self._evict(caller)
            elif caller in self._taken_blind:
                self._taken_blind.remove(caller)
                self._tell_of_loss(caller, lease.servers)
        servers_of = self._servers_in_use()
        callers = (servers_of.keys() | self._noted.keys()) & self.held.keys()
        if changed := {name: servers_of[name] for name in callers if servers_of[name] != self._noted.get(name, set())}:
            await self._database.write_off_loop(replicas.note_servers, own.id, changed)
            self._noted = {caller: servers for caller, servers in (self._noted | changed).items() if servers}
        if monotonic() >= self._release_due:
            await self._release_idle()

    async def ask_who_moved(self) -> None:
        """For when the leases cannot be read."""
        for caller in list(self.held):
            if any(await self._ask_for(caller)):
                self._evict(caller)

    async def _find(self, caller: str) -> Member | None:
        members = self._members
        answers = [] if members.is_settled else await self._ask_for(caller)
        if holder := next(filter(None, answers), None):
            self.remember(caller, holder.id)
            return holder
        try:
            lease = self._by_hash(caller, None in answers) if members.failure else await self._claim(caller)
        except StoreUnavailable as error:
            members.failed(error)
            return None
        if lease.owner != members.own.id:
            self.remember(caller, lease.owner)
            return members.others.get(lease.owner)
        if caller not in self.held:
            self._take(caller, lease.servers)
        return members.own

    async def _claim(self, caller: str) -> Lease:
        lease, listed = await self._database.write_off_loop(replicas.claim, caller, self._members.own.id)
        self._members.learn(listed)
        return lease

    async def _ask_for(self, caller: str) -> list[Member | Literal[False] | None]:
        """Each other replica if it is their home, False if it is not, and None if it does not say."""

        async def holds(member: Member) -> Member | Literal[False] | None:
            with suppress(UpstreamFailure):
                return member if await self._channel.ask(member, "holds", caller=caller) else False
            return None

        return await asyncio.gather(*map(holds, self._members.others.values()))

    def _by_hash(self, caller: str, is_one_silent: bool) -> Lease:
        """Replicas that see the same members choose the same one."""
        members = self._members
        home = max(
            members.serving or [members.own], key=lambda item: hashlib.sha256(f"{item.id}{caller}".encode()).digest()
        )
        may_have_lost = is_one_silent or members.has_unrecorded_loss or len(members.serving) <= len(members.others)
        return Lease(home.id, self._pipeline.pool.stateful_servers() if may_have_lost else [])

    def _take(self, caller: str, lost: list[str]) -> None:
        self.held[caller] = monotonic()
        if self._members.failure:
            self._unconfirmed.add(caller)
            if not lost:
                self._taken_blind.add(caller)
        self._tell_of_loss(caller, lost)

    def _tell_of_loss(self, caller: str, servers: list[str]) -> None:
        for server in servers:
            self._noted.setdefault(caller, set()).add(server)
            self._pipeline.pool.lost_state.lost(Writer(caller, server), "a replica stopped")

    def _evict(self, caller: str) -> None:
        self._let_go(caller)
        # Their new home tells them.
        self._pipeline.pool.lost_state.forget(lambda writer: writer.caller == caller)
        self.on_eviction(caller)

    def _let_go(self, caller: str) -> None:
        for table in (self.held, self._noted):
            table.pop(caller, None)
        self._unconfirmed.discard(caller)
        self._taken_blind.discard(caller)

    def _servers_in_use(self) -> defaultdict[str, set[str]]:
        """By caller: the servers whose state would be lost with this replica, or is lost and not yet told of."""
        lost_state, servers_of = self._pipeline.pool.lost_state, defaultdict(set)
        for writer in (*lost_state.at_stake(), *lost_state.untold):
            servers_of[writer.caller].add(writer.server)
        return servers_of

    async def _release_idle(self) -> None:
        pipeline, now = self._pipeline, monotonic()
        busy = {key.caller for key in pipeline.pool.slots} | (+pipeline.in_flight).keys() | pipeline.audience.callers
        # Another replica would know nothing of the notes that they are owed.
        busy |= self._servers_in_use().keys()
        # Another replica would start their allowance afresh.
        busy |= pipeline.throttles.callers_with_spent_allowance()
        idle = [caller for caller, seen in self.held.items() if seen < now - _IDLE_SECONDS and caller not in busy]
        self._release_due = now if len(idle) > _RELEASED_AT_ONCE else now + _IDLE_SECONDS / 2
        if idle := idle[:_RELEASED_AT_ONCE]:
            for caller in idle:
                self._let_go(caller)
            await self._database.write_off_loop(replicas.release, self._members.own.id, idle)
