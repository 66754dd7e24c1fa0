"""Cleaning one decoded string."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from gateway.config.sanitise import Sanitise
from gateway.config.secrets import SECRET, marker
from gateway.protocol.regex import compile_sieve
from gateway.sanitising.disguises import find_through_disguises
from gateway.sanitising.formats import CREDENTIALS, PERSONAL, Format
from gateway.sanitising.invisible import INVISIBLE, hidden_runs
from gateway.sanitising.size_cap import CUT
from gateway.sanitising.spans import Span, replace_spans

# A marker can give its neighbour the boundary that a pattern asks for, so text is read again once it has changed.
_MOST_PASSES = 4


class TextCleaner:
    def __init__(self, settings: Sanitise) -> None:
        self._invisible = settings.invisible
        self.formats = (
            *(CREDENTIALS if settings.credentials else ()),
            *(known for known in PERSONAL if known.kind in settings.personal),
            *(Format(name, "", pattern) for name, pattern in settings.patterns.items()),
        )
        # Kinds that are switched off count too: a model may have read them before a reload.
        self._kinds = {SECRET, INVISIBLE, CUT, *settings.patterns, *(known.kind for known in CREDENTIALS + PERSONAL)}

    @cached_property
    def _markers(self) -> re.Pattern[str]:
        return re.compile("|".join(re.escape(marker(kind)) for kind in sorted(self._kinds)))

    def holds_marker(self, data: bytes) -> bool:
        return self._encoded_markers.search(data) is not None

    @cached_property
    def _encoded_markers(self) -> re.Pattern[bytes]:
        return re.compile(self._markers.pattern.encode())

    def clean(self, text: str, secrets: Sequence[str]) -> tuple[str, int]:
        """The text with markers put in, and how many."""
        total = 0
        for _ in range(_MOST_PASSES):
            spans = find_through_disguises(text, lambda bare: self._find(bare, secrets))
            if self._invisible:
                spans += hidden_runs(text)
            if not spans or not (spans := self._outside_markers(text, spans)):
                return text, total
            text, count = replace_spans(text, spans)
            total += count
        # Reading on would take quadratic time, and stopping would let a match through.
        return marker(spans[0].kind), total

    def _find(self, text: str, secrets: Sequence[str]) -> list[Span]:
        spans = [span for secret in secrets if secret in text for span in _occurrences(secret, text)]
        encoded = text.encode()
        # One search for each format: in a joint pattern, one format's near miss would be read again for every match.
        for known in map(self.formats.__getitem__, self._clued(encoded)):
            if known.regex.search(encoded):
                spans += known.find(text)
        return spans

    @cached_property
    def _clued(self) -> Callable[[bytes], Sequence[int]]:
        return compile_sieve([known.clue for known in self.formats])

    def _outside_markers(self, text: str, spans: list[Span]) -> list[Span]:
        markers = [(-1, -1), *(match.span() for match in self._markers.finditer(text))]
        starts = [start for start, _ in markers]
        return [span for span in spans if span.end > markers[bisect_right(starts, span.start) - 1][1]]


def may_begin_a_key(text: str) -> bool:
    """Of the known formats, only a private key runs over several lines."""
    return bool(find_through_disguises(text, lambda bare: list(_occurrences("PRIVATE KEY", bare))))


def _occurrences(secret: str, text: str) -> Iterator[Span]:
    end = 0
    while (start := text.find(secret, end)) >= 0:
        end = start + len(secret)
        yield Span(start, end, SECRET)
