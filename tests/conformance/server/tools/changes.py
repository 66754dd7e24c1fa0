"""Tools that change what the server offers, and announce it."""

from itertools import count

from mcp.server.subscriptions import PromptsListChanged, ResourcesListChanged, ResourceUpdated, ToolsListChanged

from .. import prompts, resources
from ..audience import announce
from .registry import reply, tool

# No change undoes an earlier one, so a client that compares lists sees a difference however late it looks.
_revisions = count(1)


@tool()
async def test_changing_tool(call):
    """A tool that test_trigger_tool_change redefines."""
    return reply("This tool's description changes.")


@tool()
async def test_trigger_tool_change(call):
    """Changes the tool list."""
    tool(description=f"Revision {next(_revisions)} of a changing tool.")(test_changing_tool)
    await announce(ToolsListChanged())
    return reply("Changed the tool list.")


@tool()
async def test_trigger_prompt_change(call):
    """Changes the prompt list."""
    prompts.prompt(prompts.test_changing_prompt, f"Revision {next(_revisions)} of a changing prompt.")
    await announce(PromptsListChanged())
    return reply("Changed the prompt list.")


@tool()
async def test_trigger_resource_change(call):
    """Adds to the resource list."""
    resources.publish(resources.put(f"test://added/{next(_revisions)}", "Added later."), "An added resource.")
    await announce(ResourcesListChanged())
    return reply("Changed the resource list.")


@tool()
async def test_trigger_resource_update(call):
    """Changes the text of test://watched-resource."""
    resources.put(resources.WATCHED, f"Revision {next(_revisions)}")
    await announce(ResourceUpdated(resources.WATCHED))
    return reply("Updated the watched resource.")
