"""From an allowed request to its server's answer: the intent is recorded, then the request goes out."""

import time

from gateway.audit.journal import Journal
from gateway.catalog.entries import Entry
from gateway.catalog.uris import expose_result
from gateway.pipeline import connecting
from gateway.pipeline.context import Context
from gateway.pipeline.conversation import Conversation, Unanswered
from gateway.pipeline.known_uris import KnownUris
from gateway.pipeline.parking import Parking
from gateway.pipeline.refusal import LoginRefusal
from gateway.pipeline.relay import Relay
from gateway.pipeline.rounds import Rounds
from gateway.pipeline.seals import TaskOrigin
from gateway.pipeline.task_ids import TaskIds
from gateway.pipeline.way_back import WayBack
from gateway.protocol.content import text_block, with_text_for
from gateway.protocol.rawjson import Object, elements, members, text_of, value_of
from gateway.upstreams.pool import Pool, key_for

# How long a task keeps its server's process from being stopped as idle, if it names no shorter time.
_MAX_TASK_HOLD_MS = 3_600_000
_STATE_LOST = (
    "\n[Note from the gateway: {server} was started afresh before this call, because {cause}. Whatever earlier calls "
    "left only in its memory is gone. That does not undo anything else they did, such as saving a file, and none of "
    "them was repeated.]"
)


class Forwarder:
    def __init__(self, pool: Pool, journal: Journal, task_ids: TaskIds, rounds: Rounds, known: KnownUris) -> None:
        self.parking = Parking(journal)
        self._pool = pool
        self._journal = journal
        self._task_ids = task_ids
        self._rounds = rounds
        self._known = known

    async def converse(self, context: Context, server: str, params: Object, entry: Entry | None) -> Object:
        """For a call, a prompt or a read: the requests during which a server may ask the host something."""
        host = context.host
        relay = Relay(self._pool, server, host, entry, is_read=context.record.fields.tool_class == "read")
        context.record.write_intent()
        if not relay.is_read:
            await self._journal.sync()
        if credentials := relay.upstream.credentials:
            context.identity = credentials.identity_of(host.caller)
        may_offer_link = not (credentials and await connecting.resume(context))

        while True:
            state, answers = context.state, context.answers or {}
            try:
                if state and state.parked:
                    result = await self.parking.resume(context, state.parked, answers)
                    break
                way_back = self._attach(context, relay)
                relay.headers = context.headers
                work = relay.run(Conversation(way_back, context.request.method, params, state, answers).hold)
                if host.session is None and host.capabilities.interactive and not relay.upstream.dialect.stateless:
                    result = await self.parking.begin(context, way_back, work)
                else:
                    result = await work
                break
            except LoginRefusal as refusal:
                if not may_offer_link:
                    raise
                if question := await connecting.offer_link(context, server, refusal):
                    return self._rounds.input_required(context, question)
                relay, may_offer_link = Relay(self._pool, server, host, entry, is_read=relay.is_read), False
        if isinstance(result, Unanswered):
            return self._rounds.input_required(context, result)
        if "taskId" in result or "task" in result:
            self._expose_new_task(context, relay, result)
        if not (state and state.parked):
            context.connection = relay.connection
        return self.expose(context, server, result)

    async def exchange(self, context: Context, server: str, params: Object, entry: Entry | None = None) -> Object:
        """For any other request."""
        context.record.write_intent()
        relay = Relay(self._pool, server, context.host, entry)
        if credentials := relay.upstream.credentials:
            context.identity = credentials.identity_of(context.host.caller)
        self._attach(context, relay)
        result = await relay.run(lambda: relay.send(context.request.method, params))
        context.connection = relay.connection
        return result

    def way_back_for(self, context: Context, server: str) -> WayBack:
        return self._attach(context, Relay(self._pool, server, context.host))

    def expose(self, context: Context, server: str, result: Object) -> Object:
        """Rewrites the URIs and task ids in a result, so that they lead back to its server."""
        for uri in expose_result(context.view.tag_of(server), result):
            self._known.linked(context.host.caller.id, server, uri)
        if "_meta" in result:
            self._task_ids.expose_related(context.host, server, result)
        return result

    def tell_of_loss(self, context: Context, result: Object) -> None:
        """Ends a tool's result with a note, if it is the first since what this caller had written was lost."""
        entry, host = context.entry, context.host
        upstream = entry and entry.kind == "tools" and self._pool.upstreams.get(entry.server)
        # A call that was still running on the old connection found everything in place.
        if not upstream or (context.connection and context.connection.ended_because):
            return
        holder = members(result["result"]) if "taskId" in result and "result" in result else result
        if "content" not in holder and "structuredContent" not in holder:
            return
        if cause := self._pool.lost_state.take_cause(key_for(upstream, host).writer(host.caller), host.session or ""):
            blocks = with_text_for(holder.get("structuredContent"), elements(holder.get("content")))
            holder["content"] = [*blocks, text_block(_STATE_LOST.format(server=upstream.name, cause=cause))]
            if holder is not result:
                result["result"] = holder

    def _attach(self, context: Context, relay: Relay) -> WayBack:
        relay.call = way_back = WayBack(context, relay, self._task_ids)
        relay.record = context.record
        return way_back

    def _expose_new_task(self, context: Context, relay: Relay, result: Object) -> None:
        if value_of(result.get("resultType")) == "task":
            task = result
        elif "task" in context.request.params and "task" in result:
            task = result["task"] = members(result["task"])
        else:
            return
        slot = self._pool.slots.get(key_for(relay.upstream, context.host))
        if (upstream_id := text_of(task.get("taskId"))) is not None:
            # Only a tool makes tasks. Any other has no tool to be judged by, and so cannot be followed.
            tool = relay.entry.name if relay.entry and relay.entry.kind == "tools" else ""
            origin = TaskOrigin(relay.upstream.name, tool, upstream_id)
            task["taskId"] = self._task_ids.remember(context.host, origin, slot)
        if slot:
            lifetime = value_of(task.get("ttlMs", task.get("ttl")))
            hold = min(max(lifetime, 0), _MAX_TASK_HOLD_MS) if isinstance(lifetime, int | float) else _MAX_TASK_HOLD_MS
            slot.held_until = max(slot.held_until, time.monotonic() + hold / 1000)
