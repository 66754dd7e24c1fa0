"""`/sse`: the HTTP+SSE transport of 2024-11-05. A GET holds the way back, and names the address to POST to."""

import asyncio
import secrets
from collections import Counter
from urllib.parse import parse_qs

from gateway.hosts.dispatch import Dispatcher
from gateway.hosts.duplex import Duplex
from gateway.hosts.http import HttpRefusal, HttpRequest
from gateway.hosts.outlet import MAX_QUEUED
from gateway.hosts.reply import Reply, Waiting
from gateway.ports import Caller
from gateway.protocol.framing import as_event


class SseEndpoint:
    def __init__(self, dispatcher: Dispatcher, waiting: Waiting) -> None:
        self.open: dict[str, tuple[Duplex, Reply]] = {}
        self._dispatcher = dispatcher
        self._waiting = waiting
        self._by_caller: Counter[str] = Counter()

    async def serve(self, request: HttpRequest, caller: Caller, only_server: str | None) -> None:
        session_id = parse_qs(request.scope["query_string"].decode("latin-1")).get("session", [None])[0]
        if request.scope["method"] == "GET":
            return await self._hold(request, caller, only_server)
        if request.scope["method"] != "POST" or session_id is None:
            raise HttpRefusal(405, "Open this with GET. For streamable HTTP, use /mcp.", ((b"allow", b"GET"),))
        duplex, stream = self.open.get(session_id, (None, None))
        if duplex is None or stream is None or duplex.caller.id != caller.id:
            raise HttpRefusal(404, "Session not found. Open /sse again.")
        if stream.queued > MAX_QUEUED:
            raise HttpRefusal(429, "Earlier answers are still unread. Read the event stream, then send this again.")
        duplex.caller = caller
        if duplex.peer.host:
            duplex.peer.host.caller = caller
        duplex.received(request.body or b"", request.headers)
        return await request.respond(202)

    async def drain(self) -> None:
        async def finish(duplex: Duplex, stream: Reply) -> None:
            await duplex.finish()
            stream.stop_watching()

        await asyncio.gather(*(finish(*pair) for pair in self.open.values()))

    async def _hold(self, request: HttpRequest, caller: Caller, only_server: str | None) -> None:
        limits = self._dispatcher.pipeline.limits
        if len(self.open) >= limits.sessions or self._by_caller[caller.name] >= limits.sessions_per_caller:
            raise HttpRefusal(429, "Too many event streams are open. Close one, or try again later.")
        if not request.accepts_events:
            raise HttpRefusal(406, "This is an event stream. Send `Accept: text/event-stream`.")
        session_id, stream = secrets.token_urlsafe(24), Reply(request)
        duplex = Duplex(self._dispatcher, stream, caller, only_server)
        # Relative, so that it holds behind a proxy that adds a path.
        stream.put_framed(as_event(b"?session=" + session_id.encode(), b"endpoint"))
        self.open[session_id] = duplex, stream
        self._by_caller[caller.name] += 1
        self._waiting.add(stream)
        try:
            await asyncio.wait([stream.watch()])
        finally:
            self._waiting.remove(stream)
            self._by_caller -= Counter([caller.name])
            del self.open[session_id]
            await duplex.close()
        await stream.finish(None)
