"""Lists and calls tools."""

import jsonschema_rs
import mcp_types as types
from mcp.shared.exceptions import MCPError

from ..call import Call

STRING = {"type": "string"}

TOOLS = {}


def takes(*required, **properties):
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    return schema | ({"required": list(required)} if required else {})


def tool(schema=None, description=None):
    """Offer `handler(call, **arguments)` under its own name, described by its docstring."""

    def register(handler):
        definition = types.Tool(
            name=handler.__name__, description=description or handler.__doc__, input_schema=schema or takes()
        )
        TOOLS[definition.name] = definition, handler
        return handler

    return register


def reply(*blocks, is_error=False):
    content = [types.TextContent(text=block) if isinstance(block, str) else block for block in blocks]
    return types.CallToolResult(content=content, is_error=is_error)


def input_schema(name):
    return TOOLS[name][0].input_schema if name in TOOLS else None


async def list_tools(ctx, params):
    # The suite calls whichever tool comes first, with no arguments.
    names = sorted(TOOLS, key=lambda name: (name != "test_simple_text", name))
    return types.ListToolsResult(tools=[TOOLS[name][0] for name in names])


async def call_tool(ctx, params):
    if params.name not in TOOLS:
        raise MCPError(types.INVALID_PARAMS, f"Unknown tool: {params.name}")
    definition, handler = TOOLS[params.name]
    arguments = params.arguments or {}
    try:
        jsonschema_rs.validate(definition.input_schema, arguments)
    except jsonschema_rs.ValidationError as error:
        return reply(f"Invalid arguments: {error.message}", is_error=True)
    return await Call(ctx, params).run(handler, arguments)
