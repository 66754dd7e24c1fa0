"""Tools that become tasks for a client with the tasks extension. In a session they run within the call."""

import asyncio

from mcp.shared.exceptions import MCPError
from mcp_types import INTERNAL_ERROR

from ..call import field, filled
from ..tasks import as_task, require_tasks
from .registry import STRING, reply, takes, tool


@tool(takes(seconds={"type": "number", "minimum": 0}, label=STRING))
async def slow_compute(call, seconds=0, label="job"):
    """Takes as long as it is told to."""

    async def work(asker):
        await asyncio.sleep(seconds)
        return reply(f"Finished {label} after {seconds} s.")

    return await as_task(call, work)


@tool()
async def failing_job(call):
    """Ends in a tool error. A stateless client must take it as a task."""

    async def work(asker):
        return reply("The job failed, as it always does.", is_error=True)

    require_tasks(call)
    return await as_task(call, work)


@tool()
async def protocol_error_job(call):
    """Ends in a protocol error."""

    async def work(asker):
        raise MCPError(INTERNAL_ERROR, "The job crashed, as it always does")

    return await as_task(call, work)


@tool(takes(filename=STRING))
async def confirm_delete(call, filename="the file"):
    """Waits for a confirmation. It deletes nothing."""

    async def work(asker):
        [answer] = await asker.ask(confirm=field(f"Delete {filename}?", "confirm", "boolean"))
        return reply(f"Delete {filename}: {filled(answer, 'confirm')}")

    return await as_task(call, work)


@tool()
async def multi_input(call):
    """Waits for two answers at once."""

    async def work(asker):
        name, confirm = await asker.ask(
            name=field("What is your name?", "name"), confirm=field("Go on?", "confirm", "boolean")
        )
        return reply(f"{filled(name, 'name')}: {filled(confirm, 'confirm')}")

    return await as_task(call, work)


@tool()
async def test_tool_with_task(call):
    """Asks for a name first, and only then becomes a task."""
    require_tasks(call)
    [answer] = await call.ask(user_name=field("What is your name?", "name"))

    async def work(asker):
        return reply(f"Hello, {filled(answer, 'name')}!")

    return await as_task(call, work)
