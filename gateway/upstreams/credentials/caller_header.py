"""The signed header that names the caller."""

import math
import time

import jwt

from gateway.config.credentials import CallerHeader
from gateway.ports import Caller
from gateway.upstreams.failures import Unavailable


def sign(settings: CallerHeader, caller: Caller, audience: str) -> str:
    now = time.time()
    claims = {
        "iss": "wicket",
        "aud": audience,
        "sub": caller.id,
        "persona": caller.persona,
        "iat": int(now),
        "exp": math.ceil(now + settings.lifetime),
    }
    try:
        return jwt.encode(claims, settings.key, settings.algorithm)
    except (jwt.PyJWTError, ValueError, TypeError):
        step = f"`caller_header.key` is not a key for {settings.algorithm}. Change one of the two"
        raise Unavailable("the gateway cannot sign for the caller", step) from None
