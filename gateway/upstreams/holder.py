"""A server that is held to another replica. Its process runs there, and everything else about it here."""

from typing import Protocol

from gateway.upstreams.failures import Unavailable
from gateway.upstreams.transport import Transport


class Turns(Protocol):
    async def take(self) -> None: ...

    def give_back(self) -> None: ...


class Holder(Protocol):
    turns: Turns | None

    def transport(self, caller: str) -> Transport: ...


class OutOfReach:
    """For a process that is not a replica."""

    turns: Turns | None = None

    def __init__(self, replica: str) -> None:
        self._replica = replica

    def transport(self, caller: str) -> Transport:
        raise Unavailable(
            f"it runs only on the replica {self._replica}. Run this there, or call it through the gateway"
        )
