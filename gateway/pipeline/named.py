"""Requests for what the catalogue names: tools, prompts and templates."""

from collections.abc import Awaitable

from gateway.catalog.entries import Entry
from gateway.pipeline.context import Context
from gateway.pipeline.forwarding import Forwarder
from gateway.pipeline.refusal import Refusal
from gateway.policy.decision import NOT_FOUND, Decision
from gateway.protocol.errors import INVALID_PARAMS, RpcError
from gateway.protocol.offer import LISTING, Kind
from gateway.protocol.rawjson import Object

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


def call_tool(forwarder: Forwarder, context: Context) -> Awaitable[Object]:
    arguments = context.optional("arguments", dict) or {}
    entry, decision = resolve(context, "tools", context.required("name", str), arguments)
    received = context.request.mirrored
    if received is not None:
        entry.mirrored.check(arguments, received)
    if decision.reason:
        raise Refusal("invalid_arguments", decision.reason)
    headers = entry.mirrored.outbound(arguments, received)
    return forwarder.converse(context, entry.server, context.outbound(name=entry.name), entry, headers)


async def get_prompt(forwarder: Forwarder, context: Context) -> Object:
    arguments = context.optional("arguments", dict) or {}
    entry, _ = resolve(context, "prompts", context.required("name", str), arguments)
    params = context.outbound(name=entry.name)
    return await forwarder.converse(context, entry.server, params, entry, context.request.mirrored)


def resolve(context: Context, kind: Kind, name: str, arguments: Object | None) -> tuple[Entry, Decision]:
    """What a caller may not use is answered exactly as what does not exist. The record has the real reason."""
    record, policy = context.record, context.policy
    entry = policy.find(context.host.only_server, kind, name)
    audited: tuple[str, ...] = ()
    if entry is None:
        decision = NOT_FOUND
        record.about(name)
    else:
        decision = policy.decide(context.host.caller.persona, entry, arguments if kind == "tools" else None)
        audited = policy.config.servers[entry.server].audit_args
        record.about(name, entry.server, entry.name)
        record.fields.tool_class = entry.tool_class
        record.tool = entry.exposed if kind != "templates" else ""
    record.decided(decision)
    if arguments is not None:
        record.with_arguments(arguments, audited)
    if entry is None or (decision.effect == "deny" and not decision.reason):
        raise RpcError(INVALID_PARAMS, f"Unknown {kind[:-1]}: {name[:200]}")
    return entry, decision
