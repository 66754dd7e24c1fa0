"""Telling invisible characters that carry a message from those that real text needs."""

import re
import unicodedata
from collections.abc import Iterator

from gateway.sanitising.spans import Span

INVISIBLE = "invisible"

Ranges = tuple[tuple[int, int], ...]

# Joiners, word breaks, fillers, and the selectors of emoji and Mongolian.
_ZERO_WIDTH: Ranges = (
    (0x00AD, 0x00AD),
    (0x034F, 0x034F),
    (0x115F, 0x1160),
    (0x17B4, 0x17B5),
    (0x180B, 0x180F),
    (0x200B, 0x200D),
    (0x2060, 0x2064),
    (0x3164, 0x3164),
    (0xFE0E, 0xFE0F),
    (0xFEFF, 0xFEFF),
    (0xFFA0, 0xFFA0),
)
# Marks, embeddings and isolates.
_DIRECTIONAL: Ranges = ((0x061C, 0x061C), (0x200E, 0x200F), (0x202A, 0x202C), (0x2066, 0x2069))
# Harmless anywhere, in a short run.
ORDINARY: Ranges = _ZERO_WIDTH + _DIRECTIONAL
# Overrides, deprecated controls, annotations, tags and the other variation selectors.
SUSPECT: Ranges = (
    (0x202D, 0x202E),
    (0x2065, 0x2065),
    (0x206A, 0x206F),
    (0xFE00, 0xFE0D),
    (0xFFF0, 0xFFFB),
    (0xE0000, 0xE0FFF),
)

# Arabic uses ZWJ ZWNJ ZWJ to break a ligature.
LONGEST_ZERO_WIDTH_RUN = 3
# Nested isolates close and open side by side.
_LONGEST_RUN = 6


def character_class(ranges: Ranges) -> str:
    return "[" + "".join(f"{chr(first)}-{chr(last)}" for first, last in ranges) + "]"


_ANY = character_class(ORDINARY + SUSPECT)
# Not `+`: `re` skips ahead quickly only when a pattern starts with a plain class.
RUN = re.compile(f"{_ANY}{_ANY}*")
_SUSPECT = re.compile(character_class(SUSPECT))
_ONE_ZERO_WIDTH = re.compile(character_class(_ZERO_WIDTH))

_BLACK_FLAG = "\U0001f3f4"
_SUBDIVISION = re.compile("[\U000e0061-\U000e007a]{2}[\U000e0030-\U000e0039\U000e0061-\U000e007a]{1,3}\U000e007f")
_IDEOGRAPH = re.compile("[\u3005-\u3007\u303b\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff]")


def hidden_runs(text: str) -> Iterator[Span]:
    if text.isascii():
        return
    for run in RUN.finditer(text):
        start, end = run.span()
        if start:
            start = _after_what_belongs_to(text[start - 1], text, start)
        if _carries_a_message(text[start:end]):
            yield Span(start, end, INVISIBLE)


def _after_what_belongs_to(base: str, text: str, start: int) -> int:
    """Skips the tags of a flag, or the one variation selector that a character can take."""
    if base == _BLACK_FLAG and (tags := _SUBDIVISION.match(text, start)):
        return tags.end()
    if "\U000e0100" <= text[start] <= "\U000e01ef" and _IDEOGRAPH.match(base):
        return start + 1
    if "\ufe00" <= text[start] <= "\ufe0d" and _has_standard_variants(base):
        return start + 1
    return start


def _has_standard_variants(base: str) -> bool:
    return base == "0" or (base >= "\u1000" and unicodedata.category(base) != "Zs")


def _carries_a_message(run: str) -> bool:
    if len(run) > _LONGEST_RUN or _SUSPECT.search(run):
        return True
    return len(run) > LONGEST_ZERO_WIDTH_RUN and len(_ONE_ZERO_WIDTH.findall(run)) > LONGEST_ZERO_WIDTH_RUN
