"""Enterprise-managed authorization: the company's identity provider, not each user, grants access to a server.

A user logs in at that provider. It exchanges their ID token for an identity assertion grant (ID-JAG), which the
server's own authorization server exchanges for an access token.
"""

import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import jwt
from mcp.client import oauth as sdk

from gateway.config.credentials import NO_RESOURCE, Auth
from gateway.upstreams.credentials.login import State
from gateway.upstreams.credentials.oauth import TOKEN_EXCHANGE, OAuthLogin, in_gateway_terms
from gateway.upstreams.credentials.oauth_client import registered_client
from gateway.upstreams.credentials.vault import Vault
from gateway.upstreams.failures import CredentialFailure, Rejection
from gateway.upstreams.http_client import HttpClient

_ID_TOKEN = "urn:ietf:params:oauth:token-type:id_token"
_ID_JAG = "urn:ietf:params:oauth:token-type:id-jag"
# So that an ID token does not expire on its way.
_MARGIN_SECONDS = 10


class _ProviderLogin(OAuthLogin):
    """A user's login at the identity provider. None of its tokens goes to the server or to the server's issuer."""

    # Its tokens are kept apart, so that no change of `auth.type` can make them the server's.
    _account = "identity_provider"

    async def id_token(self) -> tuple[str, sdk.AuthorizationServerMetadata]:
        """One that is still valid, and the provider that gave it."""
        tokens = await self._user.get_tokens()
        if not (tokens and _has_valid_id_token(tokens)):
            tokens = await self._user.refresh()
        if not _has_valid_id_token(tokens):
            raise sdk.AuthorizationRequiredError("The identity provider gave no new ID token")
        return tokens.extra["id_token"], tokens.authorization_server

    async def id_jag(self, audience: str, resource: str | None, scopes: tuple[str, ...]) -> str:
        id_token, provider = await self.id_token()
        issued = await sdk.OAuthSteps().request_tokens(
            sdk.StepContext(server_url=self.url, http_client_factory=self._http_client),
            sdk.Discovery(authorization_server=provider, resource=self.url),
            registered_client(self.auth),
            scopes,
            grant_type=TOKEN_EXCHANGE,
            subject_token=id_token,
            subject_token_type=_ID_TOKEN,
            requested_token_type=_ID_JAG,
            audience=audience,
            resource=resource,
        )
        if issued.extra.get("issued_token_type") != _ID_JAG:
            raise sdk.OAuthError("The identity provider gave another kind of token than an ID-JAG. Check its settings")
        return issued.access_token

    async def _challenge_to_answer(self) -> None:
        """The scopes that the server asks for mean nothing to the identity provider."""


class IdJagLogin(OAuthLogin):
    """Gets the server's tokens with an ID-JAG. To connect is to log in at the identity provider."""

    def __init__(self, server: str, url: str, auth: Auth, vault: Vault, owner: str, http: HttpClient) -> None:
        assert auth.identity_provider
        at_provider = Auth(
            type="user_login",
            resource=NO_RESOURCE,
            private_networks=auth.private_networks,
            allow_http=auth.allow_http,
            **dict(auth.identity_provider),
        )
        self._provider = _ProviderLogin(server, url, at_provider, vault, owner, http)
        super().__init__(server, url, auth, vault, owner, http)

    async def is_stored(self) -> bool:
        return await self._provider.is_stored()

    async def state(self) -> State:
        return await self._provider.state()

    async def disconnect(self) -> None:
        await self._drop_tokens()
        await self._provider.disconnect()

    async def begin(self, callback: str, session: str) -> str:
        return await self._provider.begin(callback, session)

    async def finish(self, callback_url: str, session: str) -> None:
        await self._provider.finish(callback_url, session)
        # They may be those of another account.
        await self._drop_tokens()

    async def in_browser(self, port: int, open_url: Callable[[str], Awaitable[object]]) -> None:
        await self._provider.in_browser(port, open_url)
        await self._drop_tokens()

    async def given_up(self, rejection: Rejection) -> CredentialFailure:
        """If the login at the identity provider has ended, that is raised instead, as the user can put it right."""
        with in_gateway_terms():
            await self._provider.id_token()
        return await super().given_up(rejection)

    def _grant(self) -> sdk.Grant:
        return sdk.jwt_bearer(self._id_jag)

    async def _id_jag(self, wanted: sdk.GrantContext) -> str:
        resource = None if self.auth.resource == NO_RESOURCE else wanted.resource
        return await self._provider.id_jag(self.auth.expected_issuer or wanted.issuer, resource, wanted.scopes)


def _has_valid_id_token(tokens: sdk.Tokens) -> bool:
    """Its signature is not checked, as it only goes back to the provider that made it."""
    with suppress(jwt.PyJWTError, KeyError, TypeError):
        expires = jwt.decode(tokens.extra["id_token"], options={"verify_signature": False})["exp"]
        return bool(expires > time.time() + _MARGIN_SECONDS)
    return False
