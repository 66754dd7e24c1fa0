"""The tasks extension of the stateless era, which the SDK does not implement."""

import asyncio
import uuid
from datetime import UTC, datetime
from typing import Any

import mcp_types as types
from mcp import Method
from mcp.shared.exceptions import MCPError

from .call import parse_answer
from .eras import is_stateless

EXTENSION = "io.modelcontextprotocol/tasks"
NEEDED = {"extensions": {EXTENSION: {}}}

_tasks = {}


class TaskParams(types.RequestParams):
    task_id: str


class UpdateParams(TaskParams):
    input_responses: dict[str, Any]


class Task:
    """Work in the background. It offers the same `ask` as a call, so the work need not know which it has."""

    def __init__(self, call, work):
        self.id = uuid.uuid4().hex
        self._call = call
        self._created = _now()
        self._waiting = {}
        self._move("working")
        self._runner = asyncio.create_task(self._run(work))

    def summary(self):
        return {
            "taskId": self.id,
            "status": self._status,
            "createdAt": self._created,
            "lastUpdatedAt": self._updated,
            "ttlMs": 3_600_000,
            "pollIntervalMs": 100,
        }

    def detail(self):
        return self.summary() | self._payload

    async def ask(self, **questions):
        self._call.require(*questions.values())
        loop = asyncio.get_running_loop()
        self._waiting = {key: (question, loop.create_future()) for key, question in questions.items()}
        self._show_questions()
        return await asyncio.gather(*(future for _, future in self._waiting.values()))

    def answer(self, responses):
        for key in responses.keys() & self._waiting.keys():
            question, future = self._waiting[key]
            future.set_result(parse_answer(key, question, responses[key]))
            del self._waiting[key]
            self._show_questions()

    def cancel(self):
        if self._runner.cancel():
            self._waiting = {}
            self._move("cancelled")

    async def _run(self, work):
        try:
            self._move("completed", result=_wire(await work(self)))
        except MCPError as error:
            self._move("failed", error=_wire(error.error))

    def _show_questions(self):
        if self._waiting:
            self._move("input_required", inputRequests={key: _wire(asked) for key, (asked, _) in self._waiting.items()})
        else:
            self._move("working")

    def _move(self, status, **payload):
        self._status, self._payload, self._updated = status, payload, _now()


def require_tasks(call):
    """Refuse a stateless client that cannot take a task. A session cannot declare the extension, so it is let by."""
    if call.stateless and not _declared(call.ctx):
        raise call.lacks(NEEDED)


async def as_task(call, work):
    """Run `work(asker)` as a task if the client takes tasks, and otherwise within the call."""
    if not (call.stateless and _declared(call.ctx)):
        return await work(call)
    task = Task(call, work)
    _tasks[task.id] = task
    return {"resultType": "task", **task.summary()}


def install(server):
    server.extensions[EXTENSION] = {}
    for name, params_type, handler in (
        ("tasks/get", TaskParams, _get),
        ("tasks/update", UpdateParams, _update),
        ("tasks/cancel", TaskParams, _cancel),
    ):
        server.add_method(Method(name, params_type, types.Result, name_param="taskId"), handler)


async def _get(ctx, params):
    return _find(ctx, params).detail()


async def _update(ctx, params):
    _find(ctx, params).answer(params.input_responses)
    return {}


async def _cancel(ctx, params):
    _find(ctx, params).cancel()
    return {}


def _find(ctx, params):
    if not is_stateless(ctx):
        raise MCPError(types.METHOD_NOT_FOUND, "Method not found")
    if not _declared(ctx):
        message = f"The client did not declare {EXTENSION}"
        raise MCPError(types.MISSING_REQUIRED_CLIENT_CAPABILITY, message, {"requiredCapabilities": NEEDED})
    if params.task_id not in _tasks:
        raise MCPError(types.INVALID_PARAMS, f"Unknown task: {params.task_id}")
    return _tasks[params.task_id]


def _declared(ctx):
    return EXTENSION in (ctx.session.client_capabilities.extensions or {})


def _wire(model):
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def _now():
    return datetime.now(UTC).isoformat()
