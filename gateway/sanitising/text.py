"""Cleaning one decoded string."""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from gateway.config.sanitise import Sanitise
from gateway.config.secrets import SECRET, marker, occurrences
from gateway.protocol.regex import Regex, compile_linear, compile_sieve
from gateway.sanitising.disguises import find_through_disguises
from gateway.sanitising.formats import AWS_KEY_ID, AWS_SECRET_NAME, CREDENTIALS, PERSONAL, Format, after_its_name
from gateway.sanitising.invisible import INVISIBLE, hidden_runs
from gateway.sanitising.private_keys import KEY_CLUE, KEY_MATERIAL, PRIVATE_KEY
from gateway.sanitising.size_cap import CUT
from gateway.sanitising.spans import Span, replace_spans

# A marker can give its neighbour the boundary that a pattern asks for, so text is read again once it has changed.
_MOST_PASSES = 4
SEAL_LENGTH = 12


class TextCleaner:
    """Puts markers in place of what one set of settings masks."""

    def __init__(self, settings: Sanitise, weak: Sequence[tuple[str, str]] = (), *, by_line: bool = False) -> None:
        """`weak` has each weak secret, after a pattern for the name that it is masked after.

        With `by_line`, each line of a private key gets a marker, and whatever stands between its lines is kept.
        """
        self._by_line = by_line
        self._invisible = settings.invisible
        # Patterns for the names that say that the value after them is a secret.
        self.names = (AWS_SECRET_NAME, *(name for name, _ in weak))
        self.formats = (
            *(CREDENTIALS if settings.credentials else ()),
            *(after_its_name(SECRET, name, value) for name, value in weak),
            *(known for known in PERSONAL if known.kind in settings.personal),
            *(Format(name, "", pattern) for name, pattern in settings.patterns.items()),
        )
        self._kinds = {SECRET, INVISIBLE, CUT, *settings.patterns, *(known.kind for known in CREDENTIALS + PERSONAL)}

    @cached_property
    def _markers(self) -> re.Pattern[str]:
        kinds = "|".join(re.escape(marker(kind)) for kind in sorted(self._kinds))
        return re.compile(rf"(?:{kinds})(?:\[[0-9a-f]{{{SEAL_LENGTH}}}\])?")

    def may_span_lines(self, text: str) -> bool:
        """Whether it holds part of a private key, or a name whose value may be on the next line."""

        def find(bare: str) -> list[Span]:
            return [Span(0, 0, SECRET)] if self._spanning.search(bare.encode()) else []

        return bool(find_through_disguises(text, find))

    @cached_property
    def _spanning(self) -> Regex:
        return compile_linear("|".join(("-----BEGIN", KEY_CLUE, AWS_KEY_ID, *self.names)))

    def clean(self, text: str, secrets: Sequence[str], seal: str = "") -> tuple[str, int]:
        """The text with markers put in, and how many."""
        total = 0
        for _ in range(_MOST_PASSES):
            spans = find_through_disguises(text, lambda bare: self._find(bare, secrets))
            if self._by_line:
                spans = list(_keys_by_line(text, spans))
            if self._invisible:
                spans += hidden_runs(text)
            if not spans or not (spans := self._outside_markers(text, spans)):
                return text, total
            text, count = replace_spans(text, spans, seal)
            total += count
        # Reading on would take quadratic time, and stopping would let a match through.
        return marker(spans[0].kind, seal), total

    def _find(self, text: str, secrets: Sequence[str]) -> list[Span]:
        spans = [Span(start, end, SECRET) for secret in secrets for start, end in occurrences(secret, text)]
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


def _keys_by_line(text: str, spans: list[Span]) -> Iterator[Span]:
    for span in spans:
        if span.kind == PRIVATE_KEY:
            yield from (Span(*line.span(), PRIVATE_KEY) for line in KEY_MATERIAL.finditer(text, span.start, span.end))
        else:
            yield span
