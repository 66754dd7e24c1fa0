"""RE2, whose searches take linear time whatever the pattern."""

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
