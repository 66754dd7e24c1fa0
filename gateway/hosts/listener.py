"""Listening for HTTP, with uvicorn."""

import asyncio
import contextlib
import socket
import ssl
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, cast

import uvicorn

from gateway.config.problems import SetupError
from gateway.config.schema import Limits, Tls
from gateway.config.units import HostPort
from gateway.hosts.connection import Connection, Unread
from gateway.hosts.front import Application

_BACKLOG = 4096
_LARGEST_UNREAD = 8
_TURNING_AWAY_SECONDS = 1.5


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """The application handles signals, as it has more to stop than this."""
        yield


class Listener:
    def __init__(self, address: HostPort, tls: ssl.SSLContext | None, setting: str) -> None:
        """Binds at once, so that a port in use is reported before anything starts."""
        self._context = tls
        try:
            family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
            self._socket = socket.create_server(address, family=family, backlog=_BACKLOG)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise SetupError(
                f"Cannot listen on {address}: {cause}. Stop what uses it, or change `{setting}`."
            ) from None
        self.port: int = self._socket.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://{HostPort(address.host, self.port)}"
        self._new_connection: Callable[..., Connection]
        self._server: _Server
        self._serving: asyncio.Task[None]

    def start(self, application: Application, limits: Limits, drain: float | None = None) -> None:
        context = self._context
        self._new_connection = partial(Connection, Unread(_LARGEST_UNREAD * limits.reply_size))
        config = uvicorn.Config(
            application,
            http=cast(Any, self._new_connection),
            interface="asgi3",
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            date_header=False,
            proxy_headers=False,
            backlog=_BACKLOG,
            # The pipeline ends its own calls at `drain`; this is for their answers to go out.
            timeout_graceful_shutdown=round(drain or limits.drain) + 2,
            ssl_context_factory=(lambda *_: context) if context else None,
        )
        self._server = _Server(config)
        self._serving = asyncio.create_task(self._server.serve([self._socket]))

    async def turn_away(self) -> None:
        """Closing a connection just as a load balancer reuses it would fail that request, so each is told first.

        uvicorn's own lame duck goes on accepting connections, and so ends in the same race.
        """
        server, state, loop = self._server, self._server.server_state, asyncio.get_running_loop()
        state.lame_duck = True
        for open_one in state.connections:
            open_one.retire(within=0)
        waiting = []
        with contextlib.suppress(OSError):
            # Closing the socket would reset those that the system has already accepted.
            while server.started:
                waiting.append(self._socket.accept()[0])
        for listening in server.servers if server.started else ():
            listening.close()
        for connection in waiting:
            with contextlib.suppress(OSError):
                protocol = partial(self._new_connection, server.config, state, {})
                await loop.connect_accepted_socket(protocol, connection, ssl=self._context)
        await asyncio.sleep(_TURNING_AWAY_SECONDS)

    async def stop(self) -> None:
        """Takes no new connection, and gives requests in flight their time."""
        self._server.should_exit = True
        await self._serving
        if cancelled := self._server.server_state.tasks:
            await asyncio.wait(cancelled, timeout=1)


def tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(tls.cert, tls.key, password="")
    except OSError as error:
        raise SetupError(
            f"Cannot use {tls.cert} and {tls.key} for TLS: {error.strerror}. "
            "`tls.cert` and `tls.key` must be PEM files that belong together, the key without a passphrase."
        ) from None
    return context
