"""One configured server: how to reach it, and how it has been doing."""

from collections import deque
from pathlib import Path

from gateway.config.loading import Setup
from gateway.protocol.rawjson import Object
from gateway.store.state import StateDirectory
from gateway.upstreams.handshake import Dialect
from gateway.upstreams.http_client import HttpClient
from gateway.upstreams.http_sse import SseTransport
from gateway.upstreams.link import Handler, Link
from gateway.upstreams.processes import plan_launch
from gateway.upstreams.stdio import StdioTransport
from gateway.upstreams.streamable import StreamableTransport
from gateway.upstreams.transport import Transport
from gateway.upstreams.write_turns import WriteTurns

_STDERR_LINES = 50


class Upstream:
    def __init__(self, name: str, setup: Setup, state: StateDirectory, *, stateless: bool) -> None:
        """`stateless` is the era to try first."""
        self.name = name
        self.settings = settings = setup.config.servers[name]
        self.limits = setup.config.limits
        stateless = {"session": False, "stateless": True}.get(settings.era, stateless) and settings.transport != "sse"
        self.dialect = Dialect(stateless, sse=settings.transport == "sse")
        self.stderr: deque[str] = deque(maxlen=_STDERR_LINES)
        # Why the last attempt to reach it failed, if it did.
        self.failure: str | None = None
        self.restarts = 0
        self.write_turns = None if settings.url else WriteTurns(state, name, settings.concurrent_writes)
        self.fixed_roots = None if isinstance(settings.roots, str) else [_root(root, setup) for root in settings.roots]
        self._directory = setup.directory
        self._state = state
        self._http = HttpClient(settings.url, settings.headers, self.limits.reply_size) if settings.url else None

    def new_link(self, handler: Handler, caller: str, sse: bool) -> Link:
        transport: Transport
        if self._http:
            transport = SseTransport(self._http) if sse else StreamableTransport(self._http)
        else:
            launch = plan_launch(self.name, self.settings, self._directory, self._state, caller)
            transport = StdioTransport(self.name, launch, self.limits.reply_size, self.stderr)
        return Link(self.name, transport, handler, self.limits.reply_size)

    async def close(self) -> None:
        if self._http:
            await self._http.close()


def _root(root: str, setup: Setup) -> Object:
    return {"uri": root if "://" in root else (setup.directory / Path(root).expanduser()).resolve().as_uri()}
