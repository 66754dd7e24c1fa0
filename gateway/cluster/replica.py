"""This process as one of several replicas: joining, answering the others, and leaving."""

import asyncio
import hashlib
import logging
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import parse_qsl

from gateway.audit.chain import process_of
from gateway.background import Background, wait_for
from gateway.cluster.channel import ADDRESSEE, MISDIRECTED, Channel
from gateway.cluster.drift_sharing import DriftSharing
from gateway.cluster.held import HeldElsewhere
from gateway.cluster.holding import Holding
from gateway.cluster.homes import Homes
from gateway.cluster.members import Members
from gateway.cluster.passing import CLIENT, HOST, SCHEME, Passing
from gateway.cluster.redis_limits import RedisLimits
from gateway.cluster.routing import Router
from gateway.cluster.takeover import Takeover
from gateway.cluster.waking import Waking
from gateway.config.problems import SetupError
from gateway.config.schema import Config
from gateway.config.units import HostPort
from gateway.hosts.front import Front
from gateway.hosts.http import Hangup, HttpRefusal, HttpRequest, Receive, Scope, Send
from gateway.hosts.listener import Listener
from gateway.hosts.reply import Waiting
from gateway.pipeline.pipeline import Pipeline
from gateway.pipeline.status import status_of
from gateway.protocol.rawjson import encode
from gateway.store import replicas
from gateway.store.approvals import use_ticket
from gateway.store.database import StoreUnavailable
from gateway.store.postgres import Postgres, hang_up
from gateway.store.shared import SCHEMA
from gateway.store.state import StateDirectory
from gateway.upstreams.failures import UpstreamFailure

log = logging.getLogger(__name__)

_WRITE_SECONDS = 1
_LAST_SECONDS = 2
# Replicas that see the same drift or outage within this tell webhooks of it once.
_SAME_EVENT_SECONDS = 300


