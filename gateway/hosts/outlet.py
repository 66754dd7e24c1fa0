"""The way out to one host, with a bounded queue so that a slow host costs only itself."""

import asyncio
from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

from gateway.protocol import messages
from gateway.protocol.errors import INTERNAL_ERROR, RpcError
from gateway.protocol.rawjson import Object

if TYPE_CHECKING:
    from gateway.hosts.peer import Peer

# Past this, notifications are dropped. Answers and questions are bounded by the requests in flight.
MAX_QUEUED = 4 * 2**20


class Outlet(ABC):
    __slots__ = ("_queue", "_writing", "is_gone", "peer", "queued")

    def __init__(self, peer: "Peer | None") -> None:
        self.peer = peer
        self.is_gone = False
        self.queued = 0
        self._queue: list[bytes] = []
        self._writing: asyncio.Task[None] | None = None

    def notify(self, method: str, params: Object) -> None:
        if self.queued < MAX_QUEUED:
            self.put(messages.notification(method, params))

    async def ask(self, method: str, params: Object) -> Object:
        if self.peer is None or self.is_gone:
            raise RpcError(INTERNAL_ERROR, "The host has no open stream on which it could be asked")
        return await self.peer.ask(self, method, params)

    def put(self, message: bytes) -> None:
        self.put_framed(self.frame(message))

    def put_framed(self, data: bytes) -> None:
        if not self.is_gone:
            self._queue.append(data)
            self.queued += len(data)
            self._writing = self._writing or asyncio.create_task(self._write_queued())

    def unqueue(self) -> bytes:
        queue, self._queue = self._queue, []
        return b"".join(queue)

    async def drain(self) -> None:
        if self._writing:
            await asyncio.wait([self._writing])

    @abstractmethod
    def frame(self, message: bytes) -> bytes: ...

    @abstractmethod
    async def write(self, data: bytes) -> None: ...

    async def _write_queued(self) -> None:
        try:
            while self._queue:
                await self.write(data := self.unqueue())
                self.queued -= len(data)
        except OSError:
            self.is_gone, self._queue, self.queued = True, [], 0
        finally:
            self._writing = None
