"""The secrets that are known by their value, and the marker that takes their place."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

SECRET = "secret"

# Masking a shorter value would damage ordinary words.
_MIN_LENGTH = 6
# A secret that was rotated may still work, and may still be in what servers return.
_MOST_EARLIER = 200
_MOST_PATTERNS = 1024


def marker(kind: str, seal: str = "") -> str:
    """It names the kind, as a bare [REDACTED] is common in source code. A seal shows that this gateway put it there."""
    return f"[REDACTED:{kind}][{seal}]" if seal else f"[REDACTED:{kind}]"


class Secrets:
    """Values to mask wherever they appear, and weak ones to mask only where they follow their own name."""

    def __init__(self, values: Iterable[str] = (), weak: Iterable[tuple[str, str]] = ()) -> None:
        self.given = tuple(dict.fromkeys(value for value in values if len(value) >= _MIN_LENGTH))
        self.weak = tuple(dict.fromkeys((name, value) for name, value in weak if len(value) >= _MIN_LENGTH))
        kept = set(self.given)
        # A secret inside JSON text has its quotes and backslashes escaped.
        kept |= {json.dumps(value)[1:-1] for value in kept}
        # Longest first, so that one secret inside another leaves nothing showing.
        self.values = tuple(sorted(kept, key=lambda value: (-len(value), value)))

    def with_earlier(self, earlier: "Secrets") -> "Secrets":
        """These, and the latest of those that were configured before a reload."""
        return Secrets(
            [*dict.fromkeys(self.given + earlier.given)][: len(self.given) + _MOST_EARLIER],
            [*dict.fromkeys(self.weak + earlier.weak)][: len(self.weak) + _MOST_EARLIER],
        )

    def mask(self, text: str) -> str:
        """Only these values. What is stored or shown goes through `gateway.sanitising.masking`, which finds more."""
        # In pieces, so that a secret which is part of the marker does not damage it.
        pieces = text.split(marker(SECRET))
        for value in self.values:
            for spelling in {text[start:end] for start, end in occurrences(value, text)}:
                pieces = [part for piece in pieces for part in piece.split(spelling)]
        return marker(SECRET).join(pieces)


def occurrences(secret: str, text: str) -> Iterator[tuple[int, int]]:
    """Where the secret is, as it is written or in URL encoding."""
    if not (secret.isascii() and secret.isalnum()) and ("%" in text or (" " in secret and "+" in text)):
        yield from (match.span() for match in _spellings(secret).finditer(text))
        return
    end = 0
    while (start := text.find(secret, end)) >= 0:
        end = start + len(secret)
        yield start, end


def in_any_url_encoding(text: str) -> str:
    """A pattern for `re` or RE2. Encoders differ in what they escape and in the case of its digits, and can nest."""
    return "".join(char if char.isascii() and char.isalnum() else _escaped_or_not(char) for char in text)


def _escaped_or_not(char: str) -> str:
    escapes = "".join(f"%(?:25){{0,2}}{byte:02x}" for byte in char.encode(errors="replace"))
    in_a_form = r"|\+|%2[bB]" if char == " " else ""
    return f"(?:(?i:{escapes})|{re.escape(char)}{in_a_form})"


@lru_cache(_MOST_PATTERNS)
def _spellings(secret: str) -> re.Pattern[str]:
    return re.compile(in_any_url_encoding(secret))
