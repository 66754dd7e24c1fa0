"""From a verified token's claims to a caller."""

import re
from collections.abc import Iterator
from typing import Any, TypeVar

from gateway.config.oidc import Issuer
from gateway.ports import Caller

T = TypeVar("T")

Claims = dict[str, Any]

_MAX_SUBJECT = 255
# Clocks differ a little.
LEEWAY_SECONDS = 5


class TokenRefused(Exception):
    """`cause` is for the journal; the message is for the caller."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


def caller_from(issuer: Issuer, claims: Claims, token: str | None) -> Caller:
    subject = _claim(claims, issuer.subject)
    if not isinstance(subject, str) or not 0 < len(subject) <= _MAX_SUBJECT or not subject.isprintable():
        raise TokenRefused("no_subject", f"The token has no usable {issuer.subject!r} claim.")
    if issuer.subject == "email" and str(claims.get("email_verified")).lower() == "false":
        raise TokenRefused("no_subject", "The token's email address is not verified.")
    values = _values(issuer, _claim(claims, issuer.claim))
    personas = sorted(set(_matching(issuer.personas, values)))
    roles = frozenset(role for granted in _matching(issuer.roles, values) for role in granted)
    # No key's caller has a colon in their name, and no issuer has one in its label.
    name, expires = f"{issuer.label}:{subject}", float(claims["exp"]) + LEEWAY_SECONDS
    return Caller(name, "+".join(personas), roles, None, token, expires, claims)


def _claim(claims: Any, path: str) -> Any:
    """A claim's own name may hold dots, as those that are URLs do."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    inner = (_claim(claims[name], path[len(name) + 1 :]) for name in claims if path.startswith(f"{name}."))
    return next((value for value in inner if value is not None), None)


def _values(issuer: Issuer, claim: Any) -> list[str]:
    if isinstance(claim, str):
        return claim.split() if issuer.grants_by_scope else [claim]
    return [value for value in claim if isinstance(value, str)] if isinstance(claim, list) else []


def _matching(by_value: dict[str, T], values: list[str]) -> Iterator[T]:
    for pattern, granted in by_value.items():
        matches = re.compile(".*".join(map(re.escape, pattern.split("*"))), re.DOTALL).fullmatch
        if pattern == "*" or any(map(matches, values)):
            yield granted
