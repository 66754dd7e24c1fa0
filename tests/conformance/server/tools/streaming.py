"""Tools that use the response stream before they answer."""

import asyncio

from ..audience import LEVELS, log
from ..call import field, filled
from .registry import reply, tool

# The suite asks for this gap, so that notifications reach the client one by one while the call runs.
GAP = 0.05


@tool()
async def test_tool_with_logging(call):
    """Logs three messages at info."""
    for message in ("Tool execution started", "Tool processing data", "Tool execution completed"):
        await log(call.ctx, "info", message)
        await asyncio.sleep(GAP)
    return reply("Logged three messages.")


@tool()
async def test_logging_tool(call):
    """Logs once at every level."""
    for level in LEVELS:
        await log(call.ctx, level, f"A message at {level}")
    return reply("Logged at every level.")


@tool()
async def test_tool_with_progress(call):
    """Reports progress of 0, 50 and 100."""
    for progress in (0, 50, 100):
        await call.ctx.session.report_progress(progress, 100)
        await asyncio.sleep(GAP)
    return reply("Reported progress three times.")


@tool()
async def test_streaming_elicitation(call):
    """Reports progress before and after a question. Each stateless round counts from the start again."""
    question = field("Go on?", "ok", "boolean")
    # Once the stream is open, a missing capability can no longer be an HTTP 400.
    call.require(question)
    await call.ctx.session.report_progress(1, 2)
    [answer] = await call.ask(confirm=question)
    await call.ctx.session.report_progress(2, 2)
    return reply(f"Go on: {filled(answer, 'ok')}")


@tool()
async def test_reconnection(call):
    """Closes its stream before it answers, if the client can resume."""
    if call.ctx.close_sse_stream is None:
        return reply("Answered on the first stream, which cannot be resumed.")
    await call.ctx.close_sse_stream()
    return reply("Answered after the stream was closed.")
