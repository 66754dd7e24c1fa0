"""The gateway's own tools, which a persona with `catalog: search` sees in place of the rest.

There is one call tool for each class, as hosts decide from a tool's annotations whether to ask their user.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Final

from gateway.config.section import ToolClass
from gateway.protocol.offer import Definition

SEARCH: Final = "search_tools"
CALL_TOOLS: Final[dict[ToolClass, str]] = {name: f"call_{name}_tool" for name in ("read", "write", "destructive")}
CLASS_OF: Final = {tool: name for name, tool in CALL_TOOLS.items()}
OWN_NAMES: Final = frozenset({SEARCH, *CLASS_OF})
DEFAULT_RESULTS: Final = 5
MAX_RESULTS: Final = 20

_DOES = {"read": "only reads", "write": "adds or changes things", "destructive": "may overwrite or delete things"}
_SERVERS_NAMED = 30


def own_tools(servers: Counter[str], classes: Iterable[ToolClass]) -> list[Definition]:
    named = ", ".join(f"{server} ({count})" for server, count in servers.most_common(_SERVERS_NAMED))
    query = {"type": "string", "description": "What you want to do, in a few plain words, or a tool's name"}
    limit = {"type": "integer", "minimum": 1, "maximum": MAX_RESULTS, "default": DEFAULT_RESULTS}
    search = {
        "name": SEARCH,
        "description": "Find tools and how to call them. Search before you decide that a task cannot be done. "
        f"Tools by server: {named}.",
        "inputSchema": {"type": "object", "properties": {"query": query, "limit": limit}, "required": ["query"]},
        "annotations": {"readOnlyHint": True, "openWorldHint": False},
    }
    return [search, *map(_call_tool, classes)]


def _call_tool(tool_class: ToolClass) -> Definition:
    arguments = {"type": "object", "additionalProperties": True, "description": "As its inputSchema says"}
    return {
        "name": CALL_TOOLS[tool_class],
        "description": f"Call a tool found by {SEARCH} that {_DOES[tool_class]}.",
        "inputSchema": {
            "type": "object",
            "properties": {"name": {"type": "string"}, "arguments": arguments},
            "required": ["name"],
        },
        "annotations": {"readOnlyHint": tool_class == "read", "destructiveHint": tool_class == "destructive"},
    }
