"""Where a request enters, and where every way out ends in its outcome record."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from gateway.audit.chain import process_of
from gateway.audit.journal import JournalUnavailable
from gateway.background import Supervisor
from gateway.config.schema import Config, Limits
from gateway.identity.directory import Directory
from gateway.pipeline import named, skills, tasks
from gateway.pipeline.approving import Approving
from gateway.pipeline.audience import Audience, Listener
from gateway.pipeline.context import Context
from gateway.pipeline.decisions_watch import Blocked, DecisionsWatch
from gateway.pipeline.events import Events
from gateway.pipeline.forwarding import Forwarder
from gateway.pipeline.guards import Guards, blocked_text
from gateway.pipeline.held_bytes import SMALL_REQUEST, HeldBytes
from gateway.pipeline.in_force import PolicyInForce
from gateway.pipeline.known_uris import KnownUris
from gateway.pipeline.outgoing import finish_result
from gateway.pipeline.record import CallFields, CallRecord, Recorder
from gateway.pipeline.refusal import OUTCOME_UNKNOWN, TOO_DEEP, Refusal
from gateway.pipeline.resource_lists import ResourceLists
from gateway.pipeline.resources import Resources
from gateway.pipeline.roster import Roster
from gateway.pipeline.rounds import Rounds
from gateway.pipeline.seals import Seals
from gateway.pipeline.subscriptions import Subscriptions
from gateway.pipeline.task_ids import TaskIds
from gateway.pipeline.watch import Watch
from gateway.ports import Channel, Host
from gateway.protocol.errors import RpcError, method_not_found, tool_error
from gateway.protocol.from_host import Request
from gateway.protocol.offer import LISTING
from gateway.protocol.rawjson import Object, value_of
from gateway.store.state import StateDirectory
from gateway.upstreams.lost_state import Writer
from gateway.upstreams.pool import Pool
from gateway.upstreams.server import Upstream

log = logging.getLogger(__name__)

Handler = Callable[[Context], Awaitable[Object]]

# These are answered from the lock, and were sanitised when their list was made.
_FROM_THE_LOCK = frozenset(method for method, _ in LISTING.values())
BLOCKS_UNKNOWN = "The gateway cannot read its list of blocks. Tell its operator."
_WITHHELD = "The call ran, but its result is withheld because the audit journal cannot be written. Do not repeat it."
_UNRECORDED = "The audit journal cannot be written, so the call did not run. Try again later."
_LEFT_OFF = f"The audit journal cannot be written, so the call cannot go on. {OUTCOME_UNKNOWN}"


class Pipeline:
    def __init__(
        self, in_force: PolicyInForce, upstreams: dict[str, Upstream], recorder: Recorder, state: StateDirectory
    ) -> None:
        self.in_force = in_force
        self.recorder = recorder
        self.is_stopping = False
        # Where it listens for HTTP, if it does.
        self.listening_at: str | None = None
        # Why the files on disk are not wholly in force, if so.
        self.config_error: str | None = None
        # Called after a reload, before anything is sent under the new policy.
        self.on_reload: list[Callable[[], None]] = []
        # Called when a caller's credential, persona or expiry may have changed.
        self.on_callers_changed: list[Callable[[], None]] = []
        # Called when a block or a key's removal has taken effect.
        self.on_applied: list[Callable[[], None]] = []
        # The version of the file that the keys follow. None in a process that takes no keys, as over stdio.
        self.keys_digest = in_force.setup.digest if "callers" in in_force.setup.credentials_for else None
        self.supervisor = Supervisor()
        # Why the journal is not being indexed, forwarded or shipped, if so.
        self.audit_failures: Callable[[], list[str]] = list
        self.cluster_status: Callable[[], dict[str, Any] | None] = lambda: None
        self.in_flight: Counter[str] = Counter()
        self.held_bytes = HeldBytes()
        self._running: dict[CallRecord, asyncio.Task[Any] | None] = {}
        self._interrupted: dict[CallRecord, Refusal] = {}

        journal, known, seals = recorder.journal, KnownUris(), Seals(state)
        self.seals, rounds = seals, Rounds(seals, process_of(journal.chain))
        self.events = events = Events(in_force, journal)
        self.decisions = decisions = DecisionsWatch(state, self._blocks_changed, self._identify_callers)
        self._roster = Roster(state, lambda: decisions.database, journal, str(in_force.setup.path.absolute()))
        self._task_ids = task_ids = TaskIds(seals, in_force, lambda: decisions.blocked)
        self.audience = audience = Audience(in_force, task_ids, decisions.shuts_out)
        self.watch = Watch(in_force, audience, events)
        self.pool = pool = Pool(upstreams, self.limits, self.watch)
        self.watch.slots = pool.slots
        pool.lost_state.on_loss = self._record_loss
        pool.public_url = lambda: self.public_url
        self._forwarder = forwarder = Forwarder(pool, journal, task_ids, rounds, known)
        self._guards = guards = Guards(in_force, forwarder, rounds, decisions, Approving(decisions, events))
        self.throttles = guards.throttles
        self._lists = ResourceLists(pool, known, partial(audience.list_changed, "resources"))
        resources, following = (
            Resources(in_force, forwarder, guards, self._lists, known),
            tasks.Tasks(pool, forwarder, guards, task_ids),
        )
        self.subscriptions = subscriptions = Subscriptions(pool, audience, resources, following, journal)
        self._handlers: dict[str, Handler] = {
            **{method: partial(named.list_locked, kind) for kind, (method, _) in LISTING.items()},
            "tools/call": partial(named.call_tool, guards),
            "prompts/get": partial(named.get_prompt, guards),
            "skills/get": skills.get_skill,
            "resources/list": resources.list_all,
            "resources/read": resources.read,
            "completion/complete": resources.complete,
            "resources/subscribe": subscriptions.subscribe,
            "resources/unsubscribe": subscriptions.unsubscribe,
            "subscriptions/listen": subscriptions.listen,
            **{method: following.serve for methods in tasks.METHODS.values() for method in methods},
        }

    @property
    def limits(self) -> Limits:
        return self.in_force.setup.config.limits

    @property
    def public_url(self) -> str | None:
        """The start of a link to this gateway's pages. None if it serves no HTTP."""
        return self.listening_at and (self.in_force.setup.config.public_origin or self.listening_at)

    @property
    def is_busy(self) -> bool:
        return bool(self._running or self._forwarder.parking)

    async def serve(self, host: Host, request: Request, channel: Channel) -> Object:
        """The result, or an `RpcError`."""
        handler = self._handlers.get(request.method)
        if handler is None:
            raise method_not_found(request.method)
        record, caller, in_force = CallRecord(self.recorder, host, request), host.caller.name, self.in_force
        try:
            context = Context(host, request, channel, record, in_force.policy, in_force.view(host), in_force.sanitiser)
        except Exception as error:
            refusal = _internal_error(record, error)
            _record_outcome(record, refusal.outcome)
            return _answer(request.method, refusal)
        self.in_flight[caller] = in_flight = self.in_flight[caller] + 1
        task = self._running[record] = asyncio.current_task()
        try:
            if request.size > SMALL_REQUEST:
                self.held_bytes.take(caller, request.size, self.limits)
            if in_flight > (limit := in_force.setup.config.limits.requests_per_caller):
                raise Refusal("overloaded", f"This caller has {limit} requests in flight. Wait for some to finish.")
            if not self.decisions.is_loaded:
                await self._load_blocks()
            # A call is checked once it is known what it is for, so that its record says so.
            if self.decisions.blocked and request.method != "tools/call":
                self._guards.refuse_if_blocked(context)
            result = await handler(context)
            if request.method not in _FROM_THE_LOCK:
                finish_result(context, result)
            outcome = _outcome_of(result)
        except asyncio.CancelledError:
            if record in self._interrupted and task and task.uncancel() == 0:
                return self._end_in_failure(context, self._interrupted[record])
            self._finish(context, "cancelled")
            raise
        except Exception as error:
            return self._end_in_failure(context, error)
        except BaseException:
            self._finish(context, "internal_error")
            raise
        finally:
            if request.size > SMALL_REQUEST:
                self.held_bytes.give_back(caller, request.size)
            self.in_flight[caller] -= 1
            del self._running[record]
            self._interrupted.pop(record, None)
        if not self._finish(context, outcome, result=result):
            return _answer(request.method, Refusal("audit_unavailable", _WITHHELD))
        if self.pool.lost_state.untold:
            # Last, so that no size cap cuts the note.
            self._forwarder.tell_of_loss(context, result)
        return result

    def introduction(self, host: Host) -> Object:
        """For `initialize` and `server/discover`."""
        introduction = self.in_force.view(host).introduction(host.revision)
        if ("caller", host.caller.name) in self.decisions.blocked:
            introduction["instructions"] = blocked_text("caller", host.caller.name)
        return introduction

    def interrupt(self, is_affected: Callable[[CallFields], bool], why: str, outcome: str | None = None) -> None:
        """Ends calls in flight, and tells their callers why."""
        self._forwarder.parking.abandon(is_affected)
        for record, task in self._running.items():
            if task and record not in self._interrupted and is_affected(record.fields):
                is_unknown = record.has_intent and record.fields.tool_class not in (None, "read")
                aftermath = f" {OUTCOME_UNKNOWN}" if is_unknown else ""
                self._interrupted[record] = Refusal(
                    outcome or ("unknown" if is_unknown else "cancelled"), why + aftermath
                )
                task.cancel()

    async def reconfigure(self, fresh: PolicyInForce, upstreams: dict[str, Upstream]) -> None:
        """Calls in flight finish under the policy that admitted them, unless their caller's credential is gone."""
        async with self._roster.changing:
            departed = await self._assign_ids(fresh.directory)
            shown = self.audience.lists_shown()
            self.in_force.become(fresh)
            self._recheck_callers(departed)
            self.pool.reconfigure(upstreams, self.limits)
            for callback in self.on_reload:
                callback()
            self.watch.judge_again()
            self.subscriptions.follow_servers()
            self.audience.announce_changes(shown)

    async def admit_only(self, config: Config, suspended: frozenset[str]) -> None:
        """Takes the callers and issuers of `config`, and leaves the rest of the policy as it is."""
        async with self._roster.changing:
            departed = await self._assign_ids(directory := Directory(config, suspended))
            shown = self.audience.lists_shown()
            directory.tokens.inherit(self.in_force.directory.tokens)
            self.in_force.directory = directory
            self._recheck_callers(departed)
            self.audience.announce_changes(shown)

    def keys_follow(self, digest: str) -> None:
        """Notes the version of the file whose removed keys no longer work, for the command that waits for that."""
        if self.keys_digest is not None:
            self.keys_digest = digest
            self._tell_applied()

    async def poll_decisions(self) -> None:
        before = self.decisions.blocked
        await self.decisions.refresh(always_open=self.keys_digest is not None)
        if self.decisions.blocked is not before:
            self._tell_applied()

    async def _identify_callers(self, have_blocks_changed: bool) -> bool:
        """Revoking a caller passes their name on, so a change of blocks can change ids. False if they are unknown."""
        if self.keys_digest is None or not (have_blocks_changed or self._roster.is_due):
            return True
        async with self._roster.changing:
            if departed := await self._assign_ids(self.in_force.directory):
                self._recheck_callers(departed)
        return self._roster.is_current

    async def _assign_ids(self, directory: Directory) -> set[str]:
        """Returns the names that have lost their holder, or have a new one."""
        if self.keys_digest is None:
            return set()
        before = self._roster.holders
        directory.assign(now := await self._roster.follow(directory.config.callers, directory.suspended))
        self._roster.set_former_folders_aside()
        earlier_ids = {name: name for name in now} | {name: holder.id for name, holder in before.items()}
        return {name for name, was in earlier_ids.items() if name not in now or now[name].id != was}

    def _recheck_callers(self, departed: set[str]) -> None:
        """Ends what a credential that no longer holds has open, and applies a changed persona to the rest."""
        current = self.in_force.directory.current
        gone = {record.fields.call for record in self._running if current(record.host.caller) is None}
        self._forwarder.parking.abandon(lambda fields: fields.caller in departed)
        if gone:
            self.interrupt(
                lambda fields: fields.call in gone, "The credential of this call no longer holds.", "revoked"
            )
        for callback in self.on_callers_changed:
            callback()
        for listener in self.audience.listeners():
            caller = listener.host.caller
            listener.host.caller = current(caller) or replace(caller, persona="")
        self.pool.lost_state.forget(lambda writer: writer.caller in departed)
        self.pool.end_callers(departed)

    def _tell_applied(self) -> None:
        for callback in self.on_applied:
            callback()

    def end_listens_expired_by(self, now: float) -> None:
        """A call is let finish: it began in time, and cutting a write short helps nobody."""
        expired = {
            record.fields.call
            for record in self._running
            if record.host.caller.expires <= now and record.fields.method == "subscriptions/listen"
        }
        if expired:
            self.interrupt(lambda fields: fields.call in expired, "The credential of this stream has expired.")

    def begin_stopping(self) -> None:
        self.is_stopping = True
        self.subscriptions.end_listens()
        self.decisions.stop_waiting()
        asyncio.get_running_loop().call_later(self.limits.drain, self.interrupt, lambda _: True, "The gateway stopped.")

    def open_session(self, host: Host, notify: Callable[[str, Object], None]) -> None:
        self.subscriptions.sessions[host.session or ""] = listener = Listener(host, notify)
        self.audience.join(listener)

    def end_session(self, host: Host) -> None:
        self.audience.leave(self.subscriptions.sessions.pop(host.session or ""))
        self.pool.end_session(host.session or "")

    def roots_changed(self, host: Host) -> None:
        for slot in self.pool.open_to(host):
            if slot.connection and slot.key.session and slot.upstream.settings.roots == "host":
                slot.connection.link.notify_later("notifications/roots/list_changed")

    def maintain(self) -> None:
        self.pool.maintain()
        self.throttles.maintain()
        self.in_flight = +self.in_flight

    async def close(self) -> None:
        self._forwarder.parking.abandon(lambda _: True)
        await self._lists.stop()
        await asyncio.gather(self.pool.close(), self.in_force.hooks.close(), self.events.webhooks.close())
        self.decisions.close()

    async def _load_blocks(self) -> None:
        """A gateway that takes keys has tried before it listens. A caller's id is not known until that succeeds."""
        if self.keys_digest is None and not self.decisions.failure:
            await self.decisions.refresh()
        if not self.decisions.is_loaded:
            raise Refusal("unavailable", BLOCKS_UNKNOWN)

    def _record_loss(self, writer: Writer, cause: str) -> None:
        self.recorder.journal.event("upstream_state_lost", caller=writer.caller, server=writer.server, cause=cause)

    def _blocks_changed(self, added: Blocked) -> None:
        self._task_ids.cancel_blocked(added)
        # Exposed names first, as those are the ones that callers know.
        for kind, name in sorted(added, key=lambda block: "/" in block[1]):
            self.interrupt(partial(_concerns, kind, name), blocked_text(kind, name), "blocked")
        self.pool.block(self.decisions.blocked)

    def _end_in_failure(self, context: Context, error: Exception) -> Object:
        fields = context.record.fields
        if isinstance(error, JournalUnavailable):
            has_begun = context.state and context.state.parked
            error = Refusal("audit_unavailable", _LEFT_OFF if has_begun else _UNRECORDED)
        elif isinstance(error, RecursionError) and context.record.ending.reply_bytes:
            error = Refusal("upstream_error", TOO_DEEP)
        elif not isinstance(error, RpcError):
            error = _internal_error(context.record, error)
        try:
            context.clean(error.body)
        except Exception as failure:
            # What cannot be cleaned is not shown.
            error = _internal_error(context.record, failure)
        if isinstance(error, Refusal):
            # A validation error can quote an argument's value.
            if not context.record.has_intent and error.outcome != "invalid_arguments":
                context.record.ending.reason = str(value_of(error.body["message"]))[:300]
            self._finish(context, error.outcome)
        else:
            self._finish(context, "denied" if fields.decision == "deny" else "error", error.code)
        return _answer(fields.method, error)

    def _finish(
        self, context: Context, outcome: str, error_code: int | None = None, result: Object | None = None
    ) -> bool:
        """False if something ran and its outcome could not be recorded."""
        is_recorded = _record_outcome(context.record, outcome, error_code)
        if context.hooked and outcome != "input_required":
            self.in_force.hooks.after(context.hooked, outcome, result)
        return is_recorded


