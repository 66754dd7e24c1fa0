"""Keeping secrets out of text."""

import json
from collections.abc import Iterable

SECRET = "secret"

# Masking a shorter value would damage ordinary words.
_MIN_LENGTH = 6


def marker(kind: str) -> str:
    """It names the kind, as a bare [REDACTED] is common in source code, and a write that holds a marker is refused."""
    return f"[REDACTED:{kind}]"


class Secrets:
    def __init__(self, values: Iterable[str] = ()) -> None:
        self.given = tuple(dict.fromkeys(value for value in values if len(value) >= _MIN_LENGTH))
        kept = set(self.given)
        # A secret inside JSON text has its quotes and backslashes escaped.
        kept |= {json.dumps(value)[1:-1] for value in kept}
        # Longest first, so that one secret inside another leaves nothing showing.
        self.values = tuple(sorted(kept, key=lambda value: (-len(value), value)))

    def mask(self, text: str) -> str:
        # In pieces, so that a secret which is part of the marker does not damage it.
        pieces = [text]
        for value in (marker(SECRET), *self.values):
            if value in text:
                pieces = [part for piece in pieces for part in piece.split(value)]
        return marker(SECRET).join(pieces)
