"""Text that differs in its code points, yet names the same thing to some server or file system."""

import unicodedata
from typing import Literal

# Python takes quadratic time to put a run of combining marks in order. Real text has at most a few in a row.
_LONGEST_RUN = 256


def normalised(text: str, form: Literal["NFC", "NFKC"] = "NFC") -> str:
    """The text in a normal form of Unicode. Raises ValueError for a run of marks that would take too long."""
    if text.isascii():
        return text
    for start in range(0, len(text) - _LONGEST_RUN, _LONGEST_RUN):
        if all(map(_is_mark, text[start : start + _LONGEST_RUN])):
            raise ValueError("the text holds hundreds of combining marks in a row")
    return unicodedata.normalize(form, text)


def folded(text: str) -> str:
    """One spelling for all that differ only in letter case, Unicode form or invisible characters."""
    if text.isascii():
        return text.lower()
    # HFS+ ignores invisible characters in names. NTFS compares in upper case, where the dotless i is an I.
    unseen = {ord(char): None for char in set(text) if unicodedata.category(char) == "Cf"}
    return normalised(normalised(text.translate(unseen), "NFKC").upper().casefold(), "NFKC")


def _is_mark(char: str) -> bool:
    return unicodedata.combining(unicodedata.normalize("NFKD", char)[0]) > 0
