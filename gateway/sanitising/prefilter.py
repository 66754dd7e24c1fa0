"""One pass over JSON text that may raise a false alarm, but never misses what decoding would find.

Every match holds a clue made of plain characters. Either the clue is in the JSON text as it is, or one of its
characters is escaped or follows an invisible one, and both of those raise the alarm too. `\\/` is too common for that,
so a format's clue is looked for with it, and a secret's clue has no slash.
"""

import re
import string
from collections.abc import Iterable

from gateway.config.secrets import in_any_url_encoding
from gateway.protocol.regex import Regex, compile_linear
from gateway.sanitising.invisible import LONGEST_ZERO_WIDTH_RUN, ORDINARY, SUSPECT, Ranges, character_class

# Without what common encoders escape. Without the space too, which often follows an emoji's selector.
_PLAIN_CHARACTERS = sorted(set(string.ascii_letters + string.digits + string.punctuation) - set("\"\\<>&'"))
_PLAIN = f"[{re.escape(''.join(_PLAIN_CHARACTERS))}]"
_PLAIN_RUN = re.compile(f"(?:(?!/){_PLAIN}){{1,16}}")
_NEVER_ENCODED = re.compile("[A-Za-z0-9]{1,16}")


def clue_to(secret: str) -> str:
    """A pattern that is found whenever the secret is. Empty, and so found everywhere, if it has no plain character."""
    return in_any_url_encoding(_longest(_PLAIN_RUN, secret))


def may_hold(data: bytes, secret: str) -> bool:
    """The same test for a secret that is used too briefly to be worth compiling."""
    return _longest(_NEVER_ENCODED if b"%" in data else _PLAIN_RUN, secret).encode() in data


def _longest(run: re.Pattern[str], secret: str) -> str:
    return max(run.findall(secret), key=len, default="")


def compile_prefilter(clues: Iterable[str]) -> Regex:
    ordinary = _written(ORDINARY)
    disguises = (
        _escaped(map(ord, (*_PLAIN_CHARACTERS, "\\"))),
        _written(SUSPECT),
        rf"{ordinary}(?:{_PLAIN}|\\+/)",
        f"{ordinary}{{{LONGEST_ZERO_WIDTH_RUN + 1}}}",
    )
    return compile_linear("|".join((*disguises, *(clue.replace("/", r"\\*/") for clue in clues))))


def _written(ranges: Ranges) -> str:
    """One of these characters, as it is or escaped."""
    units = (unit for first, last in ranges for unit in range(_first_unit(first), _first_unit(last) + 1))
    return f"(?:{character_class(ranges)}|{_escaped(units)})"


def _first_unit(code_point: int) -> int:
    return int.from_bytes(chr(code_point).encode("utf-16-be")[:2])


def _escaped(units: Iterable[int]) -> str:
    last_digits: dict[str, str] = {}
    for unit in units:
        digits = f"{unit:04x}"
        last_digits[digits[:3]] = last_digits.get(digits[:3], "") + digits[3]
    return r"\\u(?i:" + "|".join(f"{first}[{last}]" for first, last in last_digits.items()) + ")"
