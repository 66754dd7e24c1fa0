"""`/mcp`: streamable HTTP, for hosts of both eras."""

import asyncio
import secrets
from collections.abc import Awaitable, Coroutine
from typing import Any

from gateway.hosts.dispatch import Dispatcher, batch_refusal
from gateway.hosts.envelope import session_host, stateless_host
from gateway.hosts.forwarded_headers import CHANGED, forwarded, have_changed
from gateway.hosts.http import HttpRefusal, HttpRequest
from gateway.hosts.reply import Reply, Waiting
from gateway.hosts.sessions import Session, Sessions
from gateway.ports import Caller
from gateway.protocol import errors, from_host
from gateway.protocol.errors import MalformedMessage
from gateway.protocol.from_host import Message, Request
from gateway.protocol.revisions import PROTOCOL_VERSION, SESSION_REVISIONS

_SESSION_VERSIONS = frozenset({None, *(revision.encode() for revision in SESSION_REVISIONS)})
# To a session host, 404 would mean that its session is lost, so its errors all come with 200.
_STATELESS_STATUS: dict[int | None, int] = {
    errors.METHOD_NOT_FOUND: 404,
    errors.HEADER_MISMATCH: 400,
    errors.MISSING_CAPABILITY: 400,
}
_SETTINGS = ("logging/setLevel", "resources/subscribe", "resources/unsubscribe")
_ALLOW = ((b"allow", b"GET, POST, DELETE"),)

Answering = Coroutine[Any, Any, tuple[bytes | None, int | None]]


class StreamableEndpoint:
    def __init__(self, dispatcher: Dispatcher, waiting: Waiting) -> None:
        self.sessions = Sessions(dispatcher.pipeline)
        self._dispatcher = dispatcher
        self._waiting = waiting
        self._in_force = dispatcher.pipeline.in_force
        self._tracing = dispatcher.pipeline.recorder.tracing

    def serve(self, request: HttpRequest, caller: Caller, only_server: str | None) -> Awaitable[None]:
        method = request.scope["method"]
        if method == "POST":
            return self._post(request, caller, only_server)
        if method not in ("GET", "DELETE") or b"mcp-session-id" not in request.headers:
            problem = "Send MCP messages here by POST. A host that speaks only the older HTTP+SSE connects to /sse."
            raise HttpRefusal(405, problem, _ALLOW)
        return self._get_or_delete(request, caller, only_server)

    async def _get_or_delete(self, request: HttpRequest, caller: Caller, only_server: str | None) -> None:
        session = self._session_of(request, caller, only_server) or await self._adopt(request, caller, only_server)
        if request.scope["method"] == "GET":
            return await self._listen(request, session)
        self.sessions.end(session)
        return await request.respond(200)

    async def _post(self, request: HttpRequest, caller: Caller, only_server: str | None) -> None:
        message = from_host.parse(request.body or b"")
        if self._tracing is not None:
            for member in message if isinstance(message, list) else [message]:
                if isinstance(member, Request):
                    member.headers = request.headers
        is_stateless = request.headers.get(b"mcp-protocol-version") not in _SESSION_VERSIONS
        if isinstance(message, Request):
            if PROTOCOL_VERSION in message.meta:
                is_stateless = True
            elif message.method == "initialize" and message.id is not None:
                return await self._initialize(request, message, caller, only_server)

        if is_stateless:
            if isinstance(message, list):
                raise batch_refusal()
            if not isinstance(message, Request) or message.id is None:
                return await request.respond(202)
            host, reply = stateless_host(message, caller, only_server, request.headers), Reply(request)
            if names := self._in_force.forwarded_headers:
                host.headers = forwarded(names, request.headers)
            return await self._attend(reply, self._dispatcher.answer(host, message, reply), None, message.id)

        session = self._session_of(request, caller, only_server) or await self._adopt(request, caller, only_server)
        if (names := self._in_force.forwarded_headers) and have_changed(session.host, names, request.headers):
            raise HttpRefusal(404, CHANGED)
        reply = Reply(request, session)
        if isinstance(message, list):
            request_id, answering = None, self._answer_batch(session, message, reply)
        elif isinstance(message, Request) and message.id is not None:
            request_id, answering = message.id, self._dispatcher.answer(session.host, message, reply)
        else:
            self._dispatcher.absorb(session, message)
            return await request.respond(202)
        await self._attend(reply, answering, session, request_id)
        if self.sessions.keeper and (isinstance(message, list) or message.method in _SETTINGS):
            self.sessions.keeper.changed(session)
        return None

    async def _attend(
        self, reply: Reply, answering: Answering, session: Session | None, request_id: str | int | None
    ) -> None:
        task = asyncio.current_task()
        assert task
        if session:
            session.running[task] = request_id
        else:
            # Closing the response is how a stateless host cancels.
            reply.on_hangup = task.cancel
        self._waiting.add(reply)
        try:
            response, error_code = await answering
        except asyncio.CancelledError:
            # A cancelled request gets a stream that ends with no response in it.
            response, error_code = None, None
            reply.keep_alive()
        finally:
            self._waiting.remove(reply)
            reply.stop_watching()
            if session:
                del session.running[task]
        await reply.finish(response, 200 if session else _STATELESS_STATUS.get(error_code, 200))

    async def _answer_batch(
        self, session: Session, batch: list[Message | MalformedMessage], reply: Reply
    ) -> tuple[bytes | None, int | None]:
        return await self._dispatcher.answer_batch(session, batch, reply), None

    async def _initialize(
        self, request: HttpRequest, message: Request, caller: Caller, only_server: str | None
    ) -> None:
        host = session_host(message, caller, only_server, secrets.token_urlsafe(24))
        host.headers = forwarded(self._in_force.forwarded_headers, request.headers)
        session = self.sessions.open(host)
        welcome = self._dispatcher.welcome(session.host, message)
        given = self.sessions.keeper.id_for(session) if self.sessions.keeper else session.id
        await request.respond(200, welcome, ((b"mcp-session-id", given.encode()),))

    async def _listen(self, request: HttpRequest, session: Session) -> None:
        if not request.accepts_events:
            raise HttpRefusal(406, "A GET opens an event stream. Send `Accept: text/event-stream`.")
        stream = Reply(request, session)
        stream.keep_alive()
        hangup = stream.watch()
        session.attach(stream)
        self._waiting.add(stream)
        try:
            await asyncio.wait([hangup])
        finally:
            self._waiting.remove(stream)
            session.detach(stream)
        await stream.finish(None)

    def _session_of(self, request: HttpRequest, caller: Caller, only_server: str | None) -> Session | None:
        session_id = request.headers.get(b"mcp-session-id")
        if session_id is None:
            raise HttpRefusal(400, "The Mcp-Session-Id header is missing. Send `initialize` first.")
        if session := self.sessions.find(session_id.partition(b".")[0].decode("latin-1"), caller, only_server):
            session.host.caller = caller
        return session

    async def _adopt(self, request: HttpRequest, caller: Caller, only_server: str | None) -> Session:
        keeper, given = self.sessions.keeper, request.headers[b"mcp-session-id"].decode("latin-1")
        headers = forwarded(self._in_force.forwarded_headers, request.headers)
        if session := keeper and await keeper.adopt(given, caller, only_server, headers):
            return session
        raise HttpRefusal(404, "Session not found. Send `initialize` again.")
