"""The sessions of HTTP hosts: bound to their caller, capped, and ended when idle."""

import time
from collections import OrderedDict
from typing import Protocol

from gateway.hosts.http import HttpRefusal
from gateway.hosts.peer import Peer
from gateway.hosts.reply import Reply
from gateway.pipeline.pipeline import Pipeline
from gateway.ports import Caller, Host, HostHeaders
from gateway.protocol import messages
from gateway.protocol.rawjson import Object

_MAX_STREAMS = 4
# Notifications kept while no stream is open: enough for the moment between `initialized` and the first GET.
_MAX_HELD = 16
_MAX_HELD_SIZE = 1024


class Session(Peer):
    __slots__ = ("_held", "good_until", "id", "last_used", "streams")
    host: Host

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.id = host.session or ""
        self.last_used = time.monotonic()
        # Until when another replica would take it over, in Unix seconds.
        self.good_until = 0.0
        self.streams: list[Reply] = []
        self._held: list[bytes] = []

    @property
    def is_idle(self) -> bool:
        return not self.running and not self.streams

    def notify(self, method: str, params: Object) -> None:
        if self.streams:
            return self.streams[-1].notify(method, params)
        message = messages.notification(method, params)
        if len(message) <= _MAX_HELD_SIZE and message not in self._held:
            self._held = [*self._held, message][-_MAX_HELD:]
        return None

    def attach(self, stream: Reply) -> None:
        """Each message goes on one stream only: the newest."""
        self.streams.append(stream)
        self.host.stream = stream
        for surplus in self.streams[:-_MAX_STREAMS]:
            surplus.stop_watching()
        held, self._held = self._held, []
        for message in held:
            stream.put(message)

    def detach(self, stream: Reply) -> None:
        self.streams.remove(stream)
        self.host.stream = self.streams[-1] if self.streams else None
        self.last_used = time.monotonic()

    def end_streams(self) -> None:
        for stream in self.streams:
            stream.end()


class Keeper(Protocol):
    """What lets a session outlive its replica."""

    def id_for(self, session: Session) -> str:
        """The session's own id, a dot, and whatever else its host is to bring back."""

    def changed(self, session: Session) -> None: ...

    def ended(self, session: Session) -> None: ...

    async def adopt(
        self, given: str, caller: Caller, only_server: str | None, headers: HostHeaders
    ) -> Session | None: ...


class Sessions:
    def __init__(self, pipeline: Pipeline) -> None:
        self.keeper: Keeper | None = None
        self._pipeline = pipeline
        # Least recently used first.
        self.by_id: OrderedDict[str, Session] = OrderedDict()
        self._by_caller: dict[str, OrderedDict[str, Session]] = {}

    def open(self, host: Host) -> Session:
        limits, caller = self._pipeline.limits, host.caller.name
        self._make_room(self._by_caller.get(caller, OrderedDict()), limits.sessions_per_caller, "This caller")
        self._make_room(self.by_id, limits.sessions, "The gateway")
        session = Session(host)
        self.by_id[session.id] = self._by_caller.setdefault(caller, OrderedDict())[session.id] = session
        self._pipeline.open_session(host, session.notify)
        return session

    def find(self, session_id: str, caller: Caller, only_server: str | None) -> Session | None:
        own = self._by_caller.get(caller.name)
        session = own and own.get(session_id)
        if not own or not session or session.host.only_server != only_server or session.host.caller.id != caller.id:
            return None
        session.last_used = time.monotonic()
        own.move_to_end(session_id)
        self.by_id.move_to_end(session_id)
        return session

    def end(self, session: Session) -> None:
        if self.keeper:
            self.keeper.ended(session)
        self._remove(session)

    def give_up(self, caller: str) -> None:
        """Their sessions go on at another replica."""
        for session in list(self._by_caller.get(caller, OrderedDict()).values()):
            self._remove(session)

    def _remove(self, session: Session) -> None:
        caller = session.host.caller.name
        del self.by_id[session.id], self._by_caller[caller][session.id]
        if not self._by_caller[caller]:
            del self._by_caller[caller]
        session.cancel_all()
        session.end_streams()
        self._pipeline.end_session(session.host)

    def expire(self) -> None:
        now = time.monotonic()
        while (
            self.by_id
            and (oldest := next(iter(self.by_id.values()))).last_used < now - self._pipeline.limits.session_idle
        ):
            if oldest.is_idle:
                self.end(oldest)
            else:
                oldest.last_used = now
                self.by_id.move_to_end(oldest.id)

    def _make_room(self, sessions: OrderedDict[str, Session], limit: int, whose: str) -> None:
        if len(sessions) >= limit:
            idle = next((session for session in sessions.values() if session.is_idle), None)
            if idle is None:
                problem = f"{whose} has {limit} sessions in use, the most allowed. End one, or try again later."
                raise HttpRefusal(429, problem, ((b"retry-after", b"10"),))
            self.end(idle)
