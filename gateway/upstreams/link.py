"""JSON-RPC over one transport: minted ids, replies, cancellation, and the messages that the server starts."""

import asyncio
import itertools
import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from gateway.background import Background, wait_for
from gateway.ports import Call
from gateway.protocol import from_server, messages
from gateway.protocol.errors import INTERNAL_ERROR, RpcError
from gateway.protocol.framing import Oversized
from gateway.protocol.from_server import ServerMessage
from gateway.protocol.rawjson import Object, value_of
from gateway.protocol.revisions import STATELESS
from gateway.upstreams.failures import Interrupted, NotDelivered, UpstreamFailure
from gateway.upstreams.http_client import too_large
from gateway.upstreams.transport import Exchange, Transport

log = logging.getLogger(__name__)

# A server's own requests that are being answered at once, beside one for each call in flight.
_MAX_ANSWERING = 64
_MAX_NOISE_LOGGED = 20
# A server that honours a cancellation never replies, so a late reply is awaited only this long.
_LATE_SECONDS = 3


class Handler(Protocol):
    def notified(self, method: str, params: Object, call: Call | None) -> None:
        """`call` is the one on whose own stream the message came."""

    async def asked(self, method: str, params: Object, call: Call | None) -> Object: ...

    def missed(self) -> None: ...

    def ending(self) -> None: ...

    def lost(self, reason: str) -> None: ...


