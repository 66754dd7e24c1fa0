"""What stands between an allowed request and its server, in order: blocks, limits, hooks and approval."""

from collections.abc import Awaitable
from dataclasses import replace
from typing import TypeVar

from gateway.catalog.entries import Entry
from gateway.hooks import ToolCall
from gateway.pipeline.approving import Approving
from gateway.pipeline.context import Context
from gateway.pipeline.decisions_watch import DecisionsWatch
from gateway.pipeline.forwarding import Forwarder
from gateway.pipeline.in_force import PolicyInForce
from gateway.pipeline.refusal import Refusal
from gateway.pipeline.rounds import Rounds
from gateway.pipeline.throttles import Throttles, limits_on
from gateway.policy.decision import NOT_FOUND, Decision
from gateway.protocol.rawjson import Object, decode, encode

T = TypeVar("T")

_MASKED = Decision(
    "deny",
    ("redaction_marker",),
    "The arguments hold a marker that the gateway put in place of masked text, so this would save the marker over the "
    "real thing. Nothing was run. Do not send this again with the marker removed, altered or filled in: that would "
    "lose the real text too. Make an edit that touches only other text, or ask the user to make the change.",
)


class Guards:
    def __init__(
        self, in_force: PolicyInForce, forwarder: Forwarder, rounds: Rounds, watch: DecisionsWatch, approving: Approving
    ) -> None:
        self.throttles = Throttles()
        self._in_force = in_force
        self._forwarder = forwarder
        self._rounds = rounds
        self._watch = watch
        self._approving = approving

    def pass_on(
        self, context: Context, server: str, params: Object, entry: Entry | None, decision: Decision | None = None
    ) -> Awaitable[Object]:
        """`decision` is given for a tool call."""
        if "requestState" in params or "inputResponses" in params:
            self._rounds.resume(context, params)
        if self._watch.blocked:
            self.refuse_if_blocked(context, server, entry)
        if decision:
            self._enforce(context, decision, context.request.params.get("arguments"))
        if self._in_force.has_limits_or_hooks or (decision and decision.effect == "approve"):
            return self._pass_slowly(context, server, params, entry, decision)
        return self._forwarder.converse(context, server, params, entry)

    def is_blocked(self, server: str) -> bool:
        return ("server", server) in self._watch.blocked

    def refuse_if_blocked(self, context: Context, server: str | None = None, entry: Entry | None = None) -> None:
        targets = [("caller", context.host.caller.name), ("server", server)]
        if entry and entry.kind == "tools":
            targets += [("tool", entry.exposed), ("tool", entry.lasting_name)]
        for kind, name in targets:
            if (kind, name) in self._watch.blocked:
                text = blocked_text(kind, entry.exposed if entry and kind == "tool" else str(name))
                raise _refused(context, Decision("deny", ("block", kind), text), "blocked")

    async def _pass_slowly(
        self, context: Context, server: str, params: Object, entry: Entry | None, decision: Decision | None
    ) -> Object:
        limits = list(limits_on(context.policy.config, context.host.caller.name, context.record.persona, server, entry))
        if denial := await self.throttles.enter(limits, is_charged=context.is_charged):
            raise _refused(context, denial, "rate_limited")
        held = list(limits)

        async def aside(waiting: Awaitable[T]) -> T:
            """A call that waits for a person takes nobody's place, and must still be allowed afterwards."""
            self.throttles.leave(held)
            held.clear()
            if answer := await waiting:
                self._decide_again(context, params)
                if denial := await self.throttles.enter(limits, is_charged=False):
                    raise _refused(context, denial, "rate_limited")
                held.extend(limits)
            return answer

        try:
            if entry and decision and self._in_force.hooks.hooks:
                decision = await self._run_hooks(context, entry, params, decision)
            if entry and decision and decision.effect == "approve":
                question = await self._approving.obtain(context, entry, params.get("arguments"), decision.reason, aside)
                if question:
                    return self._rounds.input_required(context, question)
            return await self._forwarder.converse(context, server, params, entry)
        except Refusal as refusal:
            # It is charged when it is repeated.
            if refusal.outcome == "awaiting_approval" and context.is_charged:
                self.throttles.refund(limits)
            raise
        finally:
            self.throttles.leave(held)

    def _decide_again(self, context: Context, params: Object) -> None:
        policy, caller, was = (
            self._in_force.policy,
            self._in_force.directory.current(context.host.caller),
            context.entry,
        )
        if policy is context.policy or was is None:
            return
        entry, arguments = policy.tool_of(was.server, was.name), decode(encode(params.get("arguments"))) or {}
        decision = policy.decide_call(caller, entry, arguments) if caller and entry else NOT_FOUND
        if decision.effect == "deny":
            raise _refused(
                context, replace(decision, reason="The policy changed while this call waited, and refuses it now.")
            )

    async def _run_hooks(self, context: Context, entry: Entry, params: Object, decision: Decision) -> Decision:
        fields, given = context.record.fields, encode(context.request.params.get("arguments") or {})
        call = ToolCall(
            fields.call,
            fields.caller,
            fields.persona,
            entry.exposed,
            entry.server,
            fields.tool_class or "",
            decode(given),
        )
        context.hooked = call
        if denial := await self._in_force.hooks.before(call):
            raise _refused(context, denial)
        if (changed := encode(call.arguments)) != given:
            params["arguments"] = arguments = decode(changed)
            context.record.changed_arguments(arguments, context.policy.catalog.audit_args[entry.server])
            decision = context.policy.decide_call(context.host.caller, entry, arguments)
            context.record.decided(decision)
            self._enforce(context, decision, arguments)
            context.headers = entry.mirrored.outbound(arguments, context.request.mirrored)
        return decision

    def _enforce(self, context: Context, decision: Decision, arguments: Object | None) -> None:
        if decision.effect == "deny":
            raise _refused(context, decision, "invalid_arguments" if decision.location == ("schema",) else "denied")
        if (
            context.record.fields.tool_class != "read"
            and arguments
            and self._in_force.sanitiser.holds_marker(arguments)
        ):
            raise _refused(context, _MASKED)


def blocked_text(kind: str, name: str) -> str:
    return f"The {kind} {name} is blocked. Ask the operator of this gateway."


def _refused(context: Context, denial: Decision, outcome: str = "denied") -> Refusal:
    context.record.decided(denial)
    return Refusal(outcome, denial.reason or "Refused.")
