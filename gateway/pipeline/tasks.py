"""A host following a task of its own era: the requests about it, and the updates on it."""

import asyncio
from contextlib import suppress

from gateway.pipeline.context import Context
from gateway.pipeline.forwarding import Forwarder
from gateway.pipeline.guards import Guards
from gateway.pipeline.named import refuse_cursor
from gateway.pipeline.seals import Seals
from gateway.pipeline.task_ids import expose_task_id
from gateway.policy.decision import NOT_FOUND
from gateway.protocol.capabilities import LIST_ROOTS, Capabilities
from gateway.protocol.errors import INVALID_PARAMS, MISSING_CAPABILITY, RpcError, method_not_found
from gateway.protocol.rawjson import Object, dig, members
from gateway.protocol.revisions import LATEST_SESSION, STATELESS, TASKS_EXTENSION
from gateway.upstreams.failures import UpstreamFailure
from gateway.upstreams.listing import all_pages
from gateway.upstreams.pool import Pool
from gateway.upstreams.slot import Slot

METHODS = {
    LATEST_SESSION: ("tasks/get", "tasks/result", "tasks/cancel", "tasks/list"),
    STATELESS: ("tasks/get", "tasks/update", "tasks/cancel"),
}


class Tasks:
    def __init__(self, pool: Pool, forwarder: Forwarder, guards: Guards, seals: Seals) -> None:
        self._guards = guards
        self._pool = pool
        self._forwarder = forwarder
        self._seals = seals

    async def serve(self, context: Context) -> Object:
        method = context.request.method
        if method not in METHODS.get(context.host.revision, ()):
            raise method_not_found(method)
        if method == "tasks/list":
            return await self._list(context)
        require_tasks(context)
        server, upstream_id = self.resolve(context, context.required("taskId", str))
        context.entry = self._forwarder.started_tasks.entry_of(context.request.params["taskId"])
        self._guards.refuse_if_blocked(context, server, context.entry)
        params = context.outbound(taskId=upstream_id)
        if method == "tasks/update":
            params["inputResponses"] = self._permitted(server, members(params.get("inputResponses")))
        result = await self._forwarder.exchange(context, server, params)
        if method == "tasks/result":
            return self._forwarder.expose(context, server, result)
        return self.expose(context, server, result)

    def resolve(self, context: Context, task_id: str) -> tuple[str, str]:
        """The server and its own id. Another caller's task is one that does not exist."""
        found = self._seals.task_of(context.host.caller.name, task_id)
        if found is None or found[0] not in context.view.servers:
            context.record.about(task_id)
            context.record.decided(NOT_FOUND)
            raise RpcError(INVALID_PARAMS, "Unknown task")
        context.record.about(task_id, *found)
        context.record.decided(context.policy.decide_server(context.host.caller.persona, found[0]))
        return found

    def expose(self, context: Context, server: str, task: Object) -> Object:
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
        return expose_task_id(self._seals, context.host, server, task)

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
                    tasks, _ = await all_pages(connection.ask, "tasks/list", "tasks", limits.reply_size)
                return [expose_task_id(self._seals, context.host, slot.key.server, members(task)) for task in tasks]
        return []


def require_tasks(context: Context) -> None:
    if context.host.revision == STATELESS and not context.host.capabilities.tasks:
        required: Object = {"requiredCapabilities": {"extensions": {TASKS_EXTENSION: {}}}}
        raise RpcError(MISSING_CAPABILITY, "This request needs the tasks extension to be declared", required)
