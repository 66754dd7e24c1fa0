"""Which replicas are alive. One is gone only when it is silent in the database and does not answer either."""

import asyncio
import logging
import math
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

import msgspec

from gateway.background import Background, Supervisor
from gateway.cluster.channel import Channel
from gateway.config.problems import SetupError
from gateway.store import replicas
from gateway.store.database import Database, StoreUnavailable
from gateway.store.replicas import Member
from gateway.upstreams.failures import UpstreamFailure

log = logging.getLogger(__name__)

_BEAT_SECONDS = 0.5
SILENT_SECONDS = 2
_STATUS_SECONDS = 2
# After an outage, the time that every replica has to write down what it took on meanwhile.
_SETTLING_SECONDS = 10


class Members:
    def __init__(self, database: Database, channel: Channel, name: str, address: str) -> None:
        self.own = Member("", name, address, is_stopping=False)
        self.others: dict[str, Member] = {}
        # Why the database cannot be used, if so.
        self.failure: str | None = None
        # Whether a replica has gone since it could last be used.
        self.has_unrecorded_loss = False
        # Whether each has ever answered, once it has been tried.
        self._has_answered: dict[str, bool] = {}
        self.status: Callable[[], dict[str, Any]] = dict
        # Called when the others had given this replica up.
        self.on_rejoining: Callable[[], None] = lambda: None
        self._database = database
        self._channel = channel
        self._gone: dict[str, Member] = {}
        self._probing: set[str] = set()
        self._settled_at = 0.0
        self._status_due, self._status_sent = 0.0, ""
        self._tasks = Background()

    @property
    def serving(self) -> list[Member]:
        return [member for member in (self.own, *self.others.values()) if not member.is_stopping]

    @property
    def unreachable(self) -> list[str]:
        return sorted(member.name for member in self.others.values() if self._has_answered.get(member.id) is False)

    @property
    def is_settled(self) -> bool:
        """Whether the database's leases are the whole truth."""
        return monotonic() >= self._settled_at

    async def join(self, own_id: str, supervisor: Supervisor) -> None:
        self.own = self.own._replace(id=own_id)
        _, listed = await self._database.write_off_loop(replicas.beat, self.own, self._new_status(), ())
        self.learn(listed)
        for namesake in [member for member in self.others.values() if member.name == self.own.name]:
            if await self._is_serving(namesake):
                raise SetupError(
                    f"The replica at {namesake.address} is already named {namesake.name}. "
                    "Give each its own `cluster.name`, or WICKET_CLUSTER_NAME."
                )
        self._tasks.start(supervisor.repeat("the cluster's heartbeat", _BEAT_SECONDS, self.beat))
        self._tasks.start(supervisor.repeat("finding stopped replicas", _BEAT_SECONDS / 2, self._probe_the_silent))
        self._tasks.start(supervisor.keep_running("greeting replicas", self._keep_greeting))

    def send_status_soon(self) -> None:
        self._status_due = 0.0

    async def begin_leaving(self) -> None:
        self.own = self.own._replace(is_stopping=True)
        if not self.failure:
            await self.beat()

    async def leave(self) -> None:
        await self._tasks.stop()
        with suppress(StoreUnavailable):
            if not self.failure:
                await self._database.write_off_loop(replicas.remove, self.own.id)

    def learn(self, listed: list[Member]) -> None:
        before = self.others
        self.others = {item.id: item for item in listed if item.id != self.own.id and item.id not in self._gone}
        for left in before.keys() - self.others.keys():
            self._has_answered.pop(left, None)
            # One that has finished stopping may still have answers on their way here.
            self._tasks.start(self._hang_up_on(left, after=SILENT_SECONDS if before[left].is_stopping else 0))

    def failed(self, error: StoreUnavailable) -> None:
        if not self.failure:
            log.error("%s Calls go on; approvals and stored tokens wait for it", error)
        self.failure, self._settled_at = str(error), math.inf

    async def _hang_up_on(self, member_id: str, after: float) -> None:
        await asyncio.sleep(after)
        await self._channel.forget(member_id)

    async def beat(self) -> None:
        gone = list(self._gone)
        try:
            was_listed, listed = await self._database.write_off_loop(replicas.beat, self.own, self._new_status(), gone)
        except StoreUnavailable as error:
            self._status_sent = ""
            return self.failed(error)
        if self.failure:
            log.warning("The cluster's database can be used again")
            self.failure, self.has_unrecorded_loss, self._settled_at = None, False, monotonic() + _SETTLING_SECONDS
        for member_id in gone:
            self._gone.pop(member_id, None)
        self.learn(listed)
        if not was_listed:
            log.warning("The other replicas had given this one up. Check that they can reach %s", self.own.address)
            self._status_sent = ""
            self.on_rejoining()
        return None

    def _new_status(self) -> str | None:
        if monotonic() < self._status_due:
            return None
        self._status_due = monotonic() + _STATUS_SECONDS
        before, self._status_sent = self._status_sent, msgspec.json.encode(self.status()).decode()
        return self._status_sent if self._status_sent != before else None

    def _probe_the_silent(self) -> None:
        for member in (*self.others.values(), *self._gone.values()):
            if (self.failure or member.silence > SILENT_SECONDS) and member.id not in self._probing:
                self._probing.add(member.id)
                self._tasks.start(self._probe(member))

    async def _keep_greeting(self) -> None:
        """A wrong address then shows before a caller's request has to find it."""
        while True:
            for member in [member for member in self.others.values() if not self._has_answered.get(member.id)]:
                has_answered = await self._is_serving(member) is not None
                if member.id in self.others and not self.others[member.id].is_stopping:
                    self._has_answered[member.id] = has_answered
            await asyncio.sleep(SILENT_SECONDS)

    async def _is_serving(self, member: Member) -> bool | None:
        with suppress(UpstreamFailure):
            return not await self._channel.ask(member, "stopping")
        return None

    async def _probe(self, member: Member) -> None:
        try:
            is_stopping = await self._channel.ask(member, "stopping")
            if self._gone.pop(member.id, None) or member.id in self.others:
                self.others[member.id] = member._replace(is_stopping=is_stopping, silence=0)
        except UpstreamFailure as failure:
            if self.others.pop(member.id, None):
                log.warning("The replica %s at %s is gone: %s", member.name, member.address, failure)
                self._gone[member.id] = member
                self._has_answered.pop(member.id, None)
                self.has_unrecorded_loss |= self.failure is not None
                await self._channel.forget(member.id)
        finally:
            self._probing.remove(member.id)
