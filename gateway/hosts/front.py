"""The ASGI application. MCP requests are served here directly; the rest go to the site."""

import time
from collections.abc import Awaitable, Callable
from typing import Protocol

from gateway.hosts.admission import Admission, preflight_headers
from gateway.hosts.dispatch import Dispatcher
from gateway.hosts.http import Hangup, HttpRefusal, HttpRequest, Receive, Scope, Send
from gateway.hosts.http_sse import SseEndpoint
from gateway.hosts.reply import Waiting
from gateway.hosts.sign_in import SignIn
from gateway.hosts.streamable import StreamableEndpoint
from gateway.pipeline.held_bytes import SMALL_REQUEST
from gateway.pipeline.pipeline import Pipeline
from gateway.pipeline.refusal import Refusal
from gateway.ports import Caller
from gateway.protocol.errors import MalformedMessage

Application = Callable[[Scope, Receive, Send], Awaitable[None]]
Endpoint = Callable[[HttpRequest, Caller, str | None], Awaitable[None]]

# Probes come under whatever name the platform uses, and reveal nothing.
_PROBES = ("/healthz", "/readyz")


class Router(Protocol):
    """Each is true if another replica has served the request."""

    async def pass_message(self, request: HttpRequest, caller: Caller, only_server: str | None) -> bool: ...

    async def pass_page(self, request: HttpRequest) -> bool: ...


class Front:
    def __init__(self, pipeline: Pipeline, sign_in: SignIn, site: Application) -> None:
        dispatcher, waiting = Dispatcher(pipeline), Waiting(pipeline)
        self._pipeline = pipeline
        self._sign_in = sign_in
        self._site = site
        self._admission = Admission(pipeline.in_force.setup.config)
        self._streamable = StreamableEndpoint(dispatcher, waiting)
        self.sessions = self._streamable.sessions
        self.router: Router | None = None
        self._sse = SseEndpoint(dispatcher, waiting)
        # How many times the callers have changed.
        self._changes = 0
        pipeline.on_reload.append(self._reloaded)
        pipeline.on_callers_changed.append(self._callers_changed)
        self._endpoints: dict[str, Endpoint] = {"mcp": self._streamable.serve, "sse": self._sse.serve}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = HttpRequest(scope, receive, send)
        first, _, server = scope["path"].strip("/").partition("/")
        endpoint = self._endpoints.get(first)
        try:
            if scope["path"] not in _PROBES:
                self._admission.check(request)
            if endpoint is None:
                if not (self.router and await self.router.pass_page(request)):
                    await self._site(scope, receive, send)
            elif scope["method"] == "OPTIONS":
                await request.respond(204, headers=preflight_headers(request))
            else:
                authorization = request.headers.get(b"authorization", b"")
                caller = self._sign_in.known(authorization) or await self._identify(authorization, request.address)
                changes = self._changes
                if server:
                    self._require_server(caller, server)
                if request.body is None or len(request.body) > self._pipeline.limits.request_size:
                    await self._read(request, caller.name)
                if self.router and await self.router.pass_message(request, caller, server or None):
                    return
                if self._changes != changes:
                    # Their access changed while the body was read, or while their replica was looked for.
                    caller = await self._identify(authorization, request.address)
                await endpoint(request, caller, server or None)
        except HttpRefusal as refusal:
            await request.refuse(refusal)
        except MalformedMessage as error:
            await request.refuse(HttpRefusal(400, error))
        except Hangup:
            pass

    def maintain(self) -> None:
        self._sign_in.maintain()
        self.sessions.expire()
        self._pipeline.in_force.directory.tokens.maintain()
        now = time.time()
        self.end_streams_of(lambda caller: caller.expires <= now)
        self._pipeline.end_listens_expired_by(now)

    async def end_streams(self) -> None:
        """Streams that only listen would otherwise hold up a shutdown."""
        for session in self.sessions.by_id.values():
            session.end_streams()
        await self._sse.drain()

    def _reloaded(self) -> None:
        self._admission = Admission(self._pipeline.in_force.setup.config)

    def _callers_changed(self) -> None:
        self._changes += 1
        current = self._pipeline.in_force.directory.current
        self.end_streams_of(lambda caller: current(caller) is None)
        for duplex, _ in self._sse.open.values():
            duplex.caller = current(duplex.caller) or duplex.caller

    def end_streams_of(self, is_out: Callable[[Caller], bool]) -> None:
        """A session itself stays, for its host to carry on with a new credential."""
        for session in self.sessions.by_id.values():
            if session.streams and is_out(session.host.caller):
                session.end_streams()
        for duplex, stream in self._sse.open.values():
            if is_out(duplex.caller):
                stream.end()

    async def _identify(self, authorization: bytes, address: str) -> Caller:
        caller = await self._sign_in.identify(authorization, address)
        if not caller.persona:
            raise self._sign_in.without_persona(caller, address)
        return caller

    async def _read(self, request: HttpRequest, caller: str) -> None:
        held, limits, taken = self._pipeline.held_bytes, self._pipeline.limits, 0

        def count(size: int) -> None:
            nonlocal taken
            # A small one must get through, as it may be what cancels the large.
            if size > SMALL_REQUEST:
                more, taken = size - taken, size
                held.take(caller, more, limits)

        try:
            await request.read(limits.request_size, count)
        except Refusal as refusal:
            raise HttpRefusal(429, refusal, ((b"retry-after", b"1"),)) from None
        finally:
            held.give_back(caller, taken)

    def _require_server(self, caller: Caller, server: str) -> None:
        policy = self._pipeline.in_force.policy
        if server not in policy.catalog.offers or policy.decide_server(caller.persona, server).effect != "allow":
            raise HttpRefusal(404, f"There is no server {server[:100]!r} here. Use /mcp for all of them.")
