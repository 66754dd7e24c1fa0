"""A host on one two-way connection, stdio or HTTP+SSE, where every message shares the way back."""

import asyncio
import secrets
from collections.abc import Coroutine, Sequence
from typing import Any

from gateway.background import Background
from gateway.hosts.dispatch import Dispatcher
from gateway.hosts.envelope import Headers, session_host, stateless_host
from gateway.hosts.forwarded_headers import CHANGED, forwarded, have_changed
from gateway.hosts.outlet import Outlet
from gateway.hosts.peer import Peer
from gateway.ports import Caller, Host, HostHeaders
from gateway.protocol import from_host, messages
from gateway.protocol.errors import INVALID_REQUEST, MalformedMessage
from gateway.protocol.from_host import Message, Request
from gateway.protocol.revisions import PROTOCOL_VERSION


class Duplex:
    def __init__(self, dispatcher: Dispatcher, outlet: Outlet, caller: Caller, only_server: str | None) -> None:
        self.peer = outlet.peer = Peer()
        self.outlet = outlet
        self.caller = caller
        self._dispatcher = dispatcher
        self._only_server = only_server
        self._tasks = Background()

    def received(self, data: bytes, headers: Headers | None = None) -> None:
        """`headers` are those of the HTTP request that carried it, if one did."""
        names, headers = self._dispatcher.pipeline.in_force.forwarded_headers, headers or {}
        try:
            message = from_host.parse(data)
            is_opening = isinstance(message, Request) and message.method == "initialize"
            if names and self.peer.host and not is_opening and have_changed(self.peer.host, names, headers):
                request_id = message.id if isinstance(message, Request) else None
                raise MalformedMessage(INVALID_REQUEST, CHANGED, request_id=request_id)
            if isinstance(message, list):
                self._start(self._answer_batch(message), None)
            elif isinstance(message, Request) and message.id is not None:
                self._requested(message, forwarded(names, headers))
            else:
                self._dispatcher.absorb(self.peer, message)
        except MalformedMessage as error:
            self.refuse(error)

    def refuse(self, error: MalformedMessage) -> None:
        self.outlet.put(messages.error(error.request_id, error))

    async def finish(self) -> None:
        """Answers what has been asked, now that nothing more will come."""
        self.outlet.peer = None
        self.peer.fail_questions()
        await self._tasks.wait()

    async def close(self) -> None:
        await self._tasks.stop()
        self._end_session()

    def _requested(self, request: Request, headers: HostHeaders) -> None:
        is_stateless = PROTOCOL_VERSION in request.meta
        if request.method == "initialize" and not is_stateless:
            host = session_host(request, self.caller, self._only_server, secrets.token_urlsafe(16))
            host.headers = headers
            self._end_session()
            self.peer.host, host.stream = host, self.outlet
            self._dispatcher.pipeline.open_session(host, self.outlet.notify)
            self.outlet.put(self._dispatcher.welcome(host, request))
        elif self.peer.host and not is_stateless:
            self._start(self._answer(self.peer.host, request), request.id)
        elif request.method == "ping" and not is_stateless:
            self.outlet.put(messages.result(request.id, {}))
        else:
            host = stateless_host(request, self.caller, self._only_server)
            host.headers = headers
            self._start(self._answer(host, request), request.id)

    def _start(self, work: Coroutine[Any, Any, None], request_id: str | int | None) -> None:
        task: asyncio.Task[None] = self._tasks.start(work)
        self.peer.running[task] = request_id
        task.add_done_callback(self.peer.running.pop)

    async def _answer(self, host: Host, request: Request) -> None:
        response, error_code = await self._dispatcher.answer(host, request, self.outlet)
        self.outlet.put(response)
        if request.method == "subscriptions/listen" and error_code is None:
            # The specification describes the end of a listen both ways.
            self.outlet.notify("notifications/cancelled", {"requestId": request.id})

    async def _answer_batch(self, batch: Sequence[Message | MalformedMessage]) -> None:
        try:
            if response := await self._dispatcher.answer_batch(self.peer, batch, self.outlet):
                self.outlet.put(response)
        except MalformedMessage as error:
            self.refuse(error)

    def _end_session(self) -> None:
        if self.peer.host:
            self._dispatcher.pipeline.end_session(self.peer.host)
            self.peer.host = None
