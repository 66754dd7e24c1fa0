"""The gateway as a host's child process."""

import asyncio

from gateway.hosts.dispatch import Dispatcher
from gateway.hosts.duplex import Duplex
from gateway.hosts.standard_io import StandardOutput, input_lines
from gateway.pipeline.pipeline import Pipeline
from gateway.ports import Caller
from gateway.protocol.from_host import too_large


async def serve_stdio(pipeline: Pipeline, caller: Caller, only_server: str | None, stop: asyncio.Event) -> None:
    """Until stdin ends and every request has its answer, or until `stop`."""
    output, limits = StandardOutput(), pipeline.limits
    duplex = Duplex(Dispatcher(pipeline), output, caller, only_server)

    async def converse() -> None:
        async for line in input_lines(limits.request_size, output):
            if isinstance(line, bytes):
                duplex.received(line)
            else:
                duplex.refuse(too_large(limits.request_size, line))
        pipeline.subscriptions.end_listens()
        await duplex.finish()

    waits = [asyncio.create_task(converse()), asyncio.create_task(stop.wait())]
    await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    for task in waits:
        task.cancel()
    pipeline.begin_stopping()
    await duplex.finish()
    await duplex.close()
    await output.drain()
