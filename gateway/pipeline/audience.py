"""Hosts that are listening, and which of them hears each thing that a server announces."""

from collections.abc import Callable, Collection, Iterator, KeysView
from dataclasses import dataclass, field
from functools import cache, partial

from gateway.pipeline.in_force import PolicyInForce
from gateway.pipeline.task_ids import TaskIds
from gateway.pipeline.way_back import wants_log
from gateway.policy.view import View
from gateway.policy.withholding import withhold_resources
from gateway.ports import Host
from gateway.protocol.offer import LISTS
from gateway.protocol.rawjson import Object, text_of
from gateway.protocol.revisions import LATEST_SESSION
from gateway.upstreams.connection import Topic
from gateway.upstreams.pool import key_for
from gateway.upstreams.slot import Slot

UPDATED = "notifications/resources/updated"
TASK_STATUS = "notifications/tasks/status"


@dataclass(eq=False, slots=True)
class Listener:
    """A session, or one `subscriptions/listen` request."""

    host: Host
    notify: Callable[[str, Object], None]
    lists: Collection[str] = LISTS
    # By the URI or task id as the host spelled it.
    subscriptions: dict[str, tuple[Slot, Topic]] = field(default_factory=dict)
    # Given the host's id for a task, its state, and whether sanitising changed that. None withholds the update.
    show_task: Callable[[str, Object, bool], Object | None] | None = None


