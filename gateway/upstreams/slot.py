"""One owner's place on a server: a connection that is opened on first use and replaced when it is lost."""

import asyncio
import logging
import math
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import msgspec

from gateway.background import Background, wait_for
from gateway.config.problems import SetupError
from gateway.ports import Call, Caller, HostHeaders, Verdict
from gateway.protocol.capabilities import Capabilities
from gateway.protocol.errors import RpcError
from gateway.protocol.offer import Offer
from gateway.protocol.rawjson import Object
from gateway.upstreams import handshake
from gateway.upstreams.breaker import Breaker
from gateway.upstreams.connection import Connection, Topic
from gateway.upstreams.failures import CredentialFailure, NotDelivered, Unavailable, UpstreamFailure
from gateway.upstreams.inbound import Inbound
from gateway.upstreams.lost_state import LostState, Writer
from gateway.upstreams.server import Upstream

log = logging.getLogger(__name__)

# A call waits out a back-off this short, which is kinder than being refused.
_WORTH_WAITING = 1.0
_HEALTH_SECONDS = 10.0
_LOGIN_SECONDS = 1.5


class SlotKey(msgspec.Struct, frozen=True, gc=False):
    """Who shares a connection. An empty part does not divide them."""

    server: str
    caller: str = ""
    session: str = ""
    # None for a connection that is meant to be stateless.
    capabilities: Capabilities | None = None
    # So that a name's next holder never gets the last one's connection or folders.
    caller_id: str = ""
    # The host's headers that the server is sent. It may tie a session to them, so other values get another.
    headers: HostHeaders = ()

    def writer(self, caller: Caller) -> Writer:
        return Writer(caller.name, self.server, self.session, self.capabilities, self.headers)


class Observer(Protocol):
    def judge(self, slot: "Slot", offer: Offer, previous: Offer | None) -> Verdict: ...

    def would_refuse(self, slot: "Slot", offer: Offer) -> bool:
        """Whether a call would be refused for how this offer differs from the lock. Nothing is reported."""

    def notified(self, slot: "Slot", method: str, params: Object) -> None:
        """A notification that belongs to no call."""

    async def asked_outside_call(self, slot: "Slot", method: str, params: Object) -> Object | None:
        """The answer, if the connection's own host can be asked now."""

    def missed(self, slot: "Slot") -> None:
        """Notifications may have been lost."""

    def health_changed(self, slot: "Slot", event: str, cause: str) -> None: ...


