"""Every connection to every server: who shares which, how many there may be, and when they end."""

import asyncio
import time
from collections.abc import Callable, Container, Iterator
from functools import lru_cache, partial

from msgspec.structs import replace

from gateway.background import Background
from gateway.config.schema import Limits
from gateway.ports import Host
from gateway.protocol.capabilities import Capabilities
from gateway.upstreams.failures import Unavailable
from gateway.upstreams.lost_state import LostState
from gateway.upstreams.server import Upstream
from gateway.upstreams.slot import Observer, Slot, SlotKey

_RECONFIGURED = "its configuration changed"


class Pool:
    def __init__(self, upstreams: dict[str, Upstream], limits: Limits, observer: Observer) -> None:
        self.upstreams = upstreams
        self.slots: dict[SlotKey, Slot] = {}
        # Callers and servers that are switched off, as (kind, name).
        self.blocked: frozenset[tuple[str, str]] = frozenset()
        self.limits = limits
        # The start of a link to the page where a caller connects an account, if there is such a page.
        self.public_url: Callable[[], str | None] = lambda: None
        # Called when there is more that the next process, or another replica, would need to know.
        self.on_change: Callable[[], None] = lambda: None
        self.lost_state = LostState(lambda: self.on_change())
        self._observer = observer
        self._closing, self._retiring = Background(), Background()

    def slot_for(self, upstream: Upstream, host: Host, *, avoids_session: bool = False) -> Slot:
        if self.blocked and ("server", upstream.name) in self.blocked:
            raise Unavailable("it is blocked")
        is_stateless = avoids_session and upstream.dialect.stateless
        key = _stateless_key(upstream, host) if is_stateless else key_for(upstream, host)
        if upstream is not self.upstreams.get(upstream.name):
            raise Unavailable("it was reconfigured just now")
        slot = self.slots.get(key)
        if slot is None:
            if key.capabilities is not None or not is_free(upstream):
                self._make_room(key.caller)
            slot = self.slots[key] = Slot(upstream, key, self._observer, self.lost_state, host.caller)
            slot.become_stateless = partial(self._move, _stateless_key(upstream, host))
        elif slot.identity:
            slot.speak_for(host.caller)
        return slot

    def warm_up(self) -> None:
        """Installs packages, and connects where it costs nothing, so that drift and outages show at once."""
        for upstream in self.upstreams.values():
            upstream.install_soon()
        for upstream in filter(is_free, self.upstreams.values()):
            key = SlotKey(upstream.name)
            if key not in self.slots:
                self.slots[key] = Slot(upstream, key, self._observer, self.lost_state)
                self.slots[key].connect_soon()

    def stateful_servers(self) -> list[str]:
        return [name for name, upstream in self.upstreams.items() if not is_free(upstream)]

    def open_to(self, host: Host) -> Iterator[Slot]:
        """The host's connections that are open now."""
        for upstream in self.upstreams.values():
            if (slot := self.slots.get(key_for(upstream, host))) and slot.connection:
                yield slot

    def end_session(self, session: str) -> None:
        self.lost_state.forget(lambda writer: writer.session == session)
        for slot in [slot for slot in self.slots.values() if slot.key.session == session]:
            self._remove(slot, "its host's session ended")

    def end_callers(self, names: Container[str]) -> None:
        for slot in [slot for slot in self.slots.values() if slot.key.caller in names]:
            if slot.identity:
                slot.identity.doubt()
            self._remove(slot, "this caller's access was ended")

    def reconfigure(self, fresh: dict[str, Upstream], limits: Limits) -> None:
        """Servers that are reached as before keep their connections. The others' end once their calls have."""
        kept = {name: old for name, old in self.upstreams.items() if name in fresh and old.take_over(fresh[name])}
        for old in self.upstreams.values():
            if old.name not in kept:
                slots = [self.slots.pop(key) for key in list(self.slots) if key.server == old.name]
                for slot in slots:
                    slot.is_retired = True
                    slot.give_up_state(_RECONFIGURED)
                if old.name not in fresh or _division_of(old) != _division_of(fresh[old.name]):
                    self.lost_state.widen(old.name)
                self._retiring.start(_retire(old, slots))
        self.upstreams, self.limits = fresh | kept, limits
        _relayed.cache_clear()

    def block(self, blocked: frozenset[tuple[str, str]]) -> None:
        """Ends their processes and sessions. Their slots stay, so that subscriptions resume after an unblock."""
        self.blocked = blocked
        for slot in filter(self._is_blocked, self.slots.values()):
            whose = "it" if ("server", slot.key.server) in blocked else "this caller"
            self._close(slot, f"{whose} was blocked")

    def maintain(self) -> None:
        idle_since = time.monotonic() - self.limits.connection_idle
        for slot in list(self.slots.values()):
            if slot.is_idle and slot.last_used < idle_since and not self._keeps_watch(slot):
                self._remove(slot, "it was stopped as idle")
            elif not self._is_blocked(slot):
                slot.maintain()

    async def close(self) -> None:
        for slot in list(self.slots.values()):
            self._remove(slot, None)
        await asyncio.gather(self._closing.wait(), self._retiring.stop())
        for upstream in self.upstreams.values():
            await upstream.close()

    def _move(self, key: SlotKey, slot: Slot) -> bool:
        """Spares a second process. What was opened for one caller is never handed to all."""
        if key in self.slots or key.caller_id != slot.key.caller_id or self.slots.get(slot.key) is not slot:
            return False
        self.slots[key] = self.slots.pop(slot.key)
        slot.key = key
        return True

    def _is_blocked(self, slot: Slot) -> bool:
        return ("server", slot.key.server) in self.blocked or ("caller", slot.key.caller) in self.blocked

    def _keeps_watch(self, slot: Slot) -> bool:
        """A connection that holds nothing on the server stays, so that its health and drift stay known."""
        return is_free(slot.upstream) and slot.key == SlotKey(slot.key.server)

    def _make_room(self, caller: str) -> None:
        counted = [slot for slot in self.slots.values() if not self._keeps_watch(slot)]
        own = [slot for slot in counted if slot.key.caller == caller] if caller else []
        for slots, limit, whose in (
            (own, self.limits.connections_per_caller, "this caller has"),
            (counted, self.limits.connections, "the gateway has"),
        ):
            if len(slots) >= limit:
                idle = [slot for slot in slots if slot.is_idle]
                if not idle:
                    raise Unavailable(f"{whose} {limit} busy connections, the most allowed. Try again shortly")
                oldest = min(idle, key=lambda slot: (slot.connection is not None, slot.last_used))
                return self._remove(oldest, "it was stopped to make room for another connection")
        return None

    def _remove(self, slot: Slot, cause: str | None) -> None:
        del self.slots[slot.key]
        self._close(slot, cause)

    def _close(self, slot: Slot, cause: str | None) -> None:
        slot.give_up_state(cause)
        self._closing.start(slot.close(cause))