class Audience:
    def __init__(self, in_force: PolicyInForce, task_ids: TaskIds, is_blocked: Callable[[str], bool]) -> None:
        self._is_blocked = is_blocked
        self._in_force = in_force
        self._task_ids = task_ids
        self._by_caller: dict[str, set[Listener]] = {}
        self._by_topic: dict[tuple[Slot, Topic], set[tuple[Listener, str]]] = {}

    @property
    def callers(self) -> KeysView[str]:
        return self._by_caller.keys()

    def join(self, listener: Listener) -> None:
        self._by_caller.setdefault(listener.host.caller.name, set()).add(listener)

    def leave(self, listener: Listener) -> None:
        for spelled in list(listener.subscriptions):
            self.unsubscribe(listener, spelled)
        caller = listener.host.caller.name
        self._by_caller[caller].remove(listener)
        if not self._by_caller[caller]:
            del self._by_caller[caller]

    async def subscribe(self, listener: Listener, spelled: str, slot: Slot, topic: Topic) -> None:
        if spelled in listener.subscriptions:
            return
        # Registered first: an update can arrive before the server's acknowledgement has been read.
        self.register(listener, spelled, slot, topic)
        try:
            await slot.watch(topic)
        except BaseException:
            self.unsubscribe(listener, spelled)
            raise

    def register(self, listener: Listener, spelled: str, slot: Slot, topic: Topic) -> None:
        listener.subscriptions[spelled] = slot, topic
        self._by_topic.setdefault((slot, topic), set()).add((listener, spelled))

    def unsubscribe(self, listener: Listener, spelled: str) -> None:
        if subscription := listener.subscriptions.pop(spelled, None):
            self._by_topic[subscription].remove((listener, spelled))
            if not self._by_topic[subscription]:
                del self._by_topic[subscription]
            subscription[0].unwatch(subscription[1])

    def list_changed(self, name: str, server: str, caller: str = "") -> None:
        for listener in self.listeners(caller):
            if name in listener.lists and server in self._in_force.view(listener.host).servers:
                listener.notify(f"notifications/{name}/list_changed", {})

    def lists_shown(self) -> dict[Listener, View]:
        return {listener: self._in_force.view(listener.host) for listener in self.listeners()}

    def announce_changes(self, shown: dict[Listener, View]) -> None:
        changed = cache(lambda old, new: new.lists_differing_from(old))
        for listener in self.listeners():
            for name in changed(shown[listener], self._in_force.view(listener.host)):
                if name in listener.lists:
                    listener.notify(f"notifications/{name}/list_changed", {})

    def announce(self, slot: Slot, method: str, params: Object) -> None:
        is_changed = self._in_force.sanitiser.clean(params) > 0
        if method == UPDATED:
            self._resource_updated(slot, params)
        elif method == "notifications/resources/list_changed":
            self.list_changed("resources", slot.key.server, slot.key.caller)
        elif method == "notifications/tasks":
            for listener, spelled in self._by_topic.get((slot, ("taskIds", text_of(params.get("taskId")) or "")), ()):
                state = dict(params)
                is_edited = self._withhold(listener, slot, state) > 0 or is_changed
                if listener.show_task and (shown := listener.show_task(spelled, state, is_edited)):
                    listener.notify(method, shown)
        elif method == TASK_STATUS:
            if first := next(self.sessions_on(slot), None):
                tell = partial(self._tell_task_status, slot, params)
                self._task_ids.when_known(first.host, slot.key.server, text_of(params.get("taskId")) or "", tell)
        else:
            self._tell_sessions(slot, method, params)

    def catch_up(self, slot: Slot) -> None:
        """After a gap, anything may have changed."""
        for field_name, uri in list(slot.topics):
            if field_name == "resourceSubscriptions":
                for listener, spelled in self._by_topic.get((slot, (field_name, uri)), ()):
                    if self._may_hear_of(listener, slot, uri):
                        listener.notify(UPDATED, {"uri": spelled})
        if "resources" in self._in_force.offers[slot.key.server].capabilities:
            self.list_changed("resources", slot.key.server, slot.key.caller)

    def sessions_on(self, slot: Slot) -> Iterator[Listener]:
        """The sessions that use this connection, if it is one caller's own."""
        for listener in self._by_caller.get(slot.key.caller, ()):
            host = listener.host
            if (
                host.session
                and slot.key.server in self._in_force.view(host).servers
                and key_for(slot.upstream, host) == slot.key
            ):
                yield listener

    def listeners(self, caller: str = "") -> Iterator[Listener]:
        for listeners in [self._by_caller.get(caller, set())] if caller else self._by_caller.values():
            yield from listeners

    def _resource_updated(self, slot: Slot, params: Object) -> None:
        uri = text_of(params.get("uri")) or ""
        for parent in _itself_and_parents(uri):
            for listener, spelled in self._by_topic.get((slot, ("resourceSubscriptions", parent)), ()):
                if self._may_hear_of(listener, slot, uri):
                    update = {**params, "uri": spelled + uri.removeprefix(parent)}
                    self._withhold(listener, slot, update)
                    listener.notify(UPDATED, update)

    def _may_hear_of(self, listener: Listener, slot: Slot, uri: str) -> bool:
        caller = listener.host.caller
        decision = self._in_force.policy.decide_resource(caller.persona, slot.key.server, uri)
        return decision.effect == "allow" and not self._is_blocked(caller.name)

    def _withhold(self, listener: Listener, slot: Slot, params: Object) -> int:
        """A stream outlasts reloads, so this goes by the policy now in force."""
        return withhold_resources(self._in_force.policy, listener.host.caller.persona, slot.key.server, params)

    def _tell_sessions(self, slot: Slot, method: str, params: Object) -> None:
        for listener in self.sessions_on(slot):
            host = listener.host
            is_wanted = (method == "notifications/message" and wants_log(host, params)) or (
                method == "notifications/elicitation/complete" and host.capabilities.urls
            )
            if is_wanted and self._task_ids.expose_related(host, slot.key.server, shown := dict(params)):
                self._withhold(listener, slot, shown)
                listener.notify(method, shown)

    def _tell_task_status(self, slot: Slot, params: Object) -> None:
        for listener in self.sessions_on(slot):
            host = listener.host
            if host.revision == LATEST_SESSION and (shown := self._task_ids.expose(host, slot.key.server, params)):
                self._withhold(listener, slot, shown)
                listener.notify(TASK_STATUS, shown)


def _itself_and_parents(uri: str) -> set[str]:
    """An update may name a part of what was subscribed to."""
    cuts = [at for at, char in enumerate(uri[:2048]) if char in "/#?"]
    return {uri, *(uri[:at] for at in cuts), *(uri[: at + 1] for at in cuts)}
