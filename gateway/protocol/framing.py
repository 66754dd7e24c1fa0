"""Cutting byte streams into messages (lines and server-sent events), in linear time and bounded memory."""

import re
from dataclasses import dataclass

_KEPT_ENDS = 256
_ID_FIRST = re.compile(rb'\s*\{[^{\[]*?"id"\s*:\s*(\d{1,18})\s*,')
_ID_LAST = re.compile(rb',\s*"id"\s*:\s*(\d{1,18})\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*\Z')


@dataclass(frozen=True, slots=True)
class Oversized:
    """Stands for a frame over the limit, of which only the ends were kept."""

    head: bytes
    tail: bytes


def id_at_either_end(frame: Oversized) -> int | None:
    match = _ID_FIRST.match(frame.head) or _ID_LAST.search(frame.tail)
    return int(match[1]) if match else None


class LineSplitter:
    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._parts: list[bytes] = []
        self._size = 0

    def feed(self, chunk: bytes) -> list[bytes | Oversized]:
        *ended, rest = chunk.split(b"\n")
        lines: list[bytes | Oversized] = []
        for piece in ended:
            if self._parts or len(piece) > self._limit:
                self._hold(piece)
                lines.append(self.finish())
            else:
                lines.append(piece)
        if rest:
            self._hold(rest)
        return lines

    def finish(self) -> bytes | Oversized:
        """The line so far, for a stream that ends without a newline."""
        line, size = b"".join(self._parts), self._size
        self._parts, self._size = [], 0
        return line if size <= self._limit else Oversized(line[:_KEPT_ENDS], line[-_KEPT_ENDS:])

    def _hold(self, piece: bytes) -> None:
        self._parts.append(piece)
        self._size += len(piece)
        if self._size > self._limit:
            held = b"".join(self._parts)
            self._parts = [held if len(held) <= 2 * _KEPT_ENDS else held[:_KEPT_ENDS] + held[-_KEPT_ENDS:]]


@dataclass(frozen=True, slots=True)
class Event:
    name: bytes
    data: bytes | Oversized


class EventParser:
    """Server-sent events, as the HTML standard defines them."""

    def __init__(self, limit: int) -> None:
        self.last_id: str | None = None
        self.retry_seconds: float | None = None
        self._limit = limit
        self._lines = LineSplitter(limit + len(b"data: "))
        self._after_return = False
        self._name = b""
        self._id: str | None = None
        self._data: list[bytes] = []
        self._size = 0
        self._oversized: Oversized | None = None

    def feed(self, chunk: bytes) -> list[Event]:
        if self._after_return and chunk:
            self._after_return = False
            chunk = chunk.removeprefix(b"\n")
        if b"\r" in chunk:
            self._after_return = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        events = []
        for line in self._lines.feed(chunk):
            if isinstance(line, Oversized):
                self._oversized = Oversized(line.head.removeprefix(b"data:"), line.tail)
            elif line:
                self._field(line)
            elif event := self._dispatch():
                events.append(event)
        return events

    def _field(self, line: bytes) -> None:
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            self._size += len(value) + 1
            if self._size <= self._limit + 1:
                self._data.append(value)
            else:
                self._oversized = Oversized((self._data or [value])[0][:_KEPT_ENDS], value[-_KEPT_ENDS:])
        elif name == b"event":
            self._name = value
        elif name == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_seconds = int(value) / 1000

    def _dispatch(self) -> Event | None:
        data = self._oversized or b"\n".join(self._data)
        event = Event(self._name or b"message", data) if data else None
        self.last_id = self._id
        self._name, self._data, self._size, self._oversized = b"", [], 0, None
        return event


def as_line(message: bytes) -> bytes:
    return _on_one_line(message) + b"\n"


def as_event(message: bytes, name: bytes = b"message") -> bytes:
    return b"".join((b"event: ", name, b"\ndata: ", _on_one_line(message), b"\n\n"))


def _on_one_line(message: bytes) -> bytes:
    # In valid JSON a literal line break can only be white space.
    return message.replace(b"\n", b" ").replace(b"\r", b" ")
