"""What the layers know of each other: who is calling, and the way back to their host."""

import math
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from gateway.protocol.capabilities import NONE, Capabilities
from gateway.protocol.rawjson import Object

# Of a call's arguments. The pipeline records this many names, and replay must know that there may have been more.
MAX_NAMES_RECORDED = 32

# Names in lower case, with their values.
HostHeaders = tuple[tuple[str, str], ...]


@dataclass(frozen=True, slots=True)
class Caller:
    name: str
    # Several are joined by "+".
    persona: str
    roles: frozenset[str] = frozenset()
    # The hash of its key, if that is how it signed in.
    key: bytes | None = None
    # The token that it signed in with instead. It goes nowhere but to its issuer, to be exchanged.
    token: str | None = field(default=None, repr=False, compare=False)
    # In Unix seconds.
    expires: float = math.inf
    claims: Object | None = field(default=None, repr=False, compare=False)
    # What their folders, tokens, approvals and tasks are kept under. It is the name, unless someone had that before.
    id: str = ""
    # When they came to hold the name, in Unix seconds.
    since: float = 0

    def __post_init__(self) -> None:
        if not self.id:
            object.__setattr__(self, "id", self.name)


class Host(msgspec.Struct, eq=False):
    """A host as the pipeline sees it: for a whole session, or for one stateless request."""

    caller: Caller
    revision: str
    # The one server that it reaches, unprefixed, when it came by `/mcp/<server>`.
    only_server: str | None = None
    capabilities: Capabilities = NONE
    name: str | None = None
    version: str | None = None
    # A host with a session can be asked questions while its call stays open; any other must repeat its call.
    session: str | None = None
    log_level: str | None = None
    # The way to a session outside any call, while it holds a stream open.
    stream: "Channel | None" = None
    # Those of its HTTP headers that some server is to be sent.
    headers: HostHeaders = ()


class Channel(Protocol):
    """The way back to a host, for one request or outside any."""

    def notify(self, method: str, params: Object) -> None:
        """Never waits: what a slow host has no room for is dropped."""

    async def ask(self, method: str, params: Object) -> Object:
        """Sends a request and returns the host's result. Only for a host with a session."""


class Call(Channel, Protocol):
    """A forwarded request, as its upstream sees it: the way back, and a clock that stops while a person answers."""

    host: Host

    @property
    def is_paused(self) -> bool: ...

    def pause(self) -> None: ...

    def resume(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Verdict:
    """What the lock makes of one connection's offer."""

    # Why nothing on the connection may be used, if so.
    withheld: str | None = None
    # By kind and upstream name.
    changed: frozenset[tuple[str, str]] = frozenset()
    unlisted: frozenset[tuple[str, str]] = frozenset()
