"""Seeing a server's task through to its result, for a host that cannot follow the task itself."""

import asyncio
from collections.abc import Awaitable, Callable

from gateway.pipeline.refusal import Refusal
from gateway.pipeline.relay import Relay
from gateway.protocol.errors import RpcError
from gateway.protocol.rawjson import Object, dig, members
from gateway.protocol.revisions import RELATED_TASK

_POLL_BOUNDS_MS = (50, 5000)


async def run_session_task(relay: Relay, method: str, params: Object) -> Object:
    """`tasks/result` blocks until the task ends, and carries its questions meanwhile."""
    created = await relay.send(method, {**params, "task": {}})
    if "task" not in created:
        return created
    task = {"taskId": dig(created, "task", "taskId")}
    try:
        result = await relay.send("tasks/result", dict(task))
    except asyncio.CancelledError:
        relay.send_later("tasks/cancel", task)
        raise
    meta = members(result.pop("_meta", None))
    meta.pop(RELATED_TASK, None)
    return {**result, "_meta": meta} if meta else result


async def poll_stateless_task(relay: Relay, created: Object, answer: Callable[[Object], Awaitable[Object]]) -> Object:
    task, state, answered = {"taskId": dig(created, "taskId")}, created, set[str]()
    # They mirror the arguments of the call that made the task.
    relay.headers = None
    try:
        while True:
            state = await relay.send("tasks/get", dict(task))
            status = dig(state, "status")
            if status in ("completed", "failed", "cancelled"):
                break
            asked = {key: item for key, item in members(state.get("inputRequests")).items() if key not in answered}
            if asked:
                await relay.send("tasks/update", {**task, "inputResponses": await answer(asked)})
                answered |= asked.keys()
            interval = dig(state, "pollIntervalMs")
            wanted = interval if isinstance(interval, int | float) else 500
            await asyncio.sleep(min(max(wanted, _POLL_BOUNDS_MS[0]), _POLL_BOUNDS_MS[1]) / 1000)
    except (asyncio.CancelledError, RpcError):
        relay.send_later("tasks/cancel", task)
        raise
    if status == "failed":
        raise RpcError.received(members(state.get("error")))
    if status == "cancelled":
        raise Refusal("cancelled", f"The server {relay.upstream.name} cancelled the task.")
    return members(state.get("result"))
