"""Task ids as hosts see them. Each is signed and names its tool, so that what applies to a tool applies to its task."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from gateway.catalog.entries import Entry
from gateway.pipeline.decisions_watch import Blocked
from gateway.pipeline.forwarded_values import bound_to
from gateway.pipeline.in_force import PolicyInForce
from gateway.pipeline.seals import Seals, TaskOrigin
from gateway.policy.decision import NOT_FOUND, Decision
from gateway.ports import Host
from gateway.protocol.capabilities import Capabilities
from gateway.protocol.rawjson import Object, members, text_of
from gateway.protocol.revisions import LATEST_SESSION, RELATED_TASK
from gateway.upstreams.slot import Slot

_MAX_TASKS = 10_000
# These wait only for the reply that is just behind them.
_MAX_EARLY_UPDATES = 32

# Whose it is, the server, and the server's own id.
_Key = tuple[str, str, str]


class _Known(NamedTuple):
    """A task that this process has seen started or asked about, and the connection to cancel it on."""

    caller: str
    tool: str
    slot: Slot | None


class TaskIds:
    """Makes and judges task ids.

    A host's request is judged by its id alone. A server names a task without its tool, so recent tasks are remembered,
    and what a server says of any other task is withheld.
    """

    def __init__(self, seals: Seals, in_force: PolicyInForce, blocked: Callable[[], Blocked]) -> None:
        self._seals = seals
        self._in_force = in_force
        self._blocked = blocked
        self._known: OrderedDict[_Key, _Known] = OrderedDict()
        self._early: OrderedDict[_Key, Callable[[], None]] = OrderedDict()

    def remember(self, host: Host, task: TaskOrigin, slot: Slot | None) -> str:
        """Returns the id that the host knows the task by."""
        key = self._key(host, task.server, task.upstream_id)
        self._known[key] = _Known(host.caller.name, task.tool, slot)
        self._known.move_to_end(key)
        if len(self._known) > _MAX_TASKS:
            self._known.popitem(last=False)
        if deliver := self._early.pop(key, None):
            deliver()
        return self._seals.task_id(self._owner(host, task.server), task)

    def when_known(self, host: Host, server: str, upstream_id: str, deliver: Callable[[], None]) -> None:
        """An update can overtake the reply that makes its task. Only the latest such update is kept."""
        key = self._key(host, server, upstream_id)
        if key in self._known:
            deliver()
        else:
            self._early[key] = deliver
            if len(self._early) > _MAX_EARLY_UPDATES:
                self._early.popitem(last=False)

    def origin_of(self, host: Host, task_id: str) -> TaskOrigin | None:
        """None for another owner's task, or if a restarted server has given the same id to another tool's."""
        # Each server is sent its own headers, and the id is not read until its signature has been checked.
        for owner in {self._owner(host, server) for server in self._in_force.setup.config.servers}:
            if (task := self._seals.task_of(owner, task_id)) and owner == self._owner(host, task.server):
                known = self._known.get((owner, task.server, task.upstream_id))
                return None if known and known.tool != task.tool else task
        return None

    def decide(self, host: Host, task: TaskOrigin) -> tuple[Entry | None, Decision]:
        """The task's tool, and whether the policy now in force lets this host use it."""
        policy = self._in_force.policy
        entry = policy.tool_of(task.server, task.tool)
        if entry is None or task.server not in self._in_force.view(host).servers:
            return None, NOT_FOUND
        return entry, policy.decide(host.caller.persona, entry)

    def tool_if_shown(self, host: Host, task: TaskOrigin) -> Entry | None:
        """None if the host may not hear of the task now."""
        entry, decision = self.decide(host, task)
        is_shown = entry and decision.effect == "allow" and not _is_among(self._blocked(), host.caller.name, entry)
        return entry if is_shown else None

    def expose(self, host: Host, server: str, holder: Object) -> Object | None:
        """A copy of what a server says of a task, with the host's id for it. None if the host may not hear it."""
        task = self._named_in(host, server, holder)
        if task is None or not self.tool_if_shown(host, task):
            return None
        return {**holder, "taskId": self._seals.task_id(self._owner(host, task.server), task)}

    def expose_related(self, host: Host, server: str, message: Object) -> bool:
        """Rewrites the `_meta` key that only 2025-11-25 has. False if it names a task that the host may not hear of."""
        if "_meta" not in message or RELATED_TASK not in (meta := members(message["_meta"])):
            return True
        related = members(meta.pop(RELATED_TASK))
        exposed = self.expose(host, server, related)
        if exposed and host.revision == LATEST_SESSION:
            meta[RELATED_TASK] = exposed
        message["_meta"] = meta
        # A task that the gateway follows for its host is part of a call, which is judged as one.
        return exposed is not None or self._named_in(host, server, related) is None

    def cancel_blocked(self, added: Blocked) -> None:
        for (_, server, upstream_id), (caller, tool, slot) in self._known.items() if added else ():
            entry = self._in_force.policy.tool_of(server, tool)
            if slot and slot.connection and entry and _is_among(added, caller, entry):
                slot.request_later(slot.connection, "tasks/cancel", {"taskId": upstream_id}, Capabilities(tasks=True))

    def _named_in(self, host: Host, server: str, holder: Object) -> TaskOrigin | None:
        upstream_id = text_of(holder.get("taskId")) or ""
        known = self._known.get(self._key(host, server, upstream_id))
        return TaskOrigin(server, known.tool, upstream_id) if known else None

    def _key(self, host: Host, server: str, upstream_id: str) -> _Key:
        return self._owner(host, server), server, upstream_id

    def _owner(self, host: Host, server: str) -> str:
        settings = self._in_force.setup.config.servers.get(server)
        return bound_to(host.caller.id, settings.forwarded_of(host.headers) if settings else ())


def _is_among(blocks: Blocked, caller: str, tool: Entry) -> bool:
    names = ("caller", caller), ("server", tool.server), ("tool", tool.exposed), ("tool", tool.lasting_name)
    return not blocks.isdisjoint(names)
