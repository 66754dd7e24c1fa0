"""Signing a person in to a remote gateway from their own machine, and keeping them signed in."""

import asyncio
import time
from pathlib import Path

from mcp.client import oauth

from gateway.protocol.authorization import LoginSteps, cause_of

# After a sign-in has failed, so that a host that retries does not open tab after tab.
_PAUSE_SECONDS = 30


class SignInFailed(Exception):
    pass


class BrowserSignIn:
    def __init__(self, url: str, folder: Path, client_id: str | None, port: int | None) -> None:
        self._url = url
        # Readable by this user alone. A key kept beside it would protect nothing more.
        self._store = oauth.FileOAuthStore(folder, encryption_key=None)
        self._client_id = client_id
        self._redirect = f"http://127.0.0.1:{port}/callback" if port else None
        self._auth: oauth.UserAuth | None = None
        self._token: str | None = None
        self._turn = asyncio.Lock()
        self._next_attempt = 0.0

    async def token(self, refused: str | None) -> str:
        async with self._turn:
            if self._token is None or self._token == refused:
                try:
                    self._token = await self._obtain(refused)
                except oauth.PreRegistrationRequiredError:
                    raise SignInFailed("its identity provider needs a registered client. Add --client-id") from None
                except oauth.OAuthError as error:
                    raise SignInFailed(
                        f"{cause_of(error)}. If the gateway uses keys, put yours in WICKET_KEY"
                    ) from None
            return self._token

    async def _obtain(self, refused: str | None) -> str:
        auth = self._auth = self._auth or await self._prepare()
        try:
            return await auth.get_access_token(rejected_token=refused)
        except oauth.AuthorizationRequiredError:
            if time.monotonic() < self._next_attempt:
                raise
        try:
            await auth.authorize()
        finally:
            self._next_attempt = time.monotonic() + _PAUSE_SECONDS
        return await auth.get_access_token()

    async def _prepare(self) -> oauth.UserAuth:
        def signing_in_as(client: oauth.RegisteredClient | None) -> oauth.UserAuth:
            # Entra ID supports PKCE without saying so. It is sent in any case.
            settings = oauth.ServerSettings(
                client=client, redirect_uri=self._redirect, allow_fixed_redirect_uri=True, assume_pkce_support=True
            )
            app = oauth.BrowserAuth(
                "Wicket", store=self._store, server_settings={self._url: settings}, steps=LoginSteps()
            )
            return app.for_server(self._url)

        if self._client_id is None:
            return signing_in_as(None)
        issuer = (await signing_in_as(None).discover()).authorization_server.issuer
        return signing_in_as(oauth.RegisteredClient(issuer=issuer, client_id=self._client_id))
