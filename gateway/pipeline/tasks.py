"""A host following a task of its own era: the requests about it, and the updates on it."""

import asyncio
from contextlib import suppress

from gateway.catalog.entries import Entry
from gateway.pipeline.context import Context
from gateway.pipeline.forwarding import Forwarder
from gateway.pipeline.guards import Guards
from gateway.pipeline.named import refuse_cursor
from gateway.pipeline.outgoing import fit_to_tool
from gateway.pipeline.seals import TaskOrigin
from gateway.pipeline.task_ids import TaskIds
from gateway.policy.decision import NOT_FOUND
from gateway.protocol.capabilities import LIST_ROOTS, Capabilities
from gateway.protocol.errors import INVALID_PARAMS, MISSING_CAPABILITY, RpcError, method_not_found
from gateway.protocol.rawjson import Object, dig, members
from gateway.protocol.revisions import LATEST_SESSION, STATELESS, TASKS_EXTENSION
from gateway.upstreams.failures import UpstreamFailure
from gateway.upstreams.listing import all_pages
from gateway.upstreams.pool import Pool, key_for
from gateway.upstreams.slot import Slot

METHODS = {
    LATEST_SESSION: ("tasks/get", "tasks/result", "tasks/cancel", "tasks/list"),
    STATELESS: ("tasks/get", "tasks/update", "tasks/cancel"),
}


class Tasks:
    def __init__(self, pool: Pool, forwarder: Forwarder, guards: Guards, task_ids: TaskIds) -> None:
        self._guards = guards
        self._pool = pool
        self._forwarder = forwarder
        self._task_ids = task_ids

    async def serve(self, context: Context) -> Object:
        method = context.request.method
        if method not in METHODS.get(context.host.revision, ()):
            raise method_not_found(method)
        if method == "tasks/list":
            return await self._list(context)
        require_tasks(context)
        task_id = context.required("taskId", str)
        task, context.entry = self.resolve(context, task_id)
        params = context.outbound(taskId=task.upstream_id)
        if method == "tasks/update":
            params["inputResponses"] = self._permitted(task.server, members(params.get("inputResponses")))
        # The answer can take as long as the task, so the task is judged again when it comes.
        try:
            result = await self._forwarder.exchange(context, task.server, params)
        except RpcError:
            self.resolve(context, task_id)
            raise
        self.resolve(context, task_id)
        if method == "tasks/result":
            return self._forwarder.expose(context, task.server, result)
        return self._expose(context, task.server, task_id, result)

    def resolve(self, context: Context, task_id: str) -> tuple[TaskOrigin, Entry]:
        """A task that is another caller's, or whose tool this caller may not use, is one that does not exist."""
        host, record = context.host, context.record
        task = self._task_ids.origin_of(host, task_id)
        entry, decision = self._task_ids.decide(host, task) if task else (None, NOT_FOUND)
        record.about(task_id, *((task.server, task.upstream_id) if task and entry else ()))
        record.decided(decision)
        if task is None or entry is None or decision.effect == "deny":
            raise RpcError(INVALID_PARAMS, "Unknown task")
        self._guards.refuse_if_blocked(context, task.server, entry)
        self._task_ids.remember(host, task, self._pool.slots.get(key_for(self._pool.upstreams[task.server], host)))
        return task, entry

    def update_on(self, context: Context, task_id: str, state: Object, is_changed: bool) -> Object | None:
        """What a host that listens for a task is told of it, if anything."""
        task = self._task_ids.origin_of(context.host, task_id)
        if task is None or (entry := self._task_ids.tool_if_shown(context.host, task)) is None:
            return None
        state = self._expose(context, task.server, task_id, state)
        fit_to_tool(context, entry, state, is_changed)
        return state

    def _expose(self, context: Context, server: str, task_id: str, task: Object) -> Object:
        """A task's state, with its questions and result treated as those of any call."""
        if "inputRequests" in task:
            way_back = self._forwarder.way_back_for(context, server)
            questions = {}
            for key, question in members(task["inputRequests"]).items():
                method = str(dig(question, "method"))
                if method == LIST_ROOTS and (roots := way_back.relay.upstream.fixed_roots) is not None:
                    self._answer_later(context, server, task, {key: {"roots": roots}})
                else:
                    params = way_back.prepare(method, members(members(question).get("params")))
                    questions[key] = {"method": method, "params": params}
            task["inputRequests"] = questions
        if result := members(task.get("result")):
            task["result"] = self._forwarder.expose(context, server, result)
        if "taskId" in task or "result" in task:
            task["taskId"] = task_id
        return task

    def _answer_later(self, context: Context, server: str, task: Object, answers: Object) -> None:
        slot = self._pool.slot_for(self._pool.upstreams[server], context.host)
        if slot.connection:
            params = {"taskId": task.get("taskId"), "inputResponses": answers}
            slot.request_later(slot.connection, "tasks/update", params, Capabilities(tasks=True))

    def _permitted(self, server: str, answers: Object) -> Object:
        """A host cannot slip roots to a server that is not to have them."""
        if self._pool.upstreams[server].settings.roots == "host":
            return answers
        return {key: answer for key, answer in answers.items() if "roots" not in map(str.lower, members(answer))}

    async def _list(self, context: Context) -> Object:
        refuse_cursor(context)
        # A shared connection would list other callers' tasks too.
        slots = [
            slot
            for slot in self._pool.open_to(context.host)
            if slot.key.caller and slot.key.server in context.view.servers
        ]
        lists = await asyncio.gather(*(self._list_on(context, slot) for slot in slots))
        return {"tasks": [task for tasks in lists for task in tasks]}

    async def _list_on(self, context: Context, slot: Slot) -> list[Object]:
        connection, limits = slot.connection, slot.upstream.limits
        if connection and dig(connection.offer.capabilities, "tasks", "list") is not None:
            with suppress(RpcError, UpstreamFailure, TimeoutError):
                async with asyncio.timeout(limits.listing):
                    tasks = (await all_pages(connection.ask, "tasks/list", "tasks", limits.reply_size)).items
                shown = (self._task_ids.expose(context.host, slot.key.server, members(task)) for task in tasks)
                return list(filter(None, shown))
        return []


def require_tasks(context: Context) -> None:
    if context.host.revision == STATELESS and not context.host.capabilities.tasks:
        required: Object = {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}}
        raise RpcError(MISSING_CAPABILITY, "This request needs the tasks extension to be declared", required)
