"""How the gateway proves to an authorization server which client it is."""

import secrets
import time
from functools import partial

import jwt
from mcp.client import oauth as sdk

from gateway.config.credentials import Auth, PrivateKeyJwt

_ASSERTION_SECONDS = 300


def registered_client(auth: Auth) -> sdk.RegisteredClient | None:
    """None means that the gateway registers itself."""
    if not (auth.client_id and auth.issuer):
        return None
    signing = auth.private_key_jwt
    return sdk.RegisteredClient(
        issuer=auth.issuer,
        client_id=auth.client_id,
        client_secret=auth.client_secret,
        assertion_provider=partial(_assertion, auth, signing) if signing else None,
    )


async def _assertion(auth: Auth, signing: PrivateKeyJwt, issuer: str) -> str:
    """The SDK has a signer too, but it cannot name the key, which an issuer that holds several needs."""
    now = int(time.time())
    claims = {
        "iss": auth.client_id,
        "sub": auth.client_id,
        "aud": signing.audience or auth.expected_issuer or issuer,
        "iat": now,
        "exp": now + _ASSERTION_SECONDS,
        "jti": secrets.token_urlsafe(),
    }
    try:
        return jwt.encode(claims, signing.key, signing.algorithm, {"kid": signing.key_id} if signing.key_id else None)
    except (jwt.PyJWTError, ValueError, TypeError):
        problem = f"`private_key_jwt.key` is not a private key for {signing.algorithm}. Change it, or `algorithm`"
        raise sdk.OAuthError(problem) from None
