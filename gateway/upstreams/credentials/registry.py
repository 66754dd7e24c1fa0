"""One server's identities and logins. The SDK and the database are loaded when the first is wanted."""

import logging
import time
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from gateway.config.loading import Setup
from gateway.ports import Caller
from gateway.store.state import StateDirectory
from gateway.upstreams.credentials.identity import Identity
from gateway.upstreams.failures import CredentialFailure
from gateway.upstreams.http_client import HttpClient

if TYPE_CHECKING:
    from gateway.upstreams.credentials.login import Login
    from gateway.upstreams.credentials.vault import Vault

log = logging.getLogger(__name__)

_EVERYONE = Caller("", "")
_SECONDS_BETWEEN_REPORTS = 60


class Credentials:
    def __init__(self, server: str, setup: Setup, state: StateDirectory, http: HttpClient) -> None:
        self._keys = setup.config.token_keys
        self._server = server
        self._settings = setup.config.servers[server]
        self._state = state
        self._http = http
        self._vault: Vault | None = None
        self._quiet_until = 0.0
        # Each lasts as long as a connection or a call holds it.
        self._identities: WeakValueDictionary[str, Identity] = WeakValueDictionary()
        self._logins: WeakValueDictionary[str, Login] = WeakValueDictionary()

    def identity_of(self, caller: Caller | None) -> Identity:
        """It takes on the caller's latest persona and token."""
        caller = caller if caller and self._settings.is_personal else _EVERYONE
        identity = self._identities.get(caller.id)
        if identity is None:
            login = self.login_of(caller.id) if self._settings.auth else None
            identity = self._identities[caller.id] = Identity(self._settings, caller, login)
        identity.caller = caller
        return identity

    def identity_for_locking(self, operator: Caller) -> Identity:
        token = self._settings.auth and self._settings.auth.lock_token
        return Identity(self._settings, operator, None, token) if token else self.identity_of(operator)

    def login_of(self, caller: str) -> "Login":
        """`caller` is a lasting id."""
        assert self._settings.auth
        owner = caller if self._settings.auth.is_personal else ""
        if (login := self._logins.get(owner)) is None:
            login = self._logins[owner] = self._new_login(owner)
        return login

    def changed(self, caller: str) -> None:
        """Makes a login that this process has just stored or deleted count at once."""
        if identity := self._identities.get(caller):
            identity.doubt()

    def report(self, caller: str, failure: CredentialFailure) -> None:
        """The server stays up, so only the log can tell an operator the cause."""
        if (now := time.monotonic()) >= self._quiet_until:
            self._quiet_until = now + _SECONDS_BETWEEN_REPORTS
            log.warning("%s has no token for %s: %s", caller, self._server, failure)

    def close(self) -> None:
        if self._vault:
            self._vault.close()

    def _new_login(self, owner: str) -> "Login":
        from gateway.upstreams.credentials.id_jag import IdJagLogin
        from gateway.upstreams.credentials.oauth import OAuthLogin
        from gateway.upstreams.credentials.own_token import OwnToken
        from gateway.upstreams.credentials.vault import Vault

        url, auth = self._settings.url, self._settings.auth
        assert url and auth
        vault = self._vault = self._vault or Vault(self._state, self._keys)
        if auth.type == "user_token":
            return OwnToken(self._server, url, auth, vault, owner)
        kind = IdJagLogin if auth.type == "id_jag" else OAuthLogin
        return kind(self._server, url, auth, vault, owner, self._http)