def _record_outcome(record: CallRecord, outcome: str, error_code: int | None = None) -> bool:
    try:
        if not record.is_finished:
            record.finish(outcome, error_code)
    except JournalUnavailable:
        return not record.has_intent
    return True


def _internal_error(record: CallRecord, error: Exception) -> Refusal:
    log.error("Call %s failed in the gateway", record.fields.call, exc_info=error)
    aftermath = f" {OUTCOME_UNKNOWN}" if record.has_intent and record.fields.tool_class not in (None, "read") else ""
    return Refusal("internal_error", f"The gateway failed. Its log names the call as {record.fields.call}.{aftermath}")


def _concerns(kind: str, name: str, fields: CallFields) -> bool:
    if fields.method == "subscriptions/listen":
        return False
    if kind == "tool":
        return fields.method == "tools/call" and name in (fields.name, f"{fields.server}/{fields.upstream_name}")
    return name == (fields.caller if kind == "caller" else fields.server)


def _outcome_of(result: Object) -> str:
    if "isError" in result and value_of(result["isError"]) is True:
        return "tool_error"
    return "input_required" if "requestState" in result and result.get("resultType") == "input_required" else "ok"


def _answer(method: str, error: RpcError) -> Object:
    if isinstance(error, Refusal) and method == "tools/call":
        return tool_error(value_of(error.body["message"]))
    raise error