class Link:
    def __init__(self, server: str, transport: Transport, handler: Handler, reply_limit: int) -> None:
        self.transport = transport
        # Set once the handshake has agreed it.
        self.revision: str | None = None
        self.lost_because: str | None = None
        self.is_ending = False
        self._server = server
        self._handler = handler
        self._reply_limit = reply_limit
        self._ids = itertools.count(1)
        self._pending: dict[int, Exchange] = {}
        self._answering: dict[int | str, asyncio.Task[None]] = {}
        self._tasks = Background()
        self._noise = 0
        self._last_withdrawn = 0
        self._late: dict[int, Callable[[], None]] = {}
        self._loop = asyncio.get_running_loop()

    async def request(
        self, method: str, params: Object, call: Call | None = None, headers: dict[str, str] | None = None
    ) -> tuple[Object, int]:
        """The result and its size. A `progressToken` in `_meta` is replaced by the request's own id."""
        if self.lost_because:
            raise NotDelivered(self.lost_because)
        exchange = Exchange(next(self._ids), self._loop.create_future(), call)
        if "progressToken" in params.get("_meta", ()):
            params["_meta"]["progressToken"] = exchange.id
        self._pending[exchange.id] = exchange
        try:
            await self.transport.send(messages.request(exchange.id, method, params), exchange, headers)
            return await exchange.reply
        except asyncio.CancelledError:
            self._withdraw(exchange)
            raise
        finally:
            del self._pending[exchange.id]
            if not exchange.reply.cancel() and not exchange.reply.cancelled():
                exchange.reply.exception()

    async def notify(self, method: str, params: Object | None = None) -> None:
        await self.transport.send(messages.notification(method, params), None)

    def notify_later(self, method: str, params: Object | None = None) -> None:
        if not self.lost_because:
            self._tasks.start(self._deliver(messages.notification(method, params)))

    def after_late_reply(self, then: Callable[[], None]) -> None:
        """Calls `then` once the request that was just cancelled has stopped running, as far as can be known."""
        if not (key := self._last_withdrawn) or self.lost_because:
            return then()
        self._last_withdrawn, self._late[key] = 0, then
        self._loop.call_later(_LATE_SECONDS, self._end_late_wait, key)
        return None

    def _end_late_wait(self, key: object) -> None:
        if type(key) is int and (then := self._late.pop(key, None)):
            then()

    async def close(self) -> None:
        self._fail_pending("the gateway closed the connection")
        for task in self._answering.values():
            task.cancel()
        # Lets cancellations that are on their way out reach the server.
        await self._tasks.wait(timeout=1)
        await self._tasks.stop()
        await self.transport.close()

    def received(self, frame: bytes | Oversized, origin: Exchange | None) -> None:
        if isinstance(frame, Oversized):
            return self._unreadable(frame, origin, too_large(self._reply_limit))
        try:
            parsed = from_server.parse(frame)
        except ValueError as error:
            if frame.strip():
                self._unreadable(frame, origin, UpstreamFailure("its reply was not valid JSON-RPC", str(error)))
            return None
        for message in parsed:
            try:
                if message.method is None:
                    self._answered(message, origin, frame)
                elif message.id is None:
                    self._notified(message.method, message.params or {}, origin)
                else:
                    self._asked(message, origin)
            except Exception as error:
                # One message must not end the reading of those after it.
                self._unreadable(frame, origin, UpstreamFailure("its reply could not be read", repr(error)))
        return None

    def missed(self) -> None:
        self._handler.missed()

    def ending(self) -> None:
        self.is_ending = True
        self._handler.ending()

    def lost(self, reason: str) -> None:
        if not self.lost_because:
            self._fail_pending(reason)
            self._handler.lost(reason)

    def _fail_pending(self, reason: str) -> None:
        self.lost_because = self.lost_because or reason
        if self.transport.has_streams:
            # Each request learns its own fate from its own response.
            return
        for exchange in self._pending.values():
            if not exchange.reply.done():
                exchange.reply.set_exception(Interrupted(reason) if exchange.sent else NotDelivered(reason))

    def _withdraw(self, exchange: Exchange) -> None:
        closing_tells_it = self.transport.has_streams and self.revision == STATELESS
        is_answered = exchange.reply.done() and not exchange.reply.cancelled()
        if self.revision and exchange.sent and not closing_tells_it and not is_answered:
            self._last_withdrawn = exchange.id
            self.notify_later("notifications/cancelled", {"requestId": exchange.id})

    def _exchange_for(self, key: Any, origin: Exchange | None) -> Exchange | None:
        """On a request's own stream a server can speak of that request only."""
        if origin:
            return origin if key == origin.id or key == str(origin.id) else None
        if type(key) is str and key.isascii() and key.isdigit() and len(key) < 19:
            key = int(key)
        return self._pending.get(key) if type(key) is int else None

    def _answered(self, message: ServerMessage, origin: Exchange | None, frame: bytes) -> None:
        is_error_without_id = message.id is None and message.error is not None
        exchange = origin if is_error_without_id else self._exchange_for(message.id, origin)
        if exchange is None or exchange.reply.done():
            self._end_late_wait(message.id)
            if message.id is None:
                self._log_noise(frame)
        elif message.error is not None:
            exchange.reply.set_exception(RpcError.received(message.error))
        elif message.result is not None:
            exchange.reply.set_result((message.result, len(frame)))
        else:
            exchange.reply.set_exception(UpstreamFailure("its reply had neither a result nor an error"))

    def _notified(self, method: str, params: Object, origin: Exchange | None) -> None:
        if method == "notifications/progress":
            exchange = self._exchange_for(value_of(params.get("progressToken")), origin)
            if exchange and exchange.call:
                exchange.call.notify(method, params)
        elif method == "notifications/cancelled":
            key = value_of(params.get("requestId"))
            if self.revision != STATELESS:
                if isinstance(key, int | str) and (task := self._answering.get(key)):
                    task.cancel()
            elif (exchange := self._exchange_for(key, origin)) and not exchange.reply.done():
                exchange.reply.set_exception(Interrupted("it cancelled the request"))
        else:
            self._handler.notified(method, params, origin.call if origin else None)

    def _asked(self, message: ServerMessage, origin: Exchange | None) -> None:
        key = message.id
        # The stateless era has no requests from servers, so there is no way to answer one.
        if key is None or self.revision == STATELESS or key in self._answering:
            return None
        if len(self._answering) >= _MAX_ANSWERING + len(self._pending):
            return self._log_noise(b"(a request, with too many of its others still unanswered)")
        self._answering[key] = task = self._tasks.start(self._answer(message, origin))
        task.add_done_callback(lambda _: self._answering.pop(key))
        return None

    async def _answer(self, message: ServerMessage, origin: Exchange | None) -> None:
        try:
            result = await self._handler.asked(
                message.method or "", message.params or {}, origin.call if origin else None
            )
            answer = messages.result(message.id, result)
        except RpcError as error:
            answer = messages.error(message.id, error)
        except Exception as error:
            # The server would otherwise wait for ever.
            log.error("A request from %s could not be relayed: %r", self._server, error)
            answer = messages.error(message.id, RpcError(INTERNAL_ERROR, "The gateway could not relay this request"))
        await self._deliver(answer)

    async def _deliver(self, message: bytes) -> None:
        with suppress(UpstreamFailure, RpcError, TimeoutError):
            await wait_for(self.transport.send(message, None), 30)

    def _unreadable(self, frame: bytes | Oversized, origin: Exchange | None, failure: UpstreamFailure) -> None:
        reply_id = from_server.reply_id_of(frame)
        exchange = origin if isinstance(frame, Oversized) and origin else self._exchange_for(reply_id, origin)
        if exchange and not exchange.reply.done():
            exchange.reply.set_exception(failure)
        else:
            self._log_noise(frame if isinstance(frame, bytes) else b"(a line over the size limit)")

    def _log_noise(self, frame: bytes) -> None:
        self._noise += 1
        if self._noise <= _MAX_NOISE_LOGGED:
            text = frame[:16384].decode(errors="replace")
            log.warning("%s sent something that is not an MCP message; skipped: %s", self._server, text)
