"""Editing the strings of JSON text in place, so that numbers and layout stay as they are at any depth."""

from collections.abc import Callable

from gateway.protocol.from_server import mend
from gateway.protocol.rawjson import decode, encode
from gateway.protocol.regex import Regex, compile_linear

_STRING_PATTERN = r'"(?:[^"\\]|\\.)*"'
_STRING = compile_linear(_STRING_PATTERN, bytewise=True)
_WHOLE_STRINGS = compile_linear(f'(?:[^"]|{_STRING_PATTERN})*', bytewise=True)
_COLON = compile_linear(r"\s*:", bytewise=True)


class StringEditor:
    """Counts the replacements in one message."""

    def __init__(self, alarm: Regex, clean: Callable[[str], tuple[str, int]]) -> None:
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
            if not (literal := _STRING.search(data, outside)):
                break
            start, position = literal.span()
            text = _text_of(literal[0])
            cleaned = self._edit_text(text)
            if cleaned != text:
                edited += data[copied:start]
                edited += encode(self._distinct(text, cleaned) if _COLON.match(data, position) else cleaned)
                copied = position
        return bytes(edited) + data[copied:] if copied else None

    def edit_key(self, key: str) -> str:
        cleaned = self._edit_text(key) if self._alarm.search(encode(key)) else key
        return key if cleaned == key else self._distinct(key, cleaned)

    def _edit_text(self, text: str) -> str:
        cleaned, count = self._clean(text)
        self.count += count
        return cleaned

    def _distinct(self, key: str, cleaned: str) -> str:
        """Keys that differed must still differ, or one's value would be lost."""
        originals = self._originals.setdefault(cleaned, {})
        number = originals.setdefault(key, len(originals) + 1)
        return cleaned if number == 1 else f"{cleaned}#{number}"


def _text_of(literal: bytes) -> str:
    try:
        text: str = decode(literal)
    except ValueError:
        text = decode(mend(literal).decode(errors="replace"))
    return text
