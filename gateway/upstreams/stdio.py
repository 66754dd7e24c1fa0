"""A server that runs as a child process and speaks in lines."""

import asyncio
import logging
from collections import deque
from contextlib import suppress

import anyio
from anyio.abc import Process

from gateway.background import Background
from gateway.config.supply import Sandbox
from gateway.protocol.framing import LineSplitter, Oversized, as_line
from gateway.sanitising.masking import LineMasker
from gateway.upstreams.failures import Unavailable
from gateway.upstreams.processes import Launch, end_process_tree, start_process
from gateway.upstreams.transport import OWN_FAULT, Exchange, Receiver, Transport
from gateway.upstreams.usage import until_over_limit

log = logging.getLogger(__name__)

# What may wait for a server that has stopped reading: a few of the largest requests.
_MAX_QUEUED = 64 * 2**20
_READ_SIZE = 2**20
_MAX_STDERR_LINE = 16 * 1024
_STDERR_LINES_A_SECOND = 100
_CLOSED = (anyio.EndOfStream, anyio.ClosedResourceError, anyio.BrokenResourceError, OSError)


class StdioTransport(Transport):
    def __init__(self, server: str, launch: Launch, reply_limit: int, stderr: deque[str]) -> None:
        """The server's last words are kept in `stderr`."""
        self._server = server
        self._launch = launch
        self._reply_limit = reply_limit
        self._stderr = stderr
        self._process: Process | None = None
        self._tasks = Background(lambda: self._receiver.lost(OWN_FAULT))
        self._queue: list[tuple[bytes, Exchange | None]] = []
        self._queued = 0
        self._limiting: asyncio.Task[None] | None = None
        self._broken_limit: str | None = None
        self._wake = asyncio.Event()
        self._receiver: Receiver

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._process = process = await start_process(self._launch)
        self._tasks.start(self._write(process))
        self._tasks.start(self._supervise(process))
        if (sandbox := self._launch.sandbox) and (sandbox.memory or sandbox.processes):
            self._limiting = self._tasks.start(self._hold_to_limits(process, sandbox))

    async def send(self, message: bytes, exchange: Exchange | None, headers: dict[str, str] | None = None) -> None:
        if self._queued > _MAX_QUEUED:
            raise Unavailable("it has stopped reading its input")
        self._queue.append((as_line(message), exchange))
        self._queued += len(message)
        self._wake.set()

    async def close(self) -> None:
        if self._process:
            await end_process_tree(self._process)
        await self._tasks.stop()

    async def _write(self, process: Process) -> None:
        """Everything queued in one turn of the event loop goes in one write."""
        assert process.stdin
        with suppress(*_CLOSED):
            while True:
                await self._wake.wait()
                self._wake.clear()
                queue, self._queue, self._queued = self._queue, [], 0
                lines = []
                for line, exchange in queue:
                    if exchange:
                        # A call that was given up while it waited must not run later.
                        if exchange.reply.done():
                            continue
                        exchange.sent = True
                    lines.append(line)
                await process.stdin.send(b"".join(lines))

    async def _supervise(self, process: Process) -> None:
        reading = self._tasks.start(self._read(process))
        logging_stderr = self._tasks.start(self._read_stderr(process))
        exiting = self._tasks.start(process.wait())
        await asyncio.wait((reading, exiting), return_when=asyncio.FIRST_COMPLETED)
        # Its last reply, last words and exit status arrive in no fixed order.
        await asyncio.wait((reading, logging_stderr, exiting), timeout=0.25)
        if self._limiting and process.returncode is not None:
            self._limiting.cancel()
        self._receiver.lost(self._why_it_ended(process.returncode))

    def _why_it_ended(self, status: int | None) -> str:
        if self._broken_limit:
            return self._broken_limit
        if self._launch.sandbox and status == 1 and self._stderr and self._stderr[-1].startswith("bwrap: "):
            log.warning("%s has no sandbox: %s. See docs/supply-chain.md", self._server, self._stderr[-1])
            return "its sandbox could not be set up"
        return "it closed its output" if status is None else f"its process exited with status {status}"

    async def _hold_to_limits(self, process: Process, sandbox: Sandbox) -> None:
        self._broken_limit = await until_over_limit(process.pid, sandbox)
        with suppress(ProcessLookupError):
            # Everything inside dies with bubblewrap.
            process.kill()

    async def _read(self, process: Process) -> None:
        assert process.stdout
        lines = LineSplitter(self._reply_limit)
        with suppress(*_CLOSED):
            while True:
                for line in lines.feed(await process.stdout.receive(_READ_SIZE)):
                    self._receiver.received(line, None)
        self._receiver.received(lines.finish(), None)

    async def _read_stderr(self, process: Process) -> None:
        assert process.stderr
        lines, masker = LineSplitter(_MAX_STDERR_LINE), LineMasker()
        second, logged = 0, 0
        try:
            with suppress(*_CLOSED):
                while True:
                    chunk = await process.stderr.receive()
                    if (now := int(anyio.current_time())) != second:
                        second, logged = now, 0
                    for text in self._keep(lines.feed(chunk)[-_STDERR_LINES_A_SECOND:], masker):
                        if (logged := logged + 1) <= _STDERR_LINES_A_SECOND:
                            log.info("%s: %s", self._server, text)
        finally:
            # Also when this task is cancelled, as it is if a child of the server holds the pipe open.
            for text in self._keep([lines.finish()], masker):
                log.info("%s: %s", self._server, text)

    def _keep(self, lines: list[bytes | Oversized], masker: LineMasker) -> list[str]:
        """Adds those that are not blank to the server's last words, masked, and returns them."""
        texts = (
            line.decode(errors="replace").rstrip() if isinstance(line, bytes) else "(a very long line)"
            for line in lines
        )
        kept = list(filter(None, masker.masked(texts)))
        self._stderr.extend(kept)
        return kept
