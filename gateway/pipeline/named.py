"""Requests for what the catalogue names: tools, prompts and templates."""

from collections.abc import Awaitable

from gateway.catalog.entries import Entry
from gateway.pipeline import searching
from gateway.pipeline.context import Context
from gateway.pipeline.guards import Guards
from gateway.pipeline.refusal import Refusal
from gateway.policy.converting import Arguments
from gateway.policy.decision import NOT_FOUND, Decision
from gateway.policy.search_tools import SEARCH
from gateway.protocol.errors import INVALID_PARAMS, RpcError
from gateway.protocol.offer import LISTING, Kind
from gateway.protocol.rawjson import Object, members

# Hosts may keep a list this long. Those that listen are told of a change at once.
_LIST_TTL_MS = 60_000


async def list_locked(kind: Kind, context: Context) -> Object:
    refuse_cursor(context)
    servers = context.policy.config.servers
    is_live = any(servers[server].on_drift == "accept" for server in context.view.servers)
    return {
        LISTING[kind][1]: context.view.listing(kind, context.host.revision),
        "ttlMs": 0 if is_live else _LIST_TTL_MS,
    }


def refuse_cursor(context: Context) -> None:
    if context.optional("cursor", str):
        raise RpcError(INVALID_PARAMS, "Invalid cursor: the gateway's lists have one page. Ask without a cursor.")


def call_tool(guards: Guards, context: Context) -> Awaitable[Object]:
    name, arguments = context.required("name", str), context.optional("arguments", dict) or {}
    if name not in context.view.own_tools:
        entry, decision = resolve(context, "tools", name, arguments)
    elif name == SEARCH:
        guards.refuse_if_blocked(context)
        return searching.search(context, _own_arguments(context, name, arguments))
    else:
        wrapper, (name, arguments) = name, searching.unwrap(context, name, _own_arguments(context, name, arguments))
        try:
            entry, decision = resolve(context, "tools", name, arguments)
        except RpcError as unknown:
            raise Refusal("denied", f"{unknown}. Find its name with {SEARCH}.") from None
        searching.require_class(context, wrapper, decision)
    received = context.request.mirrored
    if received is not None:
        entry.mirrored.check(arguments, received)
    # The host's headers mirror what it sent. From here on, only what was judged counts.
    arguments = context.request.params.get("arguments") or {}
    if entry.fixed:
        request, arguments = context.request, arguments | entry.fixed
        request.params["arguments"], request.raw["arguments"] = (
            arguments,
            members(request.raw.get("arguments")) | entry.fixed,
        )
    context.headers = entry.mirrored.outbound(arguments, received)
    return guards.pass_on(context, entry.server, context.outbound(name=entry.name), entry, decision)


def get_prompt(guards: Guards, context: Context) -> Awaitable[Object]:
    arguments = context.optional("arguments", dict) or {}
    entry, _ = resolve(context, "prompts", context.required("name", str), arguments)
    context.headers = context.request.mirrored
    return guards.pass_on(context, entry.server, context.outbound(name=entry.name), entry)


def resolve(context: Context, kind: Kind, name: str, arguments: Object | None) -> tuple[Entry, Decision]:
    """What a caller may not use is answered exactly as what does not exist. The record has the real reason."""
    record, policy, caller = context.record, context.policy, context.host.caller
    context.entry = entry = policy.find(context.host.only_server, kind, name)
    audited: tuple[str, ...] = ()
    if entry is None:
        decision = NOT_FOUND
        record.about(name)
    else:
        if kind == "tools" and arguments is not None:
            decision, judged = policy.decide_as_sent(caller, entry, arguments, context.request.raw.get("arguments"))
            if judged:
                arguments = _put_in_request(context, judged)
            record.ending.reason = decision.advice
        else:
            decision = policy.decide(caller.persona, entry)
        audited = policy.catalog.audit_args[entry.server]
        record.about(entry.exposed, entry.server, entry.name)
        record.fields.tool_class = entry.tool_class
        record.tool = entry.exposed if kind != "templates" else ""
    record.decided(decision)
    if arguments is not None:
        if entry and entry.fixed:
            record.fields.fixed_args = [name for name in entry.fixed if name not in arguments]
            arguments = arguments | entry.fixed
        record.with_arguments(arguments, audited)
    if entry is None or (decision.effect == "deny" and not decision.reason):
        raise RpcError(INVALID_PARAMS, f"Unknown {kind[:-1]}: {name[:200]}")
    return entry, decision


def _own_arguments(context: Context, name: str, arguments: Object) -> Object:
    sent = Arguments(arguments, context.request.raw.get("arguments"))
    judged = context.policy.converted_for_own(context.view.own_tools[name], sent)
    return arguments if judged is sent else _put_in_request(context, judged)


def _put_in_request(context: Context, arguments: Arguments) -> Object:
    context.request.params["arguments"], context.request.raw["arguments"] = arguments
    return arguments.values
