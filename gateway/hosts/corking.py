"""Sending each connection's output once for each turn of the event loop.

uvicorn writes a response's head and body apart, and each write is a system call and a packet.
"""

import asyncio
from typing import Any

# Joining copies, which for a large body costs more than the call that it saves.
_MAX_JOINED = 32 * 1024


class Cork:
    def __init__(self) -> None:
        self._holding: list[CorkedTransport] = []

    def hold(self, transport: "CorkedTransport") -> None:
        if not self._holding:
            asyncio.get_running_loop().call_soon(self._flush)
        self._holding.append(transport)

    def _flush(self) -> None:
        holding, self._holding = self._holding, []
        for transport in holding:
            transport.flush()


class CorkedTransport:
    __slots__ = ("_cork", "_held", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport, cork: Cork) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._cork = cork
        self._held = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if len(self._held) + len(data) > _MAX_JOINED:
            self.flush()
            return self._transport.write(data)
        if not self._held:
            self._cork.hold(self)
        self._held += data
        return None

    def flush(self) -> None:
        if self._held and not self.is_closing():
            self._transport.write(self._held)
        self._held = b""

    def close(self) -> None:
        self.flush()
        self._transport.close()
