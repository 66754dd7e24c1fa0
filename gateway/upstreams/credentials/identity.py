"""Who one caller is to one server: the headers that say so, kept at hand between requests."""

import asyncio
import time
from collections import deque
from typing import TYPE_CHECKING

from gateway.config.secrets import Secrets
from gateway.config.servers import Server
from gateway.ports import Caller
from gateway.upstreams.failures import Rejection

if TYPE_CHECKING:
    from gateway.upstreams.credentials.login import Login

# So long after another process replaces or deletes a token, this one may still send it.
_TRUSTED_SECONDS = 1.0
_REMEMBERED = 8


class Identity:
    def __init__(self, settings: Server, caller: Caller, login: "Login | None", fixed_token: str | None = None) -> None:
        self.caller = caller
        self.login = login
        self._settings = settings
        self.last_token, self._token_until = fixed_token, 0.0
        self._exchanged_for: str | None = None
        self._fetching = asyncio.Lock()
        self._signed, self._signed_until, self._signed_persona = "", 0.0, ""
        self._tokens_sent = deque([fixed_token] if fixed_token else [], _REMEMBERED)
        self._signatures_sent: deque[str] = deque(maxlen=_REMEMBERED)

    @property
    def secrets(self) -> list[str]:
        """What the server was lately sent, and could repeat."""
        return [*self._tokens_sent, *self._signatures_sent]

    def mask(self, text: str) -> str:
        return Secrets(self.secrets).mask(text)

    async def token(self, caller: Caller) -> str | None:
        """`caller` is this identity's, as they signed in for this request: their tokens can differ in rights."""
        if self.login and self._is_stale(caller):
            async with self._fetching:
                if self._is_stale(caller):
                    self._keep(await self.login.token(caller.token), caller)
        return self.last_token

    async def token_instead_of(self, rejected: str, rejection: Rejection, caller: Caller) -> str | None:
        """Of the requests that were rejected together, the first gets a new token and the rest use it."""
        assert self.login
        async with self._fetching:
            if self.last_token == rejected or self._is_stale(caller):
                self.doubt()
                self._keep(await self.login.token_instead_of(rejected, rejection, caller.token), caller)
        return self.last_token

    def doubt(self) -> None:
        """The next request reads the store again."""
        self._token_until = 0.0

    def headers(self, token: str | None, caller: Caller) -> dict[str, str]:
        auth, signing, headers = self._settings.auth, self._settings.caller_header, {}
        if auth and token:
            headers[auth.header] = f"{auth.scheme} {token}".lstrip()
        if signing:
            if time.monotonic() >= self._signed_until or self._signed_persona != caller.persona:
                from gateway.upstreams.credentials.caller_header import sign

                self._signed = sign(signing, caller, self._settings.url or "")
                self._signed_until, self._signed_persona = time.monotonic() + signing.lifetime / 2, caller.persona
                self._signatures_sent.append(self._signed)
            headers[signing.name] = self._signed
        return headers

    def _is_stale(self, caller: Caller) -> bool:
        return time.monotonic() >= self._token_until or self._exchanged_for not in (None, caller.token)

    def _keep(self, token: str, caller: Caller) -> None:
        self.last_token, self._token_until = token, time.monotonic() + _TRUSTED_SECONDS
        if self.login and self.login.auth.type == "token_exchange":
            self._exchanged_for = caller.token
        if token not in self._tokens_sent:
            self._tokens_sent.append(token)
