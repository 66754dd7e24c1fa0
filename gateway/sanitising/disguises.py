"""Seeing through what can break up a match: invisible characters, and the escapes of JSON text inside a string."""

import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from typing import NamedTuple

from gateway.protocol.rawjson import decode
from gateway.sanitising.invisible import RUN
from gateway.sanitising.spans import Span

_ESCAPE = re.compile(
    r"""\\(?:["\\/bfnrt]|u(?:[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(?![dD][89a-fA-F])\w{4}))""".replace(
        r"\w", "[0-9a-fA-F]"
    )
)
_LONGEST_ESCAPE = len(r"\u0000")


class _Disguise(NamedTuple):
    pattern: re.Pattern[str]
    meaning: Callable[[re.Match[str]], str]
    may_be_in: Callable[[str], bool]


_PADDING = _Disguise(RUN, lambda _: "", lambda text: not text.isascii())
_ESCAPING = _Disguise(_ESCAPE, lambda escape: decode(f'"{escape[0]}"'), lambda text: "\\" in text)
# A fixed depth keeps the time linear.
_LAYERS = (_PADDING, *(_ESCAPING, _PADDING) * 3)


def find_through_disguises(text: str, find: Callable[[str], list[Span]], depth: int = 0) -> list[Span]:
    """What `find` sees in the text, and under each layer of disguise, as spans of the text itself."""
    spans = find(text)
    for below, disguise in enumerate(_LAYERS[depth:], depth + 1):
        if not disguise.may_be_in(text):
            continue
        bare, removed = disguise.pattern.subn(disguise.meaning, text)
        if removed:
            hidden = _placed_in(text, disguise, find_through_disguises(bare, find, below))
            return _without_cut_escapes(text, spans, hidden) + hidden
    return spans


def _placed_in(text: str, disguise: _Disguise, spans: list[Span]) -> list[Span]:
    if not spans:
        return spans
    # Where each removal begins and ends in the bare text, and how far the two texts have drifted apart after it.
    starts, ends, shifts = array("q"), array("q"), array("q", [0])
    for match in disguise.pattern.finditer(text):
        starts.append(match.start() - shifts[-1])
        ends.append(starts[-1] + len(disguise.meaning(match)))
        shifts.append(match.end() - ends[-1])
    return [
        Span(start + shifts[bisect_right(ends, start)], end + shifts[bisect_left(starts, end)], kind)
        for start, end, kind in spans
    ]


def _without_cut_escapes(text: str, spans: list[Span], hidden: list[Span]) -> list[Span]:
    """An address after `\\n` also matches with the `n`. Replacing that would break the JSON text around it."""
    start_by_end = {span.end: span.start for span in hidden}
    return [
        span
        for span in spans
        if text[span.start - 1 : span.start] != "\\"
        or not 0 < start_by_end.get(span.end, 0) - span.start < _LONGEST_ESCAPE
    ]
