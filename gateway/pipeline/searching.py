"""Calls of the gateway's own tools: a search, and the call tools that wrap an ordinary call."""

import asyncio

from msgspec.structs import replace

from gateway.catalog.classes import RANK
from gateway.pipeline.context import Context
from gateway.pipeline.refusal import Refusal
from gateway.policy import search_tools
from gateway.policy.decision import Decision
from gateway.policy.search_tools import CALL_TOOLS, CLASS_OF, SEARCH
from gateway.protocol.content import text_block
from gateway.protocol.eras import tool_for
from gateway.protocol.rawjson import Object, encode, members


async def search(context: Context, arguments: Object) -> Object:
    record, view = context.record, context.view
    record.about(SEARCH)
    record.tool, record.fields.tool_class = SEARCH, "read"
    record.with_arguments(arguments, ())
    query, limit = arguments.get("query"), arguments.get("limit") or search_tools.DEFAULT_RESULTS
    if not isinstance(query, str) or type(limit) is not int or not 0 < limit <= search_tools.MAX_RESULTS:
        raise _invalid(context, f"query must be text, and limit a whole number up to {search_tools.MAX_RESULTS}")
    record.decided(Decision("allow", ("personas", context.host.caller.persona, "catalog")))
    catalog = context.policy.catalog
    index = catalog.index or await asyncio.to_thread(catalog.build_index)
    found = [
        {
            **tool_for(context.host.revision, tool.listed(view.tag_of(tool.server), prefixed=True)),
            "call_with": CALL_TOOLS[tool.tool_class],
        }
        for tool in index.search(query, view.tools, limit)
    ]
    advice = {} if found else {"hint": "No tool matches. Try other words, or the name of a server."}
    # As text alone: some hosts show the model only that, and giving both would cost its tokens twice.
    return {"content": [text_block(encode({"tools": found, **advice}).decode())]}


def unwrap(context: Context, wrapper: str, arguments: Object) -> tuple[str, Object]:
    """Makes the request the call that it wraps, and gives that call's name and arguments."""
    name, inner, request = arguments.get("name"), arguments.get("arguments"), context.request
    if not isinstance(name, str) or not isinstance(inner, dict | None) or not arguments.keys() <= {"name", "arguments"}:
        context.record.about(wrapper)
        raise _invalid(context, "give the tool's `name` as text, and its own arguments as an object in `arguments`")
    raw = {**request.raw, "arguments": members(request.raw["arguments"])["arguments"] if inner else {}}
    raw.pop("task", None)
    params = {key: value for key, value in request.params.items() if key != "task"} | {
        "name": name,
        "arguments": inner or {},
    }
    context.request = replace(request, params=params, raw=raw, mirrored=None)
    context.record.fields.via = wrapper
    return name, inner or {}


def require_class(context: Context, wrapper: str, decision: Decision) -> None:
    """The host let this through on the wrapper's annotations, so the call may be no worse than they say."""
    assert context.entry
    tool_class = decision.tool_class or context.entry.tool_class
    if decision.effect != "deny" and RANK[tool_class] > RANK[CLASS_OF[wrapper]]:
        context.record.decided(Decision("deny", ("call_tool_class",)))
        raise Refusal("denied", f"This call is of the class {tool_class}. Make it with {CALL_TOOLS[tool_class]}.")


def _invalid(context: Context, problem: str) -> Refusal:
    context.record.decided(Decision("deny", ("schema",)))
    return Refusal("invalid_arguments", f"Invalid arguments: {problem}. Nothing was run.")
