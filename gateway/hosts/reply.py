"""A response that is plain JSON unless something must be sent ahead of it, and then is an event stream."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from gateway.hosts.http import HttpRequest
from gateway.hosts.outlet import Outlet
from gateway.hosts.peer import Peer
from gateway.pipeline.pipeline import Pipeline
from gateway.protocol.framing import as_event

_EVENT_STREAM = (
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
)
_COMMENT = b": open\n\n"
_WATCH_AFTER_SECONDS = 0.05
_SWEEP_SECONDS = 10


class Reply(Outlet):
    __slots__ = ("_has_started", "_request", "_watching", "is_stream", "on_hangup", "quiet_sweeps")

    def __init__(self, request: HttpRequest, peer: Peer | None = None) -> None:
        super().__init__(peer)
        self.on_hangup: Callable[[], Any] | None = None
        self.quiet_sweeps = 0
        self._request = request
        self.is_stream = self._has_started = False
        self._watching: asyncio.Task[None] | None = None

    def frame(self, message: bytes) -> bytes:
        return as_event(message)

    def put_framed(self, data: bytes) -> None:
        if self.is_stream or self._request.accepts_events:
            self.is_stream, self.quiet_sweeps = True, 0
            super().put_framed(data)

    async def ask(self, method: str, params: dict[str, Any]) -> dict[str, Any]:
        if not self._request.accepts_events:
            self.peer = None
        return await super().ask(method, params)

    def keep_alive(self) -> None:
        if not self.queued:
            self.put_framed(_COMMENT)

    async def write(self, data: bytes) -> None:
        request = self._request
        if not self._has_started:
            self._has_started = True
            headers = [*_EVENT_STREAM, *request.reply_headers]
            await request.send({"type": "http.response.start", "status": 200, "headers": headers})
        await request.send({"type": "http.response.body", "body": data, "more_body": True})

    def watch(self) -> "asyncio.Task[None]":
        """Done when the host hangs up."""
        self._watching = self._watching or asyncio.create_task(self._await_hangup())
        return self._watching

    def stop_watching(self) -> None:
        self.on_hangup = None
        if self._watching:
            self._watching.cancel()
            # Its traceback leads back here, and such cycles would pile up for long collections.
            self._watching = None

    def end(self) -> None:
        """Of a stream that only listens. What is queued still goes out."""
        self.is_gone = True
        self.stop_watching()

    def finish(self, response: bytes | None, status: int = 200) -> Awaitable[None]:
        """With no response, an empty stream or 202 ends the request."""
        if self.is_stream and response:
            self.put(response)
        self.is_gone = True
        if self._has_started:
            return self._end_stream()
        if self.is_stream:
            return self._request.respond(200, self.unqueue(), (), _EVENT_STREAM)
        return self._request.respond(status if response else 202, response or b"")

    async def _end_stream(self) -> None:
        await self.drain()
        await self._request.send({"type": "http.response.body", "body": b""})

    async def _await_hangup(self) -> None:
        while (await self._request.receive())["type"] != "http.disconnect":
            pass
        self.is_gone = True
        if self.on_hangup:
            self.on_hangup()


class Waiting:
    """Replies that are not finished. Two shared timers serve them all, so that a quick call pays for none."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._young: set[Reply] = set()
        self._old: set[Reply] = set()
        self._is_aging = self._is_sweeping = False

    def add(self, reply: Reply) -> None:
        self._young.add(reply)
        if not self._is_aging:
            self._is_aging = True
            asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, self._age)

    def remove(self, reply: Reply) -> None:
        self._young.discard(reply)
        self._old.discard(reply)

    def _age(self) -> None:
        for reply in self._young:
            reply.watch()
        self._old |= self._young
        self._young, self._is_aging = set(), False
        self._sweep_later()

    def _sweep_later(self) -> None:
        if self._old and not self._is_sweeping:
            self._is_sweeping = True
            asyncio.get_running_loop().call_later(_SWEEP_SECONDS, self._sweep)

    def _sweep(self) -> None:
        silence = self._pipeline.limits.silence
        for reply in self._old:
            reply.quiet_sweeps += 1
            if reply.quiet_sweeps * _SWEEP_SECONDS >= (2 * _SWEEP_SECONDS if reply.is_stream else silence):
                reply.keep_alive()
        self._is_sweeping = False
        self._sweep_later()
