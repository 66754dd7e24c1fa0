"""RE2, whose searches take linear time whatever the pattern."""

from collections.abc import Callable, Sequence
from typing import Any

import re2  # type: ignore[import-untyped]

Regex = Any
PatternError = re2.error


def compile_linear(pattern: str, *, bytewise: bool = False) -> Regex:
    """Searches text or UTF-8. A `bytewise` pattern searches bytes that need not be valid UTF-8."""
    options = re2.Options()
    options.log_errors = False
    if bytewise:
        options.encoding = re2.Options.Encoding.LATIN1
    return re2.compile(pattern.encode(), options)


def compile_sieve(patterns: Sequence[str]) -> Callable[[bytes], Sequence[int]]:
    """Finds in one pass the places in `patterns` of those that may match."""
    sieve = re2.Set.SearchSet()
    # RE2 reports running out of memory as no match. The empty pattern, which always matches, tells the two apart.
    for pattern in (*patterns, ""):
        sieve.Add(pattern)
    sieve.Compile()
    return lambda data: sorted(sieve.Match(data) or range(len(patterns) + 1))[:-1]
