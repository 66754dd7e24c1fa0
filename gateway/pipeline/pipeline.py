"""Where a request enters, and where every way out ends in its outcome record."""

import asyncio
import logging
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from gateway.audit.journal import JournalUnavailable
from gateway.pipeline import named, tasks
from gateway.pipeline.audience import Audience, Listener
from gateway.pipeline.context import Context
from gateway.pipeline.forwarding import Forwarder
from gateway.pipeline.in_force import PolicyInForce
from gateway.pipeline.known_uris import KnownUris
from gateway.pipeline.record import CallFields, CallRecord, Recorder
from gateway.pipeline.refusal import OUTCOME_UNKNOWN, Refusal
from gateway.pipeline.resource_lists import ResourceLists
from gateway.pipeline.resources import Resources
from gateway.pipeline.seals import Seals
from gateway.pipeline.subscriptions import Subscriptions
from gateway.pipeline.watch import Watch
from gateway.ports import Channel, Host
from gateway.protocol.errors import RpcError, method_not_found, tool_error
from gateway.protocol.from_host import Request
from gateway.protocol.offer import LISTING
from gateway.protocol.rawjson import Object, value_of
from gateway.upstreams.pool import Pool
from gateway.upstreams.server import Upstream

log = logging.getLogger(__name__)

Handler = Callable[[Context], Awaitable[Object]]


class Pipeline:
    def __init__(
        self, in_force: PolicyInForce, upstreams: dict[str, Upstream], recorder: Recorder, seals: Seals
    ) -> None:
        self.in_force = in_force
        self.recorder = recorder
        self.limits = limits = in_force.setup.config.limits
        self.is_stopping = False
        self.in_flight: Counter[str] = Counter()
        self._running: dict[CallRecord, asyncio.Task[Any] | None] = {}
        self._interrupted: dict[CallRecord, Refusal] = {}
        journal, known = recorder.journal, KnownUris()
        self._audience = audience = Audience(in_force, seals)
        self.watch = Watch(in_force, audience, journal)
        self.pool = pool = Pool(upstreams, limits, self.watch)
        self.watch.slots = pool.slots
        self._forwarder = forwarder = Forwarder(pool, journal, seals, known)
        self._lists = ResourceLists(
            pool,
            known,
            limits.listing,
            lambda host, server: audience.list_changed("resources", server, host.caller.name),
        )
        resources, following = Resources(forwarder, self._lists, known), tasks.Tasks(pool, forwarder, seals)
        self.subscriptions = subscriptions = Subscriptions(pool, audience, resources, following, journal)
        self._handlers: dict[str, Handler] = {
            **{method: partial(named.list_locked, kind) for kind, (method, _) in LISTING.items()},
            "tools/call": partial(named.call_tool, forwarder),
            "prompts/get": partial(named.get_prompt, forwarder),
            "resources/list": resources.list_all,
            "resources/read": resources.read,
            "completion/complete": resources.complete,
            "resources/subscribe": subscriptions.subscribe,
            "resources/unsubscribe": subscriptions.unsubscribe,
            "subscriptions/listen": subscriptions.listen,
            **{method: following.serve for methods in tasks.METHODS.values() for method in methods},
        }

    async def serve(self, host: Host, request: Request, channel: Channel) -> Object:
        """The result, or an `RpcError`."""
        handler = self._handlers.get(request.method)
        if handler is None:
            raise method_not_found(request.method)
        record, caller = CallRecord(self.recorder, host, request), host.caller.name
        self.in_flight[caller] += 1
        task = self._running[record] = asyncio.current_task()
        try:
            if self.in_flight[caller] > self.limits.requests_per_caller:
                limit = self.limits.requests_per_caller
                raise Refusal("overloaded", f"This caller has {limit} requests in flight. Wait for some to finish.")
            result = await handler(
                Context(host, request, channel, record, self.in_force.policy, self.in_force.view(host))
            )
        except asyncio.CancelledError:
            if record in self._interrupted and task and task.uncancel() == 0:
                return self._end_in_failure(record, self._interrupted[record])
            self._finish(record, "cancelled")
            raise
        except Exception as error:
            return self._end_in_failure(record, error)
        finally:
            self.in_flight[caller] -= 1
            del self._running[record]
            self._interrupted.pop(record, None)
        if not self._finish(record, _outcome_of(result)):
            problem = "The call ran, but its result is withheld because the audit journal cannot be written."
            return _answer(request.method, Refusal("audit_unavailable", f"{problem} Do not repeat it."))
        return result

    def interrupt(self, is_affected: Callable[[CallFields], bool], why: str, outcome: str | None = None) -> None:
        """Ends calls in flight, and tells their callers why."""
        for record, task in self._running.items():
            if task and record not in self._interrupted and is_affected(record.fields):
                is_unknown = record.has_intent and record.fields.tool_class not in (None, "read")
                aftermath = f" {OUTCOME_UNKNOWN}" if is_unknown else ""
                self._interrupted[record] = Refusal(
                    outcome or ("unknown" if is_unknown else "cancelled"), why + aftermath
                )
                task.cancel()

    def begin_stopping(self) -> None:
        self.is_stopping = True
        self.subscriptions.end_listens()
        asyncio.get_running_loop().call_later(self.limits.drain, self.interrupt, lambda _: True, "The gateway stopped.")

    def open_session(self, host: Host, notify: Callable[[str, Object], None]) -> None:
        self.subscriptions.sessions[host.session or ""] = listener = Listener(host, notify)
        self._audience.join(listener)

    def end_session(self, host: Host) -> None:
        self._audience.leave(self.subscriptions.sessions.pop(host.session or ""))
        self.pool.end_session(host.session or "")

    def roots_changed(self, host: Host) -> None:
        for slot in self.pool.open_to(host):
            if slot.connection and slot.key.session and slot.upstream.settings.roots == "host":
                slot.connection.link.notify_later("notifications/roots/list_changed")

    async def close(self) -> None:
        self._forwarder.parking.abandon_all()
        await self._lists.stop()
        await self.pool.close()

    def _end_in_failure(self, record: CallRecord, error: Exception) -> Object:
        if isinstance(error, JournalUnavailable):
            error = Refusal(
                "audit_unavailable", "The audit journal cannot be written, so the call did not run. Try again later."
            )
        elif not isinstance(error, RpcError):
            log.error("Call %s failed in the gateway", record.fields.call, exc_info=error)
            error = Refusal("internal_error", f"The gateway failed. Its log names the call as {record.fields.call}.")
        if isinstance(error, Refusal):
            self._finish(record, error.outcome)
        else:
            self._finish(record, "denied" if record.fields.decision == "deny" else "error", error.code)
        return _answer(record.fields.method, error)

    def _finish(self, record: CallRecord, outcome: str, error_code: int | None = None) -> bool:
        """False if something ran and its outcome could not be recorded."""
        try:
            if not record.is_finished:
                record.finish(outcome, error_code)
        except JournalUnavailable:
            return not record.has_intent
        return True


def _outcome_of(result: Object) -> str:
    if "isError" in result and value_of(result["isError"]) is True:
        return "tool_error"
    return "input_required" if "requestState" in result and result.get("resultType") == "input_required" else "ok"


def _answer(method: str, error: RpcError) -> Object:
    if isinstance(error, Refusal) and method == "tools/call":
        return tool_error(str(error))
    raise error