class Slot:
    def __init__(
        self, upstream: Upstream, key: SlotKey, observer: Observer, lost_state: LostState, caller: Caller | None = None
    ) -> None:
        self.identity = upstream.credentials.identity_of(caller) if upstream.credentials else None
        self.upstream = upstream
        self.key = key
        self.observer = observer
        self.connection: Connection | None = None
        self.inbound = Inbound(self)
        self.breaker = Breaker()
        self.topics: Counter[Topic] = Counter()
        # Calls that hold it: in flight, waiting or parked.
        self.users = 0
        self.last_used = time.monotonic()
        # A task that runs on the server keeps its process alive.
        self.held_until = 0.0
        # Set when a reload has replaced its server; it then only finishes its calls.
        self.is_retired = False
        # Gives a slot that was meant for a session the key of a stateless one. False if that cannot be done.
        self.become_stateless: Callable[[Slot], bool] = lambda _: False
        self._lost_state = lost_state
        self._connecting: asyncio.Task[UpstreamFailure | None] | None = None
        self._checking: asyncio.Task[None] | None = None
        self._checked_at = time.monotonic()
        self._was_lost = False
        self._checking_login: asyncio.Task[None] | None = None
        self._subscribing = asyncio.Lock()
        self._tasks = Background()
        self._closing = Background()

    @property
    def is_idle(self) -> bool:
        return not self.users and not self.topics and time.monotonic() >= self.held_until

    async def ready(self, call: Call | None = None) -> Connection:
        """A connection whose offer has been compared with the lock."""
        if self.connection is None:
            if call:
                self.inbound.attribution.enter(call, self.inbound.attribution.waiting)
            try:
                await self._wait_for_connection()
            finally:
                if call:
                    del self.inbound.attribution.waiting[call]
        if self.connection and self.connection.refreshed:
            await asyncio.shield(self.connection.refreshed)
        if self.connection is None:
            raise NotDelivered(self.breaker.cause or "the connection to it was closed")
        return self.connection

    async def watch(self, topic: Topic) -> None:
        """Pair with `unwatch`, even if this fails."""
        self.topics[topic] += 1
        await self._subscribe(await self.ready())

    def watch_later(self, topic: Topic) -> None:
        self.topics[topic] += 1
        if self.connection:
            self._tasks.start(self._subscribe_quietly(self.connection))
        else:
            self.connect_soon()

    def unwatch(self, topic: Topic) -> None:
        self.topics[topic] -= 1
        if not self.topics[topic]:
            del self.topics[topic]
            self.last_used = time.monotonic()
            if self.connection:
                self._tasks.start(self._subscribe_quietly(self.connection))

    def request_later(self, connection: Connection, method: str, params: Object, capabilities: Capabilities) -> None:
        async def request() -> None:
            with suppress(RpcError, UpstreamFailure, TimeoutError):
                await wait_for(connection.request(method, params, capabilities), _HEALTH_SECONDS)

        self._tasks.start(request())

    def suspect(self) -> None:
        """Checks the server's health now, after a call has failed or timed out."""
        if self.connection and not self._checking:
            self._checking = self._tasks.start(self._check_health(self.connection))

    def connect_soon(self) -> None:
        if not self._connecting and not self.breaker.remaining():
            self._connecting = self._tasks.start(self._connect())

    def maintain(self) -> None:
        limits, connection, now = self.upstream.limits, self.connection, time.monotonic()
        is_due = now - self._checked_at >= limits.health_interval
        if connection and self.identity and not self._checking_login:
            self._checking_login = self._tasks.start(self._end_if_logged_out(connection))
        if connection is None:
            # Subscribers are waiting on it; and a remote server's state can be kept true at no cost.
            is_wanted = bool(self.topics) or (is_due and self._was_lost and self.upstream.settings.url is not None)
            if is_wanted:
                self.connect_soon()
        elif asyncio.get_running_loop().time() - connection.refreshed_at >= limits.refresh_interval:
            connection.refresh(hold_calls=False)
        elif is_due and not connection.in_flight:
            # A server that is busy may be unable to answer, so only an idle one is asked.
            self.suspect()

    def speak_for(self, caller: Caller) -> None:
        """The next request goes out under this sign-in of the slot's caller."""
        if self.identity and self.identity.caller.id == caller.id:
            self.identity.caller = caller

    def ending(self) -> None:
        if self.connection and self.connection.link.is_ending:
            self._drop(self.connection, "the replica that ran it was stopped or reconfigured")

    def lost(self, reason: str) -> None:
        if self.connection and self.connection.link.lost_because:
            self._retire(self.connection, reason)

    def give_up_state(self, cause: str | None) -> None:
        """Its connection's writers are to be told of `cause`. With None, they stay at stake for the next process."""
        if self.connection and cause:
            self._lost_state.ended(self.connection, cause)

    async def close(self, cause: str | None) -> None:
        await self._tasks.stop()
        self.give_up_state(cause)
        self.inbound.reset()
        connection, self.connection = self.connection, None
        self._closing.cancel()
        if connection:
            await connection.close()
        await self._closing.wait()

    async def _wait_for_connection(self) -> None:
        if not self._connecting and (delay := self.breaker.remaining()):
            if delay > _WORTH_WAITING:
                raise Unavailable(f"{self.breaker.cause}. It will be tried again in {math.ceil(delay)} s")
            await asyncio.sleep(delay)
        if self.connection is None:
            connecting = self._connecting = self._connecting or self._tasks.start(self._connect())
            # Not awaited directly: one caller giving up must not end the attempt for the others.
            await asyncio.wait([connecting])
            if failure := Unavailable("the gateway is stopping") if connecting.cancelled() else connecting.result():
                raise failure

    async def _connect(self) -> UpstreamFailure | None:
        upstream, connection = self.upstream, None
        self._checked_at = time.monotonic()
        try:
            await upstream.installed()
            async with asyncio.timeout(upstream.settings.start_timeout):
                connection = await self._open(wants_session=self.key.capabilities is not None)
                await connection.start()
                is_by_choice = upstream.dialect.stateless and not connection.is_stateless
                if is_by_choice and self.observer.would_refuse(self, connection.offer):
                    # It was locked in the stateless era, and may define its tools otherwise in a session.
                    await connection.close()
                    connection = await self._open(wants_session=False)
                    await connection.start()
                connection.verdict = self._judge(connection.offer, None)
                await self._subscribe_quietly(connection)
            if reason := connection.link.lost_because:
                raise Unavailable(reason)
            self.connection, connection = connection, None
        except (UpstreamFailure, TimeoutError) as error:
            return self._failed_to_connect(error)
        finally:
            self._connecting = None
            if connection:
                self._closing.start(self._close_when_drained(connection))
        upstream.failure = None
        if self.inbound.take_missed_change():
            self.connection.refresh(hold_calls=True)
        if self._was_lost:
            self._was_lost = False
            upstream.restarts += 1
            self.observer.health_changed(self, "upstream_restart", self.breaker.cause)
            self.observer.missed(self)
        return None

    async def _open(self, *, wants_session: bool) -> Connection:
        upstream = self.upstream
        link, greeting = await handshake.connect(
            lambda sse: upstream.new_link(self.inbound, self.key.caller_id, sse, self.identity, self.key.headers),
            upstream.settings,
            upstream.dialect,
            self.key.capabilities or Capabilities(),
            wants_session=wants_session,
        )
        connection = Connection(link, greeting, upstream.limits.reply_size, self._judge, self.inbound.missed)
        connection.holds_state &= upstream.keeps_state
        self.inbound.listening = connection.listening
        if not self._is_place_for(connection):
            self._closing.start(connection.close())
            raise _Rekey
        return connection

    def _is_place_for(self, connection: Connection) -> bool:
        if self.key.capabilities is None:
            # Callers were let share this place because it would hold no state.
            return connection.is_stateless
        if connection.is_stateless and not self.upstream.dialect.has_sessions:
            # Later calls will look for it under another key. Subscribers stay where they are.
            return self.become_stateless(self) or bool(self.topics)
        return True

    def _judge(self, offer: Offer, previous: Offer | None) -> Verdict:
        for kind, problem in (offer.unread or {}).items():
            if not (previous and kind in (previous.unread or ())):
                cause = self.identity.mask(problem) if self.identity else problem
                log.warning("Not all %s of %s could be listed (%s). The rest is served", kind, self.key.server, cause)
        return self.observer.judge(self, offer, previous)

    def _failed_to_connect(self, error: UpstreamFailure | TimeoutError) -> UpstreamFailure:
        if isinstance(error, _Rekey):
            return error
        if isinstance(error, CredentialFailure):
            # No back-off, so that a new login counts at once. The SDK spaces its own requests for tokens.
            if not self.upstream.settings.is_personal:
                self._report_down(str(error))
            return error
        if isinstance(error, TimeoutError):
            error = Unavailable(f"it did not start within {self.upstream.settings.start_timeout:g} s")
        self.breaker.failed(error.summary)
        self._report_down(str(error))
        return Unavailable(error.summary)

    def _report_down(self, cause: str) -> None:
        cause = self.identity.mask(cause) if self.identity else cause
        if not self._was_lost:
            self.observer.health_changed(self, "upstream_down", cause)
        self._was_lost = True
        self.upstream.failure = cause

    def _retire(self, connection: Connection, reason: str) -> None:
        self.give_up_state(self.identity.mask(reason) if self.identity else reason)
        self.connection = None
        self.inbound.reset()
        self.breaker.failed(reason)
        self._report_down(reason)
        self._closing.start(self._close_when_drained(connection))

    def _drop(self, connection: Connection, cause: str) -> None:
        """Ends a connection through no fault of its server's."""
        if connection is self.connection:
            self.give_up_state(cause)
            self.connection = None
            self.inbound.reset()
            self._closing.start(self._close_when_drained(connection))

    async def _end_if_logged_out(self, connection: Connection) -> None:
        """An open stream sends no request that would find its token gone."""
        login = self.identity and self.identity.login
        try:
            with suppress(CredentialFailure, SetupError):
                if login and not await login.is_stored():
                    self._drop(connection, "its account was disconnected")
                await asyncio.sleep(_LOGIN_SECONDS)
        finally:
            self._checking_login = None

    async def _close_when_drained(self, connection: Connection) -> None:
        try:
            while connection.in_flight:
                await asyncio.sleep(0.1)
        finally:
            closing = asyncio.ensure_future(connection.close())
            try:
                await asyncio.shield(closing)
            except asyncio.CancelledError:
                await closing

    async def _check_health(self, connection: Connection) -> None:
        try:
            await wait_for(connection.check_health(), min(_HEALTH_SECONDS, self.upstream.settings.timeout))
        except CredentialFailure:
            self._drop(connection, "its credential stopped working")
        except (UpstreamFailure, TimeoutError) as error:
            if connection is self.connection:
                self._retire(connection, getattr(error, "summary", "it stopped answering"))
        finally:
            self._checking, self._checked_at = None, time.monotonic()

    async def _subscribe(self, connection: Connection) -> None:
        async with self._subscribing:
            await connection.subscribe(list(self.topics))

    async def _subscribe_quietly(self, connection: Connection) -> None:
        with suppress(RpcError, UpstreamFailure):
            await self._subscribe(connection)


class _Rekey(NotDelivered):
    def __init__(self) -> None:
        super().__init__("it changed its protocol era")