async def _retire(upstream: Upstream, slots: list[Slot]) -> None:
    try:
        while any(slot.users for slot in slots):
            await asyncio.sleep(0.1)
    finally:
        await asyncio.gather(*(slot.close(_RECONFIGURED) for slot in slots))
        await upstream.close()


def key_for(upstream: Upstream, host: Host) -> SlotKey:
    if upstream.dialect.stateless and not _needs_session(upstream, host):
        return _stateless_key(upstream, host)
    # A session fixes its client's capabilities; a stateless server is told them with each request.
    return _key(upstream, host, _without_tasks(relayed_capabilities(upstream, host)))


def _needs_session(upstream: Upstream, host: Host) -> bool:
    """A server of both eras may ask its questions only in a session, which is what this host would have directly."""
    if host.session is None or not upstream.dialect.has_sessions:
        return False
    # A shared process is one process, and in a session it could not say whose call a question belongs to.
    is_shared_process = upstream.settings.isolation == "shared" and upstream.settings.url is None
    return relayed_capabilities(upstream, host).interactive and not is_shared_process


def _stateless_key(upstream: Upstream, host: Host) -> SlotKey:
    return SlotKey(upstream.name) if upstream.is_remote_for_all else _key(upstream, host, None)


def _key(upstream: Upstream, host: Host, capabilities: Capabilities | None) -> SlotKey:
    settings = upstream.settings
    if settings.isolation == "shared":
        return SlotKey(upstream.name, capabilities=capabilities)
    by_session = settings.isolation == "session" or (settings.roots == "host" and capabilities and capabilities.roots)
    session = (host.session or "") if by_session else ""
    headers = host.headers and settings.forwarded_of(host.headers)
    return SlotKey(upstream.name, host.caller.name, session, capabilities, host.caller.id, headers)


def _division_of(upstream: Upstream) -> object:
    """Everything about a server that goes into `key_for`."""
    settings = upstream.settings
    asks = settings.elicitation, settings.sampling, settings.roots
    return settings.isolation, asks, settings.forward_headers, upstream.is_remote_for_all, upstream.dialect


def relayed_capabilities(upstream: Upstream, host: Host) -> Capabilities:
    """What the server is told of the host: only what it may ask for, and what the gateway can bring back."""
    return _relayed(upstream, host.capabilities, upstream.dialect.stateless, upstream.dialect.sse)


def is_free(upstream: Upstream) -> bool:
    """A stateless HTTP server keeps nothing for a connection, so callers whom it cannot tell apart can use the same."""
    return upstream.dialect.stateless and upstream.is_remote_for_all


@lru_cache(maxsize=1024)
def _relayed(upstream: Upstream, offered: Capabilities, stateless: bool, sse: bool) -> Capabilities:
    settings = upstream.settings
    is_attributable = settings.isolation != "shared" or stateless or (settings.url is not None and not sse)
    elicitation, sampling = settings.elicitation and is_attributable, settings.sampling and is_attributable
    return replace(
        offered,
        forms=offered.forms and elicitation,
        urls=offered.urls and elicitation,
        sampling=offered.sampling and sampling,
        sampling_tools=offered.sampling_tools and sampling,
        roots=offered.roots if settings.roots == "host" else settings.roots != "none",
    )


@lru_cache(maxsize=1024)
def _without_tasks(capabilities: Capabilities) -> Capabilities:
    return replace(capabilities, tasks=False)
