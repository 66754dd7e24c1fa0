"""What every way of reaching a server provides."""

import asyncio
from abc import ABC, abstractmethod
from typing import Final, Protocol

import msgspec

from gateway.ports import Call
from gateway.protocol.framing import Oversized
from gateway.protocol.rawjson import Object

# Why a connection ends when one of the tasks that serve it dies. The next call opens another.
OWN_FAULT: Final = "the gateway failed while serving it, as its log shows"


class Exchange(msgspec.Struct, eq=False):
    """A request that awaits its reply."""

    id: int
    reply: "asyncio.Future[tuple[Object, int]]"
    call: Call | None = None
    # False for as long as it is certain that the server has seen none of it.
    sent: bool = False


class Receiver(Protocol):
    def received(self, frame: bytes | Oversized, origin: Exchange | None) -> None:
        """`origin` is the request on whose own HTTP response the frame came."""

    def missed(self) -> None:
        """Notifications may have been lost."""

    def ending(self) -> None:
        """The server is about to go, and will answer only what it has been sent."""

    def lost(self, reason: str) -> None: ...


class Transport(ABC):
    # Whether each request has a response stream of its own, whose closing cancels a stateless request.
    has_streams = False

    @property
    def holds_state(self) -> bool:
        """Whether the server may keep something that ends with this transport, as a process or a session does."""
        return True

    @abstractmethod
    async def open(self, receiver: Receiver) -> None: ...

    @abstractmethod
    async def send(self, message: bytes, exchange: Exchange | None, headers: dict[str, str] | None = None) -> None:
        """Raises an `UpstreamFailure` if it cannot. May return before or after the reply is received."""

    @abstractmethod
    async def close(self) -> None: ...

    async def begin_session(self, revision: str) -> None:  # noqa: B027
        """Called once a session's revision is agreed."""

    async def listen(self) -> None:  # noqa: B027
        """Called once a session is initialized, to receive what the server sends outside any request."""
