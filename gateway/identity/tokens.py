"""Verifying JWTs. Each is verified once, and then remembered until it expires or its issuer's keys change."""

from collections.abc import Callable
from contextlib import suppress

from gateway.config.oidc import Issuer
from gateway.identity.claims import LEEWAY_SECONDS, Claims, TokenRefused, caller_from
from gateway.identity.provider import Document, Provider
from gateway.ports import Caller

MAX_TOKEN = 32 * 1024

# Of the tokens themselves. Their claims take a few times as much.
_MAX_REMEMBERED_BYTES = 8 * 2**20


class Tokens:
    """The callers who sign in with an identity provider."""

    def __init__(self, issuers: tuple[Issuer, ...], with_id: Callable[[Caller], Caller]) -> None:
        self._with_id = with_id
        self.providers = {issuer.issuer: Provider(issuer) for issuer in issuers}
        self.verified: dict[bytes, Caller] = {}
        self._remembered = 0
        self._keys_seen: dict[str, list[Document]] = {}

    async def verify(self, token: bytes) -> Caller:
        """Raises `TokenRefused` or `ProviderUnavailable`."""
        import jwt

        try:
            header, unverified = (
                jwt.get_unverified_header(token),
                jwt.decode(token, options={"verify_signature": False}),
            )
        except (jwt.PyJWTError, RecursionError):
            raise TokenRefused("malformed_token", "This is neither a known key nor a JWT.") from None
        provider = self.providers.get(str(unverified.get("iss")))
        if provider is None:
            raise TokenRefused("wrong_issuer", "The token's issuer is not one that this gateway trusts.")
        if (algorithm := header.get("alg")) not in provider.settings.algorithms:
            raise TokenRefused("wrong_algorithm", "The token is signed with an algorithm that is not allowed.")
        keys = await provider.keys_named(header.get("kid"))
        claims = _decode(token, str(algorithm), keys, provider.settings)
        caller = self._with_id(caller_from(provider.settings, claims, token.decode()))
        self._forget_if_keys_changed()
        self._remembered += 0 if token in self.verified else len(token)
        self.verified[token] = caller
        while self._remembered > _MAX_REMEMBERED_BYTES:
            self._remembered -= len(oldest := next(iter(self.verified)))
            del self.verified[oldest]
        return caller

    def current(self, caller: Caller, claims: Claims) -> Caller | None:
        provider, audience = self.providers.get(claims["iss"]), claims["aud"]
        if provider and not set(provider.settings.audience).isdisjoint(
            [audience] if isinstance(audience, str) else audience
        ):
            with suppress(TokenRefused):
                now = self._with_id(caller_from(provider.settings, claims, caller.token))
                return now if now.id == caller.id and (now.persona or now.roles) else None
        return None

    def inherit(self, earlier: "Tokens") -> None:
        """So that a reload during a provider's outage locks nobody out."""
        for issuer, fresh in self.providers.items():
            if (provider := earlier.providers.get(issuer)) and provider.settings.ca == fresh.settings.ca:
                provider.settings, self.providers[issuer] = fresh.settings, provider

    def maintain(self) -> None:
        for provider in self.providers.values():
            provider.maintain()
        self._forget_if_keys_changed()

    def _forget_if_keys_changed(self) -> None:
        keys = {issuer: provider.keys for issuer, provider in self.providers.items() if provider.is_usable}
        if keys != self._keys_seen:
            self.verified, self._remembered, self._keys_seen = {}, 0, keys


def _decode(token: bytes, algorithm: str, keys: list[Document], settings: Issuer) -> Claims:
    import jwt

    for key in keys:
        try:
            return jwt.decode(
                token,
                jwt.PyJWK(key, key.get("alg", algorithm)),
                [algorithm],
                {"require": ["exp", "iss", "aud"], "verify_iat": False},
                audience=settings.audience,
                issuer=settings.issuer,
                leeway=LEEWAY_SECONDS,
            )
        except jwt.ExpiredSignatureError:
            raise TokenRefused("expired_token", "The token has expired.") from None
        except jwt.InvalidAudienceError:
            raise TokenRefused(
                "wrong_audience", f"The token is not for this gateway: its audience must be {settings.audience[0]}."
            ) from None
        except (jwt.MissingRequiredClaimError, jwt.ImmatureSignatureError) as error:
            raise TokenRefused("invalid_token", f"{error}.") from None
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError):
            continue
    raise TokenRefused("wrong_signature", "The token was not signed by any current key of its issuer.")