class Replica:
    def __init__(self, config: Config, state: StateDirectory) -> None:
        assert config.cluster
        settings = config.cluster
        # What the others may ask, by name.
        self.answers: dict[str, Callable[..., Any]] = {}
        self._state = state
        self._database = Postgres(state, SCHEMA)
        self._channel = Channel(state)
        wanted = settings.listen or HostPort(config.listen.host, 0)
        self._listener = Listener(wanted, self._channel.accepting, "cluster.listen")
        address = HostPort(settings.advertise or _reachable(wanted.host), self._listener.port)
        self._members = Members(self._database, self._channel, settings.replica_name, str(address))
        self._redis = RedisLimits(settings.redis, self._members, state.key("replicas.key")) if settings.redis else None
        self._tasks = Background()
        self._has_news = asyncio.Event()
        self._leave_by = 0.0
        self._pipeline: Pipeline
        self._front: Front
        self._passing: Passing
        self._homes: Homes
        self._takeover: Takeover
        self._holding: Holding

    def holder_of(self, server: str, replica: str, reply_limit: int) -> HeldElsewhere:
        return HeldElsewhere(self._channel, self._members, server, replica, reply_limit)

    async def join(self, pipeline: Pipeline, front: Front) -> None:
        members, database = self._members, self._database
        self._pipeline, self._front = pipeline, front
        self._passing = Passing(self._channel, Waiting(pipeline), pipeline.in_force)
        self._homes = homes = Homes(database, self._channel, members, pipeline)
        self._takeover = Takeover(database, members, pipeline, front.sessions, self._state.key("secret.key"))
        self._holding = Holding(pipeline, members.own.name)
        self.answers["stopping"] = lambda: members.own.is_stopping
        self.answers["holds"] = lambda caller: caller in homes.held and not members.own.is_stopping
        homes.on_eviction = self._evict
        members.status = partial(status_of, pipeline)
        front.router = Router(pipeline, members, homes, self._takeover, self._passing, waking := Waking(self._catch_up))
        front.sessions.keeper = self._takeover
        pipeline.pool.on_change = self._has_news.set
        pipeline.throttles.shared, pipeline.throttles.replicas = self._redis, lambda: len(members.serving) or 1
        pipeline.events.webhooks.is_news = self._is_news
        pipeline.cluster_status = self._status
        self._listener.start(self._serve, pipeline.limits, drain=1)
        pipeline.on_applied.append(members.send_status_soon)
        supervise = pipeline.supervisor.keep_running
        self._tasks.start(supervise("catching up after a pause", waking.follow))
        await members.join(process_of(pipeline.recorder.journal.chain), pipeline.supervisor)
        self._tasks.start(supervise("storing sessions and leases", self._keep_writing_down))
        drift = DriftSharing(pipeline.watch.drift.standing, self.ask_others)
        self.answers |= drift.answers
        self._tasks.start(supervise("sharing drift", drift.follow))
        if self._redis:
            self._tasks.start(supervise("Redis", partial(self._redis.follow, pipeline.throttles.running)))
        log.info("This is the replica %s, which the others reach at %s", members.own.name, members.own.address)

    def maintain(self) -> None:
        self._holding.maintain()

    async def statuses(self) -> list[dict[str, Any]]:
        """What each of the others last said of itself."""
        with suppress(StoreUnavailable):
            if not self._members.failure:
                found = await self._database.read_off_loop(replicas.statuses)
                return [status for status in found if status["id"] in self._members.others]
        return []

    async def ask_others(self, question: str, **about: str) -> dict[str, Any]:
        """The answers of those that give one, by name."""
        answers = {}

        async def ask(member: replicas.Member) -> None:
            with suppress(UpstreamFailure):
                answers[member.name] = await self._channel.ask(member, question, **about)

        await asyncio.gather(*map(ask, self._members.others.values()))
        return answers

    async def hand_over(self) -> None:
        """From now on, its callers' new requests go to other replicas."""
        self._leave_by = time.monotonic() + self._pipeline.limits.drain
        await self._write_down()
        await self._members.begin_leaving()
        self._passing.end_listening()

    async def finish_calls(self) -> None:
        """Their answers and questions still come through the other replicas."""
        await _until(lambda: not self._pipeline.is_busy, self._leave_by)
        # Only now, as a call that it was passing on may have needed one of them.
        self._holding.is_ending = True
        self._holding.maintain()
        await _until(lambda: not self._holding.processes, max(self._leave_by, time.monotonic() + _LAST_SECONDS))

    async def leave(self) -> None:
        self._holding.end_all()
        await self._listener.stop()
        await self._tasks.stop()
        await self._takeover.close()
        await self._write_down()
        await self._members.leave()
        await self._channel.close()
        if self._redis:
            await self._redis.close()

    def close(self) -> None:
        """Last of all, once the journal is shipped."""
        self._database.close()
        hang_up()

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HttpRequest(scope, receive, send)
        first, _, topic = scope["path"].strip("/").partition("/")
        try:
            if request.headers.get(ADDRESSEE.encode()) != self._members.own.id.encode():
                raise HttpRefusal(MISDIRECTED, "Another replica has this address now.")
            if first == "replica":
                return await self._answer(request, topic, dict(parse_qsl(scope["query_string"].decode(), True)))
        except HttpRefusal as refusal:
            return await request.refuse(refusal)
        except Hangup:
            return None
        client, scheme = (request.headers[name].decode() for name in (CLIENT, SCHEME))
        scope.update(client=(client, 0), scheme=scheme, is_passed=True)
        if host := request.headers.get(HOST):
            scope["headers"] = [(name, host if name == b"host" else value) for name, value in scope["headers"]]
        return await self._front(scope, receive, send)

    async def _answer(self, request: HttpRequest, topic: str, about: dict[str, str]) -> None:
        holding = self._holding
        streams: dict[str, Callable[..., Any]] = {
            "process": holding.run,
            "input": holding.take_input,
            "turn": holding.lend_turn,
        }
        if topic in streams:
            await streams[topic](request, **about)
        else:
            await request.respond(200, encode(self.answers[topic](**about) if topic in self.answers else None))

    async def _keep_writing_down(self) -> None:
        while True:
            with suppress(TimeoutError):
                await wait_for(self._has_news.wait(), _WRITE_SECONDS)
            self._has_news.clear()
            await self._write_down()

    async def _write_down(self) -> None:
        try:
            if not self._members.failure:
                # Sessions first: a caller's next home must find which of them have ended.
                await self._takeover.write_down()
                await self._homes.write_down()
        except StoreUnavailable as error:
            self._members.failed(error)

    async def _catch_up(self) -> None:
        if not self._members.failure:
            await self._members.beat()
        await self._write_down()
        await (self._homes.ask_who_moved() if self._members.failure else self._pipeline.decisions.refresh())

    def _evict(self, caller: str) -> None:
        self._front.end_streams_of(lambda other: other.name == caller)
        self._pipeline.interrupt(
            lambda fields: (fields.caller, fields.method) == (caller, "subscriptions/listen"),
            "Another replica serves this caller now. Listen again.",
        )
        self._front.sessions.give_up(caller)
        self._pipeline.pool.end_callers({caller})

    async def _is_news(self, text: str) -> bool:
        ticket, until = hashlib.sha256(text.encode()).hexdigest(), time.time() + _SAME_EVENT_SECONDS
        with suppress(StoreUnavailable):
            return await self._pipeline.decisions.database.write_off_loop(use_ticket, ticket, until)
        return True

    def _status(self) -> dict[str, Any]:
        members = self._members
        return {
            "replica": members.own.name,
            "replicas": len(members.serving),
            "callers": len(self._homes.held),
            "unreachable": members.unreachable,
            "database_error": members.failure,
            "redis_up": self._redis.is_working if self._redis else None,
        }


async def _until(is_done: Callable[[], bool], deadline: float) -> None:
    while time.monotonic() < deadline and not is_done():
        await asyncio.sleep(0.05)


def _reachable(host: str) -> str:
    if host not in ("0.0.0.0", "::"):
        return host
    try:
        return socket.gethostbyname(socket.gethostname())
    except OSError:
        raise SetupError("This machine's name has no address. Set `cluster.advertise` to the one to use.") from None
