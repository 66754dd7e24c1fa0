"""Cleaning a message on its way to a host."""

import hmac
import re
from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from gateway.config.sanitise import Sanitise
from gateway.config.secrets import Secrets
from gateway.protocol.rawjson import Object, decode, elements, encode, members, mentions, value_of
from gateway.protocol.regex import compile_linear
from gateway.sanitising.prefilter import clue_to, compile_prefilter, may_hold
from gateway.sanitising.strings import StringEditor
from gateway.sanitising.text import SEAL_LENGTH, TextCleaner
from gateway.sanitising.unscanned import BODY, Place

_EVERY_STRING = compile_linear("")


class Sanitiser:
    """Masks the strings of JSON, and leaves every other byte as it is."""

    def __init__(self, settings: Sanitise, secrets: Secrets, weak_names: str = "", *, by_line: bool = False) -> None:
        """`weak_names` is a pattern for more names, besides its own, that a weak secret is masked after.

        `by_line` is as for `TextCleaner`.
        """
        # It follows each marker that goes to a host. Only a gateway that serves hosts has one.
        self.seal = ""
        self._masks_secrets = settings.secrets
        self._secrets = secrets.values if settings.secrets else ()
        weak = [(re.escape(name), value) for name, value in secrets.weak]
        weak += [(weak_names, value) for _, value in secrets.weak if weak_names]
        self._text = TextCleaner(settings, weak if settings.secrets else (), by_line=by_line)
        self._is_on = settings.secrets or settings.invisible or bool(self._text.formats)
        clues = [known.clue for known in self._text.formats] + [clue_to(value) for value in self._secrets]
        self._alarm = compile_prefilter(clues) if all(clues) else _EVERY_STRING
        self._names = compile_linear(f'(?:{"|".join(self._text.names)})"')

    def clean(self, body: Object, also: Sequence[str] = (), *, is_sealed: bool = True) -> int:
        """Edits `body` itself, never what it holds, and counts the replacements. `also` is more secrets."""
        editor = self._editor_for(encode(body), also, self.seal if is_sealed else "")
        if editor is None:
            return 0
        cleaned = _clean_members(body, BODY, editor)
        if editor.count:
            body.clear()
            body.update(cleaned)
        return editor.count

    def clean_json(self, data: bytes, also: Sequence[str] = ()) -> bytes:
        """For JSON that is no message, so that no part of it is passed over. Its markers have no seal."""
        editor = self._editor_for(data, also, "")
        return (editor and editor.edit_json(data)) or data

    def clean_text(self, text: str) -> str:
        """The same for plain text."""
        # An undecodable file name or variable holds surrogates, which JSON cannot.
        data = encode(text if text.isascii() else text.encode(errors="backslashreplace").decode())
        return text if (cleaned := self.clean_json(data)) is data else str(decode(cleaned))

    def holds_marker(self, arguments: Object) -> bool:
        """Whether any key or string of these decoded arguments holds a marker that this gateway gave to a host."""
        return bool(self.seal) and self.seal.encode() in encode(arguments)

    def _editor_for(self, data: bytes, also: Sequence[str], seal: str) -> StringEditor | None:
        """None if there is nothing to mask in this JSON."""
        if not self._is_on:
            return None
        alarm, secrets = self._alarm, self._secrets
        if also and self._masks_secrets:
            secrets += Secrets(also).values
            if any(may_hold(data, value) for value in secrets[len(self._secrets) :]):
                alarm = _EVERY_STRING
        if not alarm.search(data):
            return None
        by_lines = alarm is not _EVERY_STRING and not any("\n" in secret for secret in secrets)
        may_span_lines = self._text.may_span_lines if by_lines else None
        return StringEditor(alarm, lambda text: self._text.clean(text, secrets, seal), self._names, may_span_lines)


def seal_from(key: bytes) -> str:
    """The same in every process that shares the key, and not in any text that merely mentions a marker."""
    return hmac.digest(key, b"marker", "sha256").hex()[:SEAL_LENGTH]


def _clean_members(holder: Object, place: Place, editor: StringEditor) -> Object:
    return {
        editor.edit_key(key): (
            value if place.skips(key, holder) else _clean_value(value, place.inside.get(key, place.each), editor)
        )
        for key, value in holder.items()
    }


def _clean_value(value: Any, place: Place | None, editor: StringEditor, in_list: bool = False) -> Any:
    """The same value if it is clean. It is opened only where it may hold binary content."""
    if place and (mentions(value, b'"data"') or mentions(value, b'"blob"')):
        before = editor.count
        opened: Any = None
        if holder := members(value):
            opened = _clean_members(holder, place, editor)
        elif not in_list:
            opened = [_clean_value(item, place, editor, in_list=True) for item in elements(value)]
        if opened:
            return opened if editor.count > before else value
    if (edited := editor.edit_json(encode(value))) is None:
        return value
    return value_of(Raw(edited)) if isinstance(value, str) else Raw(edited)
