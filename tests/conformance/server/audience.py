"""Who hears about what: listen streams in the stateless era, and each session's settings in the other."""

from dataclasses import dataclass, field
from typing import get_args

from mcp.server.session import ServerSession
from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    ListenHandler,
    PromptsListChanged,
    ResourcesListChanged,
    ResourceUpdated,
    ToolsListChanged,
)
from mcp_types import EmptyResult, LoggingLevel

from .eras import is_stateless

LEVELS = get_args(LoggingLevel)


@dataclass
class Member:
    session: ServerSession
    level: str = "debug"
    uris: set[str] = field(default_factory=set)


_bus = InMemorySubscriptionBus()
# Ended sessions stay here: the SDK does not report them, and drops what is sent to them.
_members = {}

listen = ListenHandler(_bus)


def _member(ctx):
    return _members.setdefault(ctx.request.headers["mcp-session-id"], Member(ctx.session))


async def join(ctx, params):
    _member(ctx)


async def set_level(ctx, params):
    _member(ctx).level = params.level
    return EmptyResult()


async def subscribe(ctx, params):
    _member(ctx).uris.add(params.uri)
    return EmptyResult()


async def unsubscribe(ctx, params):
    _member(ctx).uris.discard(params.uri)
    return EmptyResult()


async def log(ctx, level, data):
    # The SDK itself filters by a stateless request's level, but not by a session's.
    if is_stateless(ctx) or LEVELS.index(level) >= LEVELS.index(_member(ctx).level):
        await ctx.session.send_log_message(level, data, related_request_id=ctx.request_id)


async def announce(event):
    await _bus.publish(event)
    for member in list(_members.values()):
        match event:
            case ToolsListChanged():
                await member.session.send_tool_list_changed()
            case PromptsListChanged():
                await member.session.send_prompt_list_changed()
            case ResourcesListChanged():
                await member.session.send_resource_list_changed()
            case ResourceUpdated(uri) if uri in member.uris:
                await member.session.send_resource_updated(uri)
