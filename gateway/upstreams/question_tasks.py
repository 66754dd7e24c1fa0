"""Questions that a 2025-11-25 server asks as tasks. The gateway keeps the task and asks the host plainly."""

import asyncio
import secrets
from collections.abc import Coroutine
from datetime import UTC, datetime
from typing import Any

from gateway.protocol.errors import INTERNAL_ERROR, INVALID_PARAMS, RpcError
from gateway.protocol.rawjson import Object, members, text_of
from gateway.protocol.revisions import RELATED_TASK

METHODS = ("tasks/get", "tasks/result", "tasks/cancel")

_MAX_TASKS = 64


class QuestionTasks:
    def __init__(self) -> None:
        self._tasks: dict[str, tuple[asyncio.Task[Object], str]] = {}

    def start(self, asking: Coroutine[Any, Any, Object]) -> Object:
        if len(self._tasks) >= _MAX_TASKS:
            oldest_done = next((key for key, (task, _) in self._tasks.items() if task.done()), None)
            if oldest_done is None:
                asking.close()
                raise RpcError(INTERNAL_ERROR, f"{_MAX_TASKS} questions are already waiting for an answer")
            del self._tasks[oldest_done]
        task = asyncio.create_task(asking)
        # The server may never fetch the outcome.
        task.add_done_callback(lambda done: done.cancelled() or done.exception())
        task_id = secrets.token_hex(8)
        self._tasks[task_id] = task, _now()
        return {"task": self._describe(task_id)}

    async def answer(self, method: str, params: Object) -> Object:
        task_id = text_of(params.get("taskId")) or ""
        if task_id not in self._tasks:
            raise RpcError(INVALID_PARAMS, "Unknown task")
        task, _ = self._tasks[task_id]
        if method == "tasks/cancel":
            task.cancel()
        if method != "tasks/get":
            await asyncio.wait([task])
        if method != "tasks/result":
            return self._describe(task_id)
        if task.cancelled():
            raise RpcError(INTERNAL_ERROR, "The task was cancelled")
        result = task.result()
        return {**result, "_meta": {**members(result.get("_meta")), RELATED_TASK: {"taskId": task_id}}}

    def cancel(self) -> None:
        for task, _ in self._tasks.values():
            task.cancel()

    def _describe(self, task_id: str) -> Object:
        task, created = self._tasks[task_id]
        if not task.done():
            status = "working"
        else:
            status = "cancelled" if task.cancelled() else "failed" if task.exception() else "completed"
        times = {"createdAt": created, "lastUpdatedAt": _now(), "ttl": None, "pollInterval": 250}
        return {"taskId": task_id, "status": status, **times}


def _now() -> str:
    return datetime.now(UTC).isoformat()
