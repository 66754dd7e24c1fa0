"""Editing the strings of JSON text in place, so that numbers and layout stay as they are at any depth."""

from collections.abc import Callable, Iterator

from gateway.protocol.from_server import mend
from gateway.protocol.rawjson import decode, encode
from gateway.protocol.regex import Regex, compile_linear

_STRING_PATTERN = r'"(?:[^"\\]|\\.)*"'
_STRING = compile_linear(_STRING_PATTERN, bytewise=True)
_WHOLE_STRINGS = compile_linear(f'(?:[^"]|{_STRING_PATTERN})*', bytewise=True)
_COLON = compile_linear(r"\s*:", bytewise=True)
# From a name to its value: in an object, in a list of arguments, or in an object with `name` and `value`.
_TO_THE_VALUE = compile_linear(rf'\s*(?::|,(?:\s*"[vV]alue"\s*:)?)\s*({_STRING_PATTERN})', bytewise=True)
_LONGEST_NAME, _LONGEST_VALUE = 128, 512
_LINE_BREAK = compile_linear(r"[^\\]\\n", bytewise=True)
# A long string is read only where the alarm is raised, in stretches of whole lines that grow while alarms are dense.
_LEAST_STRETCH, _MOST_STRETCH = 256, 65_536


class StringEditor:
    """Counts the replacements in one message."""

    def __init__(
        self,
        alarm: Regex,
        clean: Callable[[str], tuple[str, int]],
        names: Regex,
        may_span_lines: Callable[[str], bool] | None,
    ) -> None:
        """`names` finds a name whose value is a secret. Without `may_span_lines`, every string is read whole."""
        self._names = names
        self._may_span_lines = may_span_lines
        self.count = 0
        self._alarm = alarm
        self._clean = clean
        self._originals: dict[str, dict[str, int]] = {}

    def edit_json(self, data: bytes) -> bytes | None:
        """Cleans the strings that raise the alarm. None if nothing changed."""
        edited = bytearray()
        copied = position = 0
        while hit := self._alarm.search(data, position):
            outside = _WHOLE_STRINGS.match(data, position, hit.start()).end()
            # Anchored where it can be, as a search reads the string twice.
            if not (literal := _STRING.match(data, outside) or _STRING.search(data, outside)):
                break
            start, position = literal.span()
            is_key = _COLON.match(data, position) is not None
            for first, last, text in self._stretches(data, start + 1, position - 1, hit.start(), is_key):
                if (cleaned := self._edit_text(text)) != text:
                    edited += memoryview(data)[copied:first]
                    edited += encode(self._distinct(text, cleaned) if is_key else cleaned)[1:-1]
                    copied = last
            if masked := self._value_named_by(data, start, position):
                first, position, cleaned = masked
                edited += memoryview(data)[copied:first]
                edited += encode(cleaned)
                copied = position
        return b"".join((edited, memoryview(data)[copied:])) if copied else None

    def edit_key(self, key: str) -> str:
        cleaned = self._edit_text(key) if self._alarm.search(encode(key)) else key
        return key if cleaned == key else self._distinct(key, cleaned)

    def _value_named_by(self, data: bytes, start: int, end: int) -> tuple[int, int, str] | None:
        """The place and cleaned text of the next string, if the name in this one makes it a secret."""
        if end - start > _LONGEST_NAME or not self._names.search(data, start, end):
            return None
        if not (value := _TO_THE_VALUE.match(data, end, end + _LONGEST_VALUE)):
            return None
        first, last = value.span(1)
        lead = f"{_text_of(data[start + 1 : end - 1])}: "
        cleaned, count = self._clean(lead + _text_of(data[first + 1 : last - 1]))
        if not count or not cleaned.startswith(lead) or _COLON.match(data, last):
            return None
        self.count += count
        return first, last, cleaned.removeprefix(lead)

    def _stretches(self, data: bytes, start: int, end: int, alarm: int, is_key: bool) -> Iterator[tuple[int, int, str]]:
        """`alarm` is where it was first raised."""
        if is_key or not self._may_span_lines or end - start <= _LEAST_STRETCH:
            yield start, end, _text_of(data[start:end])
            return
        size = _LEAST_STRETCH
        while hit := self._alarm.search(data, max(alarm, start), end):
            size = min(2 * size, _MOST_STRETCH) if hit.start() - start < size else _LEAST_STRETCH
            first = _line_break_before(data, start, hit.start())
            last = _line_break_after(data, hit.start() + size, end)
            text = _text_of(data[first:last])
            if (first, last) != (start, end) and self._may_span_lines(text):
                first, last, text = start, end, _text_of(data[start:end])
            yield first, last, text
            start = last

    def _edit_text(self, text: str) -> str:
        cleaned, count = self._clean(text)
        self.count += count
        return cleaned

    def _distinct(self, key: str, cleaned: str) -> str:
        """Keys that differed must still differ, or one's value would be lost."""
        originals = self._originals.setdefault(cleaned, {})
        number = originals.setdefault(key, len(originals) + 1)
        return cleaned if number == 1 else f"{cleaned}#{number}"


def _line_break_before(data: bytes, start: int, position: int) -> int:
    """One that follows a backslash may be no line break, and is passed over."""
    while (position := data.rfind(b"\\n", start, position)) > start and data[position - 1] == ord("\\"):
        pass
    return max(position, start)


def _line_break_after(data: bytes, position: int, end: int) -> int:
    found = _LINE_BREAK.search(data, position, end) if position < end else None
    return found.start() + 1 if found else end


def _text_of(inside: bytes) -> str:
    literal = b'"%b"' % inside
    try:
        text: str = decode(literal)
    except ValueError:
        text = decode(mend(literal).decode(errors="replace"))
    return text
