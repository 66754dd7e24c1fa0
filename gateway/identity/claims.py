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


class GroupsUnclear(TokenRefused):
    """The token is good, but does not show which personas are its caller's. Signing in again would not help."""

    def __init__(self, cause: str, message: str, caller: str) -> None:
        super().__init__(cause, message)
        self.caller = caller


def caller_from(issuer: Issuer, claims: Claims, token: str | None) -> Caller:
    if not issuer.allow_id_tokens and _is_an_id_token(issuer, claims):
        raise TokenRefused("id_token", "This is an ID token. Send an access token for this gateway.")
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
    _check_groups(issuer, claims, values, name)
    return Caller(name, "+".join(personas), roles, None, token, expires, claims)


def _is_an_id_token(issuer: Issuer, claims: Claims) -> bool:
    """No one claim says so at every provider. A workload's token has the marks of neither kind, and passes."""
    # Keycloak and Cognito name the kind.
    kind = claims.get("typ") or claims.get("token_use")
    if kind in ("ID", "id") or claims.keys() & {"at_hash", "c_hash"}:
        return True
    if kind in ("Bearer", "access") or claims.keys() & {"scope", "scp", "client_id"}:
        return False
    if "nonce" in claims:
        return True
    if "tid" in claims and claims.get("ver") in ("1.0", "2.0"):
        # Entra ID gives both kinds the same audience, but names the client only in an access token.
        return not claims.keys() & {"azp", "appid"}
    # An ID token is addressed to the client that asked for it.
    audience, clients = claims.get("aud", ()), (issuer.client_id, issuer.host_client_id, claims.get("azp"))
    return any(name in clients for name in ([audience] if isinstance(audience, str) else audience))


def _check_groups(issuer: Issuer, claims: Claims, values: list[str], caller: str) -> None:
    """Refuses a caller who would be taken for a member of no group only because of how the token is written."""
    named = {pattern: pattern for pattern, persona in issuer.personas.items() if persona != issuer.personas.get("*")}
    if not named or any(_matching(named, values)):
        return
    # Entra ID gives only a pointer to a list that is too long.
    is_elsewhere = _claim(claims.get("_claim_names"), issuer.claim) or (
        issuer.claim == "groups" and claims.get("hasgroups")
    )
    if is_elsewhere and not values:
        problem = (
            f"Your identity provider left {issuer.claim!r} out of the token, as it does when there are too many. "
            "Ask this gateway's operator to have it send only the groups assigned to the application, or app roles."
        )
        raise GroupsUnclear("groups_left_out", problem, caller)
    if "*" not in issuer.personas:
        return
    written = {pattern: True for pattern in issuer.personas if pattern != "*"}
    for value, pattern in _written_otherwise(named, values):
        if not any(_matching(written, [value])):
            problem = (
                f"The token names the group {value!r:.200}, but `personas` names {pattern!r}. "
                "Ask this gateway's operator to write it there as the token does."
            )
            raise GroupsUnclear("group_path", problem, caller)


def _written_otherwise(patterns: dict[str, str], values: list[str]) -> Iterator[tuple[str, str]]:
    """Each group with a pattern that may mean it. Keycloak sends a group's path or its name, as its mapper is set."""
    # Beside paths, a bare name is no group: Keycloak can put roles in the same claim.
    if paths := [value for value in values if value.startswith("/")]:
        for path in paths:
            yield from ((path, pattern) for pattern in _matching(patterns, [path[1:], path.rpartition("/")[2]]))
        return
    by_name = {pattern.rpartition("/")[2]: pattern for pattern in patterns if pattern.startswith("/")}
    # A pattern such as `/eng/*` says nothing about a group's name.
    by_name.pop("*", None)
    for name in values:
        yield from ((name, pattern) for pattern in _matching(by_name, [name]))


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
