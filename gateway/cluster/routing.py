"""Which replica serves a request. One that depends on nothing kept in memory is served where it arrives."""

import asyncio
import re
from contextlib import suppress
from time import monotonic
from typing import Any

from gateway.cluster.channel import MISDIRECTED
from gateway.cluster.homes import Homes
from gateway.cluster.members import Members
from gateway.cluster.passing import COPY, Passing
from gateway.cluster.takeover import Takeover
from gateway.cluster.waking import Waking
from gateway.hosts.http import HttpRefusal, HttpRequest
from gateway.pipeline.pipeline import Pipeline
from gateway.pipeline.seals import RoundState
from gateway.pipeline.throttles import has_own_limits
from gateway.ports import Caller, Host
from gateway.protocol import from_host
from gateway.protocol.errors import INTERNAL_ERROR, RpcError
from gateway.protocol.from_host import Answer, Request
from gateway.protocol.offer import LISTING, Kind
from gateway.protocol.revisions import STATELESS
from gateway.store.replicas import Member
from gateway.upstreams.failures import NotDelivered
from gateway.upstreams.pool import is_free

# Longer than it takes to give up a replica that has frozen.
_PATIENCE_SECONDS = 20
_RETRY_SECONDS = 0.2
_FROM_THE_LOCK = frozenset({b"server/discover", *(method.encode() for method, _ in LISTING.values())})
_NAMED: dict[bytes | None, Kind] = {b"tools/call": "tools", b"prompts/get": "prompts"}
_VISIT, _SIGNING_IN = (re.compile(rb"\bwicket_%b=(\w+)\." % name) for name in (b"visit", b"signing_in"))


class Router:
    def __init__(
        self, pipeline: Pipeline, members: Members, homes: Homes, takeover: Takeover, passing: Passing, waking: Waking
    ) -> None:
        self._pipeline = pipeline
        self._members = members
        self._homes = homes
        self._takeover = takeover
        self._passing = passing
        self._waking = waking

    async def pass_message(self, request: HttpRequest, caller: Caller, only_server: str | None) -> bool:
        """False if it is to be served here."""
        if COPY in request.headers and request.is_passed:
            return False
        body = request.body or b""
        if self._waking.is_behind:
            await self._waking.wait()
        session, own = request.headers.get(b"mcp-session-id"), self._members.own.id
        is_bound = session is not None or self._needs_home(request, body, caller, only_server)
        if session is None and (state := self._round_in(body)) and (state.parked or not is_bound):
            if state.owner == own:
                return False
            if await self._pass_to_issuer(request, body, state):
                return True
        if not is_bound:
            return False
        if session and not request.is_passed and self._homes.known(caller.name) is None:
            self._homes.remember(caller.name, self._takeover.owner_of(session.decode("latin-1")) or "")
        if await self._pass_home(request, body, caller.name):
            return True
        if session and body:
            await self._copy_to_stopping(request, body)
        return False

    async def pass_page(self, request: HttpRequest) -> bool:
        """A sign-in to the dashboard is kept by the replica that its cookie names."""
        path = request.scope["path"]
        if request.is_passed or not path.startswith("/ui") or path.startswith("/ui/static/"):
            return False
        found = (_SIGNING_IN if path.startswith("/ui/oidc/") else _VISIT).search(request.headers.get(b"cookie", b""))
        owner = self._members.others.get(found[1].decode()) if found else None
        if owner is None or owner.is_stopping:
            return False
        await self._passing.page(request, owner)
        return True

    def _needs_home(self, request: HttpRequest, body: bytes, caller: Caller, only_server: str | None) -> bool:
        """By its headers, which are refused later unless they match its body."""
        in_force, upstreams, method = self._pipeline.in_force, self._pipeline.pool.upstreams, None
        if request.headers.get(b"mcp-protocol-version") == STATELESS.encode():
            method = request.headers.get(b"mcp-method")
        if method in _FROM_THE_LOCK:
            return in_force.follows_servers
        if method is None or method.startswith(b"tasks/") or b'/tasks"' in body:
            return True
        is_counted_here = in_force.has_limits_or_hooks and not self._pipeline.throttles.is_shared
        if is_counted_here and has_own_limits(in_force.setup.config, caller):
            return True
        name = request.headers.get(b"mcp-name", b"").decode("latin-1")
        if method in _NAMED and (entry := in_force.policy.find(only_server, _NAMED[method], name)):
            return not is_free(upstreams[entry.server])
        return not all(is_free(upstreams[name]) for name in in_force.view(Host(caller, STATELESS, only_server)).servers)

    def _round_in(self, body: bytes) -> RoundState | None:
        message: Any = from_host.parse(body) if b'"requestState"' in body else None
        token = message.params.get("requestState") if isinstance(message, Request) else None
        return self._pipeline.seals.peek(token) if isinstance(token, str) else None

    async def _pass_to_issuer(self, request: HttpRequest, body: bytes, state: RoundState) -> bool:
        """It has the parked call, or knows that the call has been charged."""
        issuer = self._members.others.get(state.owner)
        if issuer and not request.is_passed and (state.parked or not issuer.is_stopping):
            with suppress(NotDelivered):
                await self._passing.message(request, body, issuer)
                return True
        return False

    async def _pass_home(self, request: HttpRequest, body: bytes, caller: str) -> bool:
        deadline = monotonic() + _PATIENCE_SECONDS
        if request.is_passed:
            self._homes.doubt(caller)
        home: Member | None = self._homes.known(caller) or await self._homes.find(caller)
        pause = 0.0
        while home is None or home.id != self._members.own.id:
            if request.is_passed:
                raise HttpRefusal(MISDIRECTED, "This is not the caller's home.")
            with suppress(NotDelivered):
                if home:
                    await self._passing.message(request, body, home)
                    return True
            if monotonic() > deadline:
                problem = "The replica that serves this caller cannot be reached. The request did not run; try again."
                self._passing.report(home)
                raise HttpRefusal(503, RpcError(INTERNAL_ERROR, problem), ((b"retry-after", b"5"),))
            self._homes.doubt(caller)
            await asyncio.sleep(pause)
            home, pause = await self._homes.find(caller), _RETRY_SECONDS
        return False

    async def _copy_to_stopping(self, request: HttpRequest, body: bytes) -> None:
        """A replica that is stopping still has the calls that it began, and the questions that they asked."""
        if stopping := [member for member in self._members.others.values() if member.is_stopping]:
            message = from_host.parse(body)
            if isinstance(message, Answer) or getattr(message, "method", None) == "notifications/cancelled":
                await asyncio.gather(*(self._passing.copy(request, body, member) for member in stopping))
