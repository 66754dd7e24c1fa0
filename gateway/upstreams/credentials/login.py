"""One owner's standing with one server, whichever way its token is had."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from gateway.config.credentials import Auth
from gateway.config.problems import SetupError
from gateway.store.tokens import Place
from gateway.upstreams.credentials.vault import Vault
from gateway.upstreams.failures import CredentialFailure, NeedsLogin, Rejection

State = Literal["connected", "not connected", "needs renewing"]

_REJECTION_SECONDS = 3600


class Login(ABC):
    def __init__(self, server: str, url: str, auth: Auth, vault: Vault, owner: str) -> None:
        """`owner` is a caller's name, or empty for a login that all share."""
        self.server, self.url, self.auth, self.owner = server, url, auth, owner
        self._vault = vault

    @abstractmethod
    async def token(self, host_token: str | None) -> str:
        """Renewed first if it is about to expire. `host_token` is only ever exchanged."""

    @abstractmethod
    async def token_instead_of(self, rejected: str, rejection: Rejection, host_token: str | None) -> str: ...

    @abstractmethod
    async def is_stored(self) -> bool: ...

    async def state(self) -> State:
        if not await self.is_stored():
            return "not connected"
        return "needs renewing" if await self._last_rejection() else "connected"

    async def disconnect(self) -> None:
        await self._vault.forget(self.owner, self.server)

    async def given_up(self, rejection: Rejection) -> CredentialFailure:
        """The rejection is kept for the next login, in any process: it names the scopes to ask for."""
        if self.auth.uses_a_grant:
            return CredentialFailure("it rejects the token that its issuer gave", "check `auth.scopes` and `resource`")
        with storing():
            await self._vault.put(
                self._place("rejection"), f"{rejection.status} {rejection.challenge}", _REJECTION_SECONDS
            )
        return NeedsLogin("it needs more permissions" if rejection.status == 403 else "it no longer accepts the login")

    async def _last_rejection(self) -> Rejection | None:
        status, _, challenge = (await self._vault.get(self._place("rejection")) or "").partition(" ")
        return Rejection(int(status), challenge) if status else None

    async def _forget_rejection(self) -> None:
        await self._vault.put(self._place("rejection"), None)

    def _place(self, name: str) -> Place:
        return Place(self.owner, self.server, name)


@contextmanager
def storing() -> Iterator[None]:
    try:
        yield
    except SetupError as error:
        raise CredentialFailure("its stored credentials cannot be used just now", str(error)) from None
