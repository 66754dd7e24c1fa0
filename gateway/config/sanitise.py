"""`sanitise:`."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from gateway.config.section import Section
from gateway.config.units import AnyCase, Listed

PersonalKind = Literal["email", "phone", "card", "iban", "ssn"]


def _fit_for_a_marker(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", name):
        raise ValueError("a pattern's name is shown in its marker. Use up to 40 letters, digits, - and _")
    return name


def _valid_pattern(pattern: str) -> str:
    from gateway.protocol.regex import PatternError, compile_linear

    try:
        regex = compile_linear(pattern)
    except PatternError as error:
        # What follows the colon quotes the pattern, which may hold a secret.
        reason = error.args[0].decode(errors="replace").partition(":")[0]
        raise ValueError(f"this is not an RE2 pattern: {reason}. RE2 has no lookaround or backreferences") from None
    if regex.search(""):
        raise ValueError("this matches empty text. Make it need at least one character")
    return pattern


class Sanitise(Section):
    """What is replaced by a marker on its way to a host."""

    secrets: bool = True
    """The secrets in this configuration, and the tokens that the gateway sends to servers."""
    credentials: bool = True
    """Well-known formats, such as GitHub tokens and private keys."""
    invisible: bool = True
    """Invisible characters that can carry instructions."""
    personal: Annotated[tuple[Annotated[PersonalKind, AnyCase], ...], Listed] = ()
    """Kinds of personal data."""
    patterns: dict[
        Annotated[str, AfterValidator(_fit_for_a_marker)], Annotated[str, AfterValidator(_valid_pattern)]
    ] = {}
    """RE2 patterns, each under the name that its marker shows."""
