"""Stretches of text to replace."""

from collections.abc import Iterable
from typing import NamedTuple

from gateway.config.secrets import marker


class Span(NamedTuple):
    start: int
    end: int
    kind: str


def replace_spans(text: str, spans: Iterable[Span], seal: str) -> tuple[str, int]:
    """The text with a marker for each span, and how many. Spans that overlap share the first one's."""
    pieces: list[str] = []
    done = 0
    for start, end, kind in sorted(spans, key=lambda span: (span.start, -span.end)):
        if start >= done:
            pieces += text[done:start], marker(kind, seal)
        done = max(done, end)
    return "".join((*pieces, text[done:])), len(pieces) // 2
