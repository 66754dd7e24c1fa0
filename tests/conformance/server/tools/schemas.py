"""Tools whose input schema is what is tested. They echo their arguments."""

import json

from .registry import STRING, reply, takes, tool

CONTACT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"street": STRING, "city": STRING}}},
    **takes(
        name=STRING,
        address={"$ref": "#/$defs/address"},
        contactMethod={**STRING, "enum": ["phone", "email"]},
        phone=STRING,
        email=STRING,
    ),
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
}

MIRRORED = takes(
    "region",
    region={**STRING, "x-mcp-header": "Region"},
    priority={"type": "integer", "x-mcp-header": "Priority"},
    verbose={"type": "boolean", "x-mcp-header": "Verbose"},
)


@tool(CONTACT)
async def json_schema_2020_12_tool(call, **arguments):
    """Tool with JSON Schema 2020-12 features"""
    return reply(json.dumps(arguments))


@tool(MIRRORED)
async def test_custom_headers(call, **arguments):
    """Takes arguments that stateless HTTP requests mirror in Mcp-Param headers."""
    return reply(json.dumps(arguments))
