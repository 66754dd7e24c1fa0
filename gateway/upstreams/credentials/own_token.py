"""A token that a user made at the server and gave to the gateway."""

import hashlib

from gateway.config.problems import SetupError
from gateway.store.tokens import Place
from gateway.upstreams.credentials.login import Login, storing
from gateway.upstreams.failures import NeedsLogin, Rejection

_MAX_LENGTH = 8192


class OwnToken(Login):
    async def token(self, host_token: str | None) -> str:
        with storing():
            token = await self._vault.get(self._kept_at)
        if token is None:
            raise NeedsLogin("it needs a token")
        return token

    async def token_instead_of(self, rejected: str, rejection: Rejection, host_token: str | None) -> str:
        if (token := await self.token(None)) == rejected:
            raise await self.given_up(rejection)
        return token

    async def is_stored(self) -> bool:
        return await self._vault.get(self._kept_at) is not None

    async def save(self, token: str) -> None:
        token = token.strip().removeprefix(f"{self.auth.scheme} ")
        if not (0 < len(token) <= _MAX_LENGTH and token.isascii() and token.isprintable()):
            raise SetupError(f"A token is one line of up to {_MAX_LENGTH:,} ASCII characters. Copy it again.")
        await self._vault.put(self._kept_at, token)
        await self._forget_rejection()

    @property
    def _kept_at(self) -> Place:
        # A server that is given a new address is not the one that the user trusted.
        return self._place(f"own/{hashlib.sha256(self.url.encode()).hexdigest()}")
