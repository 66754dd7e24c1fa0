"""Errors that an operator can fix, each with its place, cause and next step."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches

Location = tuple[str | int, ...]


class SetupError(Exception):
    """The gateway cannot do what was asked. The message is for the operator and needs no traceback."""


class NotFound(SetupError):
    pass


@dataclass(frozen=True)
class Problem:
    location: Location
    message: str
    line: int | None = None


def choose_from(wrong: str, choices: Iterable[str]) -> str:
    """The next step for a name that is not among `choices`."""
    by_folded = {choice.casefold(): choice for choice in choices}
    if close := get_close_matches(wrong.casefold(), by_folded, n=1, cutoff=0.7):
        return f"Did you mean {by_folded[close[0]]!r}?"
    return f"Choose from: {', '.join(list(by_folded.values())[:40])}." if by_folded else "None is defined."


def dotted(path: Iterable[str | int]) -> str:
    """Such as `servers.git.args[0]`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")
