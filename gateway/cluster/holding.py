"""Running the servers that are held to this replica, for callers whose home is another."""

import asyncio
import secrets
from contextlib import suppress

from gateway.cluster.channel import MISDIRECTED
from gateway.hosts.http import HttpRefusal, HttpRequest
from gateway.hosts.outlet import MAX_QUEUED
from gateway.hosts.reply import Reply, Waiting
from gateway.pipeline.pipeline import Pipeline
from gateway.protocol import from_server, messages
from gateway.protocol.errors import INTERNAL_ERROR, RpcError
from gateway.protocol.framing import Oversized, as_event
from gateway.upstreams.failures import UpstreamFailure
from gateway.upstreams.http_client import too_large
from gateway.upstreams.server import Upstream
from gateway.upstreams.transport import Exchange, Transport


class _Process:
    """Passes what the process says to the replica that it runs for."""

    def __init__(self, upstream: Upstream, stream: Reply) -> None:
        self.upstream = upstream
        self.stream = stream
        self.transport: Transport | None = None

    def received(self, frame: bytes | Oversized, origin: Exchange | None) -> None:
        limit = self.upstream.limits.reply_size
        if self.stream.queued > limit + MAX_QUEUED:
            self.lost("it wrote faster than it could be read")
        elif isinstance(frame, Oversized):
            refusal = RpcError(INTERNAL_ERROR, f"The server {self.upstream.name} failed: {too_large(limit)}.")
            self.stream.put(messages.error(from_server.reply_id_of(frame), refusal))
        elif frame.strip():
            self.stream.put(frame)

    def missed(self) -> None:
        pass

    def ending(self) -> None:
        self.stream.put_framed(as_event(b"soon", b"ending"))

    def lost(self, reason: str) -> None:
        self.stream.put_framed(as_event(reason.encode(), b"lost"))
        self.stream.end()


class Holding:
    def __init__(self, pipeline: Pipeline, own_name: str) -> None:
        self.processes: dict[str, _Process] = {}
        self.is_ending = False
        self._pipeline = pipeline
        self._own_name = own_name
        self._waiting = Waiting(pipeline)
        self._turns: set[Reply] = set()

    async def run(self, request: HttpRequest, server: str, caller: str) -> None:
        process = _Process(self._held_here(server), stream := Reply(request))
        self.processes[name := secrets.token_hex(8)] = process
        self._waiting.add(stream)
        try:
            failure = await self._start(process, caller)
            stream.put_framed(as_event(b"/replica/input?process=" + name.encode(), b"endpoint"))
            if failure:
                process.lost(failure)
            else:
                await asyncio.wait([stream.watch()])
        finally:
            self._waiting.remove(stream)
            if process.transport:
                await process.transport.close()
            del self.processes[name]
        await stream.finish(None)

    async def take_input(self, request: HttpRequest, process: str) -> None:
        # The gateway adds to what a host sent.
        message, found = await request.read(2 * self._pipeline.limits.request_size), self.processes.get(process)
        if found is None or found.transport is None:
            raise HttpRefusal(404, "There is no such process.")
        try:
            await found.transport.send(message, None)
        except UpstreamFailure:
            raise HttpRefusal(429, "It has stopped reading its input.") from None
        await request.respond(202)

    async def lend_turn(self, request: HttpRequest, server: str) -> None:
        """The response begins when the turn comes, and the turn ends when it is closed."""
        turns, stream, task = self._held_here(server).write_turns, Reply(request), asyncio.current_task()
        assert turns and task
        stream.on_hangup = task.cancel
        hangup = stream.watch()
        with suppress(asyncio.CancelledError):
            await turns.take()
            try:
                self._turns.add(stream)
                stream.keep_alive()
                await asyncio.wait([hangup])
            finally:
                self._turns.remove(stream)
                turns.give_back()
            await stream.finish(None)

    def maintain(self) -> None:
        """The other replica closes each of these once its calls have ended."""
        for process in self.processes.values():
            is_replaced = process.upstream is not self._pipeline.pool.upstreams.get(process.upstream.name)
            if process.transport and (is_replaced or self.is_ending):
                process.ending()

    def end_all(self) -> None:
        for process in self.processes.values():
            process.lost("the replica that ran it has stopped")
        for stream in self._turns:
            stream.stop_watching()

    def _held_here(self, server: str) -> Upstream:
        upstream = self._pipeline.pool.upstreams.get(server)
        if upstream is None or upstream.settings.held_to != self._own_name or self.is_ending:
            raise HttpRefusal(MISDIRECTED, "This replica does not run that server now.")
        return upstream

    async def _start(self, process: _Process, caller: str) -> str | None:
        """Why not, if it cannot."""
        if len(self.processes) > (limit := self._pipeline.limits.connections):
            return f"the replica {self._own_name} runs {limit} processes for others, the most allowed"
        try:
            await process.upstream.installed()
            transport = process.upstream.new_process(caller)
            await transport.open(process)
        except UpstreamFailure as failure:
            return failure.summary
        process.transport = transport
        return None
