"""One call's dealings with its server: the connection, the write turn, the deadline, and what may be sent again."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

from gateway.catalog.entries import Entry
from gateway.pipeline.deadline import Deadline
from gateway.pipeline.login_links import link_to_connect
from gateway.pipeline.record import CallRecord
from gateway.pipeline.refusal import OUTCOME_UNKNOWN, LoginRefusal, Refusal
from gateway.ports import Call, Host
from gateway.protocol.capabilities import Capabilities
from gateway.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, RpcError
from gateway.protocol.rawjson import Object
from gateway.sanitising.masking import cut
from gateway.upstreams.connection import Connection
from gateway.upstreams.failures import CredentialFailure, NeedsLogin, Unavailable, UpstreamFailure
from gateway.upstreams.lost_state import Writer
from gateway.upstreams.pool import Pool, relayed_capabilities
from gateway.upstreams.server import Upstream
from gateway.upstreams.slot import Slot

log = logging.getLogger(__name__)

T = TypeVar("T")

# A call with a short `timeout` still gives a cold server this long to start.
_MIN_START_WAIT = 15
# All that the Python SDK says when a handler returns `input_required` in a session.
_UNFIT_FOR_SESSION = "Handler returned an invalid result"


class Relay:
    __slots__ = (
        "_expected", "_has_turn", "_may_have_run", "_pool", "_turn_wanted", "call", "capabilities", "connection",
        "deadline", "entry", "headers", "host", "is_read", "record", "slot", "upstream",
    )  # fmt: skip

    def __init__(
        self, pool: Pool, server: str, host: Host, entry: Entry | None = None, *, is_read: bool = True
    ) -> None:
        if server not in pool.upstreams:
            raise Refusal("unavailable", f"The server {server} is no longer configured. The call did not run.")
        self.upstream: Upstream = pool.upstreams[server]
        self.host = host
        self.entry = entry
        self.is_read = is_read
        self.deadline = Deadline(self.upstream.settings.timeout)
        # Set by the owner where they apply.
        self.call: Call | None = None
        self.record: CallRecord | None = None
        self.headers: dict[str, str] | None = None
        # Set on connecting.
        self.slot: Slot | None = None
        self.connection: Connection
        self.capabilities: Capabilities
        self._pool = pool
        self._has_turn = False
        self._turn_wanted = not self.is_read and self.upstream.write_turns is not None
        self._may_have_run = False
        self._expected: Writer | None = None

    async def run(self, work: Callable[[], Awaitable[T]]) -> T:
        """Connects, and does `work` within the deadline. Does it again only if it never ran, or only reads."""
        is_retry = False
        try:
            while True:
                try:
                    self._take_slot()
                    slot = self.slot
                    assert slot
                    connection = slot.connection
                    if connection is None or connection.refreshed:
                        connection = await self._wait_for(slot)
                    entry, unlisted = self.entry, connection.verdict.unlisted
                    if unlisted and entry and (entry.kind, entry.name) in unlisted:
                        await connection.look_again_for((entry.kind, entry.name))
                        connection = await self._wait_for(slot)
                    self._admit(connection)
                    self.deadline.start()
                    if self._turn_wanted:
                        await self._queue_for_turn(slot)
                    return await work()
                except RpcError as error:
                    if not self._change_era_after(error) or is_retry:
                        raise
                    self.deadline.stop()
                    is_retry = True
                except UpstreamFailure as failure:
                    self.deadline.stop()
                    if failure.is_transient and self.slot:
                        self.slot.suspect()
                    if is_retry or not failure.is_transient or (self._may_have_run and not self.is_read):
                        raise self._refusal_for(failure) from None
                    is_retry = True
                    if self.upstream.holder:
                        self.give_turn()
        except asyncio.CancelledError:
            if self._has_turn and self._may_have_run:
                self._give_turn_when_quiet()
            if not self.deadline.caused_cancellation():
                raise
            raise self._timed_out() from None
        finally:
            # The call refers back to this, and a cycle would keep the request in memory until a collection.
            self._turn_wanted, self.call = False, None
            self.deadline.stop()
            self.give_turn()
            self._leave_slot()

    async def send(self, method: str, params: Object) -> Object:
        slot, call, connection = self.slot, self.call, self.connection
        assert slot
        if slot.identity:
            slot.speak_for(self.host.caller)
        attribution = slot.inbound.attribution
        if call:
            attribution.enter(call, attribution.running)
        ran_before, self._may_have_run = self._may_have_run, True
        record, started = self.record, time.perf_counter()
        request = connection.request
        if record is not None and record.span is not None:
            request = partial(
                record.span.send,
                request,
                server=self.upstream.name,
                url=self.upstream.settings.url,
                protocol=connection.offer.protocol,
                target=self.entry.name if self.entry else None,
            )
        is_answered = False
        try:
            result, size = await request(
                method, params, self.capabilities, call, self._log_level(connection), self.headers
            )
            is_answered = True
        except Unavailable:
            self._may_have_run = ran_before
            raise
        finally:
            if not self.is_read and self._may_have_run:
                self._pool.lost_state.wrote(slot.key.writer(self.host.caller), connection, is_answered=is_answered)
            if call:
                attribution.leave(call)
            if self.record:
                # A parked call has a new record for each round, and the time between rounds is nobody's.
                since = started if self.record is record else self.record.started
                self.record.upstream_seconds = (self.record.upstream_seconds or 0) + time.perf_counter() - since
        slot.breaker.failures = 0
        if self.record:
            ending = self.record.ending
            ending.reply_bytes, ending.upstream_protocol = size, connection.offer.protocol
            ending.server_version = cut(connection.offer.version, 100)
        return result

    async def refresh(self) -> None:
        """Compares the server with the lock again, and goes on only if the call may still be made."""
        self.connection.refresh(hold_calls=True)
        if self.connection.refreshed:
            await asyncio.shield(self.connection.refreshed)
        self._admit(self.connection)

    def send_later(self, method: str, params: Object) -> None:
        """For a request that must go out although this call is ending."""
        assert self.slot
        self.slot.request_later(self.connection, method, params, self.capabilities)

    async def take_turn(self) -> None:
        turns = self.upstream.write_turns
        if turns and self._turn_wanted and not self._has_turn:
            await turns.take()
            if self._has_turn or not self._turn_wanted:
                turns.give_back()
            else:
                self._has_turn = True

    def give_turn(self) -> None:
        if self._has_turn and self.upstream.write_turns:
            self._has_turn = False
            self.upstream.write_turns.give_back()

    async def _queue_for_turn(self, slot: Slot) -> None:
        """The server may have changed meanwhile, and the wait is not taken from its time to answer."""
        await self.take_turn()
        self.deadline.stop()
        while self.upstream.holder and slot.connection is None:
            # The replica that gave this turn may be gone, and its successor knows nothing of it.
            self.give_turn()
            await self._wait_for(slot)
            await self.take_turn()
        self._admit(
            slot.connection if slot.connection and not slot.connection.refreshed else await self._wait_for(slot)
        )
        self.deadline = Deadline(self.upstream.settings.timeout)
        self.deadline.start()

    def _give_turn_when_quiet(self) -> None:
        """A server that is told to stop may still be writing."""
        turns, self._has_turn = self.upstream.write_turns, False
        assert turns
        self.connection.link.after_late_reply(turns.give_back)

    def _change_era_after(self, error: RpcError) -> bool:
        """Learns which era an entry needs on a server of both. True if the request should be sent again."""
        upstream, entry = self.upstream, self.entry
        if entry is None or not self._may_have_run or not upstream.dialect.stateless:
            return False
        if self.connection.is_stateless:
            if error.code == INVALID_REQUEST:
                # The SDK answers so to `ctx.elicit` without a session, so the guess below was wrong.
                upstream.stateless_entries.discard((entry.kind, entry.name))
            return False
        if (error.code, str(error)) != (INTERNAL_ERROR, _UNFIT_FOR_SESSION):
            return False
        if upstream.settings.url is None and upstream.keeps_state:
            # The other era is another process, which lacks what this caller's earlier calls left in memory.
            step = f"If it asks by returning `input_required`, the server needs `era: stateless`.{self._help()}"
        else:
            upstream.stateless_entries.add((entry.kind, entry.name))
            if self.is_read:
                return True
            step = "It may need the stateless era of MCP, which further calls will use."
        aftermath = "" if self.is_read else f" {OUTCOME_UNKNOWN}"
        raise Refusal("upstream_error", f"{entry.exposed} failed in a session: {error}. {step}{aftermath}")

    def _take_slot(self) -> None:
        self._leave_slot()
        # A reload may have replaced the server since the call was admitted.
        if not self._has_turn:
            self.upstream = self._pool.upstreams.get(self.upstream.name, self.upstream)
        entry, stateless = self.entry, self.upstream.stateless_entries
        avoids_session = bool(stateless and entry and (entry.kind, entry.name) in stateless)
        self.slot = self._pool.slot_for(self.upstream, self.host, avoids_session=avoids_session)
        self.slot.users += 1
        if not self.is_read:
            writer = self.slot.key.writer(self.host.caller)
            self._expected = writer if self._pool.lost_state.expect(writer, self.slot.connection) else None

    def _leave_slot(self) -> None:
        if self._expected:
            self._pool.lost_state.settle(self._expected)
            self._expected = None
        if self.slot:
            self.slot.users -= 1
            self.slot.last_used = time.monotonic()
            self.slot = None

    async def _wait_for(self, slot: Slot) -> Connection:
        patience = max(self.upstream.settings.timeout, _MIN_START_WAIT)
        try:
            async with asyncio.timeout(patience):
                return await slot.ready(self.call)
        except TimeoutError:
            raise Unavailable(f"it is not ready after {patience:g} s") from None

    def _admit(self, connection: Connection) -> None:
        self.connection = connection
        self.capabilities = relayed_capabilities(self.upstream, self.host)
        verdict, entry, server = connection.verdict, self.entry, self.upstream.name
        if verdict.withheld:
            raise Refusal(
                "drift", f"The server {server} is withheld and awaits review: {verdict.withheld}.{self._help()}"
            )
        if entry is None or not (verdict.changed or verdict.unlisted):
            return
        if (entry.kind, entry.name) in verdict.changed:
            raise Refusal(
                "drift", f"{entry.exposed} has changed since it was approved, and awaits review.{self._help()}"
            )
        if (entry.kind, entry.name) in verdict.unlisted:
            problem = f"{entry.exposed} is unavailable: the server {server} does not offer it to this caller and host."
            raise Refusal("unavailable", problem)

    def _log_level(self, connection: Connection) -> str | None:
        # A session that has set no level gets what the server chooses, and a stateless server would choose nothing.
        is_default = self.host.log_level is None and self.host.session is not None and connection.is_stateless
        return "info" if is_default else self.host.log_level

    def _help(self) -> str:
        return f" Ask {self.upstream.settings.owner or 'the operator of this gateway'}."

    def _aftermath(self) -> str:
        if not self._may_have_run:
            return "The call did not run."
        if self.is_read:
            return "It is safe to try again."
        return OUTCOME_UNKNOWN

    def _refusal_for(self, failure: UpstreamFailure) -> Refusal:
        server, owner = self.upstream.name, self.upstream.settings.owner
        if isinstance(failure, NeedsLogin):
            return self._login_refusal(failure)
        log.debug("A call to %s failed: %s", server, failure)
        if isinstance(failure, CredentialFailure) and self.upstream.credentials:
            self.upstream.credentials.report(self.host.caller.name, failure)
        state = "is unavailable" if isinstance(failure, Unavailable) else "failed"
        contact = f" Its owner is {owner}." if owner else ""
        return Refusal(failure.outcome, f"The server {server} {state}: {failure.summary}. {self._aftermath()}{contact}")

    def _login_refusal(self, failure: NeedsLogin) -> LoginRefusal:
        upstream, pages, link = self.upstream, self._pool.public_url(), None
        auth = upstream.settings.auth
        if pages and auth and auth.is_personal:
            link = link_to_connect(pages, upstream.name, self.host.caller.name)
            step = f"Ask the user to connect their account at {link} and then try again."
        else:
            who = (upstream.settings.owner or "the operator of this gateway") if pages else "the user"
            step = f"Ask {who} to run `{upstream.login_command()}`."
        message = f"The server {upstream.name} is not connected: {failure.summary}. {self._aftermath()} {step}"
        return LoginRefusal(message, None if self._may_have_run else link)

    def _timed_out(self) -> Refusal:
        if self.slot and self._may_have_run:
            self.slot.suspect()
        waited_for = "answer" if self._may_have_run or not self._turn_wanted else "finish earlier writes"
        limit = self.upstream.settings.timeout
        return Refusal(
            "timeout", f"Timed out: {self.upstream.name} did not {waited_for} within {limit:g} s. {self._aftermath()}"
        )
