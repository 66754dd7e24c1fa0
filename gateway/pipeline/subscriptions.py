"""Subscribing, the session way (`resources/subscribe`) and the stateless way (`subscriptions/listen`)."""

import asyncio
from contextlib import suppress
from functools import partial

from gateway.audit.journal import Journal
from gateway.pipeline.audience import Audience, Listener
from gateway.pipeline.context import Context
from gateway.pipeline.relay import Relay
from gateway.pipeline.resources import Resources
from gateway.pipeline.tasks import Tasks, require_tasks
from gateway.protocol.errors import INVALID_PARAMS, METHOD_NOT_FOUND, RpcError, method_not_found
from gateway.protocol.offer import LISTS
from gateway.protocol.rawjson import Object, dig, members
from gateway.protocol.revisions import SUBSCRIPTION_ID
from gateway.upstreams.connection import Topic
from gateway.upstreams.failures import UpstreamFailure
from gateway.upstreams.pool import Pool

MAX_SUBSCRIPTIONS = 1000
_MAX_URI_LENGTH = 8192


class Subscriptions:
    def __init__(self, pool: Pool, audience: Audience, resources: Resources, tasks: Tasks, journal: Journal) -> None:
        self.sessions: dict[str, Listener] = {}
        self._pool = pool
        self._audience = audience
        self._resources = resources
        self._tasks = tasks
        self._journal = journal
        self._ending = asyncio.Event()

    async def subscribe(self, context: Context) -> Object:
        listener, spelled = self._session_of(context), context.required("uri", str)
        server, uri = await self._resources.resolve(context, spelled)
        context.record.write_intent()
        await self._add(context, listener, spelled, server, ("resourceSubscriptions", uri))
        return {}

    async def unsubscribe(self, context: Context) -> Object:
        listener, spelled = self._session_of(context), context.required("uri", str)
        context.record.about(spelled)
        self._audience.unsubscribe(listener, spelled)
        return {}

    async def listen(self, context: Context) -> Object:
        if context.host.session is not None:
            raise method_not_found(context.request.method)
        wanted, tag = context.required("notifications", dict), {SUBSCRIPTION_ID: context.request.id}
        uris, task_ids = (_strings(context, wanted, name) for name in ("resourceSubscriptions", "taskIds"))
        if task_ids:
            require_tasks(context)
        offered = context.view.introduction(context.host.revision)["capabilities"]
        lists = [name for name in LISTS if wanted.get(f"{name}ListChanged") is True and name in offered]

        def notify(method: str, params: Object) -> None:
            context.channel.notify(method, {**params, "_meta": members(params.get("_meta")) | tag})

        # Nothing may come before the acknowledgement.
        early: list[tuple[str, Object]] = []
        listener = Listener(
            context.host, lambda *event: early.append(event) if len(early) < MAX_SUBSCRIPTIONS else None, lists
        )
        listener.show_task = partial(self._tasks.update_on, context)
        self._audience.join(listener)
        try:
            honoured: Object = {f"{name}ListChanged": True for name in lists}
            for field_name, names in (("resourceSubscriptions", uris), ("taskIds", task_ids)):
                if kept := [name for name in names if await self._honour(context, listener, field_name, name)]:
                    honoured[field_name] = kept
            # Recorded now, as the stream may stay open for days.
            context.record.about(" ".join(honoured))
            context.record.fields.decision = context.record.fields.rule = None
            context.record.finish("ok")
            listener.notify = notify
            for event in (("notifications/subscriptions/acknowledged", {"notifications": honoured}), *early):
                notify(*event)
            await self._ending.wait()
        finally:
            self._audience.leave(listener)
        return {"_meta": tag}

    def follow_servers(self) -> None:
        """After a reload, moves subscriptions from a server's old connections to its new ones."""
        for listener in self._audience.listeners():
            for spelled, (slot, topic) in list(listener.subscriptions.items()):
                if slot.is_retired:
                    self._audience.unsubscribe(listener, spelled)
                    with suppress(KeyError, UpstreamFailure):
                        successor = self._pool.slot_for(self._pool.upstreams[slot.key.server], listener.host)
                        self._audience.register(listener, spelled, successor, topic)
                        successor.watch_later(topic)

    def end_listens(self) -> None:
        self._ending.set()

    def _session_of(self, context: Context) -> Listener:
        if context.host.session not in self.sessions:
            raise method_not_found(context.request.method)
        return self.sessions[context.host.session or ""]

    async def _honour(self, context: Context, listener: Listener, field_name: str, spelled: str) -> bool:
        fields, outcome = context.record.fields, "refused"
        with suppress(RpcError):
            if field_name == "taskIds":
                task, _ = self._tasks.resolve(context, spelled)
                await self._add(context, listener, spelled, task.server, ("taskIds", task.upstream_id))
            else:
                server, uri = await self._resources.resolve(context, spelled)
                await self._add(context, listener, spelled, server, ("resourceSubscriptions", uri))
            outcome = "ok"
        names = ("call", "caller", "persona", "name", "server", "upstream_name", "decision", "rule")
        self._journal.event("subscription", **{name: getattr(fields, name) for name in names}, outcome=outcome)
        return outcome == "ok"

    async def _add(self, context: Context, listener: Listener, spelled: str, server: str, topic: Topic) -> None:
        if len(listener.subscriptions) >= MAX_SUBSCRIPTIONS or len(spelled) > _MAX_URI_LENGTH:
            problem = (
                f"A host may hold {MAX_SUBSCRIPTIONS} subscriptions, to URIs of up to {_MAX_URI_LENGTH} characters"
            )
            raise RpcError(INVALID_PARAMS, problem)
        if topic[0] != "taskIds" and not dig(
            context.policy.catalog.offers[server].capabilities, "resources", "subscribe"
        ):
            raise RpcError(METHOD_NOT_FOUND, f"The server {server} does not offer subscriptions")
        relay = Relay(self._pool, server, context.host)

        async def subscribe() -> None:
            assert relay.slot
            await self._audience.subscribe(listener, spelled, relay.slot, topic)

        await relay.run(subscribe)


def _strings(context: Context, wanted: Object, name: str) -> list[str]:
    values = context.optional(name, list, wanted) or []
    if len(values) > MAX_SUBSCRIPTIONS or not all(isinstance(value, str) for value in values):
        raise RpcError(INVALID_PARAMS, f'"{name}" must be an array of at most {MAX_SUBSCRIPTIONS} strings')
    return list(dict.fromkeys(values))
