"""Cleaning a message on its way to a host."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Raw

from gateway.config.sanitise import Sanitise
from gateway.config.secrets import Secrets
from gateway.protocol.rawjson import Object, elements, encode, members, mentions, value_of
from gateway.protocol.regex import compile_linear
from gateway.sanitising.prefilter import clue_to, compile_prefilter
from gateway.sanitising.strings import StringEditor
from gateway.sanitising.text import TextCleaner
from gateway.sanitising.unscanned import BODY, Place

_EVERY_STRING = compile_linear("")


class Sanitiser:
    def __init__(self, settings: Sanitise, secrets: Secrets) -> None:
        self._masks_secrets = settings.secrets
        self._secrets = secrets.values if settings.secrets else ()
        self._text = TextCleaner(settings)
        self._is_on = settings.secrets or settings.invisible or bool(self._text.formats)
        clues = [known.clue for known in self._text.formats] + [re.escape(clue_to(value)) for value in self._secrets]
        self._alarm = compile_prefilter(clues) if all(clues) else _EVERY_STRING

    def clean(self, body: Object, also: Sequence[str] = ()) -> int:
        """Edits `body` itself, never what it holds, and counts the replacements. `also` is more secrets."""
        if not self._is_on:
            return 0
        data, alarm, secrets = encode(body), self._alarm, self._secrets
        if also and self._masks_secrets:
            secrets += Secrets(also).values
            if any(clue_to(value).encode() in data for value in secrets[len(self._secrets) :]):
                alarm = _EVERY_STRING
        if not alarm.search(data):
            return 0
        del data
        by_lines = alarm is not _EVERY_STRING and not any("\n" in secret for secret in secrets)
        editor = StringEditor(alarm, lambda text: self._text.clean(text, secrets), by_lines=by_lines)
        cleaned = _clean_members(body, BODY, editor)
        if editor.count:
            body.clear()
            body.update(cleaned)
        return editor.count

    def holds_marker(self, arguments: Object) -> bool:
        """Whether any key or string of these decoded arguments holds one of the gateway's markers."""
        return self._text.holds_marker(encode(arguments))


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
