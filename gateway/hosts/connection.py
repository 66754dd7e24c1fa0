"""uvicorn's HTTP connection, with the bounds that it lacks, and a short way for a whole reply."""

import asyncio
from collections.abc import Awaitable
from time import monotonic
from typing import Any, cast

import httptools
from uvicorn.protocols.http.flow_control import HIGH_WATER_LIMIT
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

# Longer than the 60 s for which load balancers keep a connection, so that they close it first.
_KEEP_ALIVE_SECONDS = 75
# Room for a large token and mirrored arguments. uvicorn itself sets no limit with httptools.
_MAX_HEAD = 128 * 1024
_MAX_PIPELINED = 64
# Joining copies, which for a large body costs more than the system call that it saves.
_MAX_JOINED = 32 * 1024
_TLS_SLICE = 256 * 1024
_UNSENT = "wicket.unsent"
_LAST_BYTES_SECONDS = 2


class Unread:
    """Replies that wait for their hosts to read them. Past the limit, the longest waiting are cut off."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self._sizes: dict[asyncio.Transport, int] = {}
        self._total = 0

    def add(self, transport: asyncio.Transport, size: int) -> None:
        self.remove(transport)
        self._sizes[transport] = size
        self._total += size
        while self._total > self.limit and (oldest := next(iter(self._sizes))) is not transport:
            self.remove(oldest)
            oldest.abort()

    def remove(self, transport: asyncio.Transport) -> None:
        self._total -= self._sizes.pop(transport, 0)


class Connection(HttpToolsProtocol):
    def __init__(self, unread: Unread, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._unread = unread
        self._is_in_body = self._has_moved = False
        # Bytes of headers or trailers that have come since the last of a body.
        self._framing = 0
        self._answered_at = monotonic()
        self._unsent = 0
        # The request that is being served, while others are queued behind it.
        self._ahead: RequestResponseCycle | None = None
        self._idle_timer: asyncio.TimerHandle

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._idle_timer = self.loop.call_later(_KEEP_ALIVE_SECONDS, self._close_if_idle)

    def connection_lost(self, exc: Exception | None) -> None:
        self._idle_timer.cancel()
        self._unread.remove(self.transport)
        if self._ahead:
            self._ahead.disconnected = True
            self._ahead.message_event.set()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._framing += len(data)
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self.send_400_response("This is not a valid HTTP/1.1 request.")
        if self._framing > _MAX_HEAD and not self.transport.is_closing():
            self.send_400_response(f"The request's headers are larger than {_MAX_HEAD // 1024} KiB.")

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._framing, self._is_in_body, self._has_moved, before = 0, True, True, self.cycle
        HttpToolsProtocol.on_headers_complete(self)
        # Or trailers would pass for headers.
        self.headers = []
        if self.pipeline:
            self._ahead = self._ahead or before
            if len(self.pipeline) > _MAX_PIPELINED:
                self.transport.abort()

    def on_body(self, body: bytes) -> None:
        self._framing, cycle = 0, self.cycle
        if not cycle.response_complete:
            self._has_moved = True
            cycle.body += body
            cycle.message_event.set()
            if len(cycle.body) > HIGH_WATER_LIMIT:
                self.flow.pause_reading()

    def on_message_complete(self) -> None:
        if self._is_in_body:
            self._is_in_body = False
            self.cycle.more_body = False
            self.cycle.message_event.set()

    def on_response_complete(self) -> None:
        """Unlike uvicorn's, this sets no timer for each request."""
        self._answered_at, self._has_moved, self._ahead = monotonic(), True, None
        if self.flow.read_paused and not self.transport.is_closing():
            self.flow.resume_reading()
        if self.pipeline and not self.transport.is_closing():
            self._ahead = self.pipeline[-1][0]
            self._start_asgi_task(*self.pipeline.pop())

    def pause_writing(self) -> None:
        super().pause_writing()
        cycle = self._ahead or self.cycle
        unsent: Any = cycle.scope.get(_UNSENT, 0) if cycle else 0
        self._unread.add(self.transport, self.transport.get_write_buffer_size() + unsent)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._unread.remove(self.transport)

    def shutdown(self) -> None:
        super().shutdown()
        if self._is_idle and not self.transport.get_write_buffer_size():
            # Closing TLS waits for the other side to agree, which an idle client never notices.
            self.loop.call_later(max(0, self._answered_at + _LAST_BYTES_SECONDS - monotonic()), self.transport.abort)

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java's client and curl offer HTTP/2 with their first request, whose body httptools would then drop."""
        if (method := self.parser.get_method()) == b"CONNECT" or self.transport.is_closing():
            return self.transport.close()
        lines = [b"%b: %b\r\n" % line for line in self.headers if line[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)
        return self.data_received(b"%b %b HTTP/1.1\r\n%b\r\n%b" % (method, self.url, b"".join(lines), rest))

    @property
    def _is_idle(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _close_if_idle(self) -> None:
        """Only a whole period in which nothing has moved counts."""
        unsent, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        has_moved, self._has_moved = self._has_moved or unsent != self._unsent, False
        if has_moved or not (self._is_idle or (self._is_in_body and not self._ahead)):
            self._idle_timer = self.loop.call_later(_KEEP_ALIVE_SECONDS, self._close_if_idle)
        elif unsent:
            self.transport.abort()
        else:
            self.transport.close()


def cycle_of(asgi_send: Any) -> RequestResponseCycle:
    return cast(RequestResponseCycle, asgi_send.__self__)


def respond_at_once(cycle: RequestResponseCycle, status: int, head: bytes, body: bytes) -> bool:
    """In one write, where ASGI takes two and checks each header. False, with nothing sent, if it cannot be done."""
    if (
        cycle.transport.is_closing()
        or cycle.flow.write_paused
        or not cycle.keep_alive
        or cycle.scope["method"] != "POST"
    ):
        return False
    start = b"%b%bcontent-length: %d\r\n\r\n" % (STATUS_LINE[status], head, len(body))
    if len(body) <= _MAX_JOINED:
        cycle.transport.write(start + body)
    elif _needs_slices(cycle, body):
        return False
    else:
        cycle.transport.writelines((start, body))
    cycle.response_started = cycle.response_complete = True
    cycle.message_event.set()
    cycle.on_response()
    return True


def send(cycle: RequestResponseCycle, message: Any) -> Awaitable[None]:
    # uvloop raises on a write to a closed connection, of which uvicorn hears only a turn later.
    cycle.disconnected |= cycle.transport.is_closing()
    return _send_slices(cycle, message) if _needs_slices(cycle, message.get("body", b"")) else cycle.send(message)


def _needs_slices(cycle: RequestResponseCycle, body: bytes) -> bool:
    """Under TLS, what one large write leaves unsent is hidden from flow control."""
    return len(body) > _TLS_SLICE and cycle.transport.get_extra_info("sslcontext") is not None


async def _send_slices(cycle: RequestResponseCycle, message: Any) -> None:
    body, scope = message["body"], cast(dict[str, Any], cycle.scope)
    scope[_UNSENT] = len(body)
    for start in range(0, len(body), _TLS_SLICE):
        has_more = message.get("more_body") or start + _TLS_SLICE < len(body)
        await send(cycle, {**message, "body": body[start : start + _TLS_SLICE], "more_body": has_more})
    del scope[_UNSENT]
