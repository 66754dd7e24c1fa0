"""This process's stdin and stdout, as lines. Threads do the waiting, so that files, pipes and consoles all work."""

import asyncio
import os
import sys
import threading
from collections.abc import AsyncIterator
from contextlib import suppress

from gateway.hosts.outlet import MAX_QUEUED, Outlet
from gateway.protocol.framing import LineSplitter, Oversized, as_line
from gateway.protocol.rawjson import as_utf8

_READ_SIZE = 2**18


class StandardOutput(Outlet):
    """Takes stdout for the protocol alone: whatever else writes to it goes to stderr."""

    def __init__(self) -> None:
        super().__init__(None)
        self._file = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    def frame(self, message: bytes) -> bytes:
        # One server's bad byte would stop a strict host from reading every other's replies.
        return as_line(as_utf8(message))

    async def write(self, data: bytes) -> None:
        await asyncio.get_running_loop().run_in_executor(None, self._write_all, data)

    def _write_all(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()


async def input_lines(limit: int, output: Outlet) -> AsyncIterator[bytes | Oversized]:
    """Ends with stdin. Reads no further while the host leaves its answers unread."""
    loop, chunks, wanted = asyncio.get_running_loop(), asyncio.Queue[bytes](), threading.Semaphore(2)

    def read() -> None:
        # The loop may have closed by the time a read returns.
        with suppress(RuntimeError):
            try:
                while wanted.acquire() and (chunk := os.read(sys.stdin.fileno(), _READ_SIZE)):
                    loop.call_soon_threadsafe(chunks.put_nowait, chunk)
            finally:
                loop.call_soon_threadsafe(chunks.put_nowait, b"")

    threading.Thread(target=read, name="stdin", daemon=True).start()
    splitter, chunk = LineSplitter(limit), b"start"
    while chunk:
        chunk = await chunks.get()
        wanted.release()
        for line in splitter.feed(chunk) if chunk else [splitter.finish()]:
            if isinstance(line, Oversized):
                yield line
            elif line.strip():
                # PowerShell puts a byte order mark before what it pipes.
                yield line.removeprefix(b"\xef\xbb\xbf")
        if output.queued > MAX_QUEUED:
            await output.drain()
