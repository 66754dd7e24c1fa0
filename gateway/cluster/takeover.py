"""Sessions that outlive their replica. The id says what `initialize` said, and the database what has changed since."""

import time
from contextlib import suppress
from itertools import islice

import msgspec
from mcp.server.request_state import AESGCMRequestStateCodec, InvalidRequestState

from gateway.background import Background
from gateway.cluster.members import Members
from gateway.hosts.sessions import Session, Sessions
from gateway.pipeline.audience import UPDATED
from gateway.pipeline.pipeline import Pipeline
from gateway.ports import Caller, Host, HostHeaders
from gateway.protocol.capabilities import Capabilities
from gateway.protocol.errors import INTERNAL_ERROR, RpcError
from gateway.protocol.from_host import Request
from gateway.protocol.offer import LISTS
from gateway.protocol.rawjson import Object
from gateway.store import sessions as table
from gateway.store.database import Database, StoreUnavailable
from gateway.store.sessions import Stored

# A session in use is renewed for this many times `limits.session_idle`, so that it is seldom written.
_RENEWAL = 1.5
_MAX_UNWRITTEN = 100_000
_WRITTEN_AT_ONCE = 1000


class _Sealed(msgspec.Struct, array_like=True):
    session: str
    owner: str
    expires: float
    caller: str
    revision: str
    only_server: str | None
    capabilities: Capabilities
    name: str | None
    version: str | None


class _Settings(msgspec.Struct):
    log_level: str | None = None
    subscriptions: list[str] = []


class _Nobody:
    def notify(self, method: str, params: Object) -> None:
        pass

    async def ask(self, method: str, params: Object) -> Object:
        raise RpcError(INTERNAL_ERROR, "The host cannot be asked now")


class Takeover:
    def __init__(
        self, database: Database, members: Members, pipeline: Pipeline, sessions: Sessions, key: bytes
    ) -> None:
        self._database = database
        self._members = members
        self._pipeline = pipeline
        self._sessions = sessions
        self._codec = AESGCMRequestStateCodec([key + b" sessions"])
        self._unwritten: dict[str, Stored] = {}
        self._renewal_due = 0.0
        self._tasks = Background()

    def id_for(self, session: Session) -> str:
        host, session.good_until = session.host, self._new_expiry()
        about = host.caller.id, host.revision, host.only_server, host.capabilities, host.name, host.version
        sealed = _Sealed(session.id, self._members.own.id, int(session.good_until), *about)
        return f"{session.id}.{self._codec.seal(msgspec.msgpack.encode(sealed))}"

    def owner_of(self, given: str) -> str | None:
        return sealed.owner if (sealed := self._open(given)) else None

    def changed(self, session: Session) -> None:
        if listener := self._pipeline.subscriptions.sessions.get(session.id):
            settings = _Settings(session.host.log_level, list(listener.subscriptions))
            session.good_until = self._new_expiry()
            self._write_soon(session.id, Stored(msgspec.json.encode(settings).decode(), session.good_until))

    def ended(self, session: Session) -> None:
        self._write_soon(session.id, Stored(None, session.good_until))

    async def adopt(self, given: str, caller: Caller, only_server: str | None, headers: HostHeaders) -> Session | None:
        sealed = self._open(given)
        if sealed is None or (sealed.caller, sealed.only_server) != (caller.id, only_server):
            return None
        stored = self._unwritten.get(sealed.session) or await self._stored(sealed)
        if stored.settings is None or stored.expires < time.time():
            return None
        if session := self._sessions.find(sealed.session, caller, only_server):
            return session
        settings = msgspec.json.decode(stored.settings, type=_Settings)
        about = sealed.capabilities, sealed.name, sealed.version, sealed.session, settings.log_level
        session = self._sessions.open(Host(caller, sealed.revision, only_server, *about, headers=headers))
        session.good_until = stored.expires
        self._tasks.start(self._catch_up(session, settings.subscriptions))
        return session

    async def write_down(self) -> None:
        """Raises `StoreUnavailable`."""
        if is_due := time.monotonic() >= self._renewal_due:
            self._renew()
        while batch := dict(islice(self._unwritten.items(), _WRITTEN_AT_ONCE)):
            await self._database.write_off_loop(table.store, batch)
            self._unwritten = {key: row for key, row in self._unwritten.items() if batch.get(key) is not row}
        if is_due:
            await self._database.write_off_loop(table.forget_old)

    async def close(self) -> None:
        await self._tasks.stop()

    def _open(self, given: str) -> _Sealed | None:
        session, _, rest = given.partition(".")
        with suppress(InvalidRequestState, msgspec.DecodeError):
            sealed = msgspec.msgpack.decode(self._codec.unseal(rest), type=_Sealed)
            return sealed if sealed.session == session else None
        return None

    async def _stored(self, sealed: _Sealed) -> Stored:
        as_issued = Stored("{}", sealed.expires)
        if not self._members.failure:
            with suppress(StoreUnavailable):
                return await self._database.read_off_loop(table.stored, sealed.session) or as_issued
        # One that began here and is not here has ended.
        return as_issued._replace(settings=None) if sealed.owner == self._members.own.id else as_issued

    async def _catch_up(self, session: Session, uris: list[str]) -> None:
        """Its subscriptions are judged and recorded like new ones. Anything may have changed meanwhile."""
        offered = self._pipeline.introduction(session.host)["capabilities"]
        for name in filter(offered.__contains__, LISTS):
            session.notify(f"notifications/{name}/list_changed", {})
        for uri in uris:
            with suppress(RpcError):
                request = Request(None, "resources/subscribe", {"uri": uri}, {"uri": uri}, {}, 0)
                await self._pipeline.serve(session.host, request, _Nobody())
            session.notify(UPDATED, {"uri": uri})

    def _renew(self) -> None:
        idle, now = self._pipeline.limits.session_idle, time.monotonic()
        self._renewal_due, offset = now + min(idle / 4, 60), time.time() - now
        for session in self._sessions.by_id.values():
            if session.good_until < offset + (session.last_used if session.is_idle else now) + idle:
                self.changed(session)

    def _new_expiry(self) -> float:
        return time.time() + _RENEWAL * self._pipeline.limits.session_idle

    def _write_soon(self, session_id: str, row: Stored) -> None:
        if session_id in self._unwritten or len(self._unwritten) < _MAX_UNWRITTEN:
            self._unwritten[session_id] = row
            self._pipeline.pool.on_change()
