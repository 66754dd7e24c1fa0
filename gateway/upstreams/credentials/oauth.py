"""Tokens from an authorization server, through the SDK's OAuth client."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import httpx2
import jwt
from mcp.client import oauth as sdk

from gateway import __version__
from gateway.config.credentials import NO_RESOURCE, Auth
from gateway.protocol import messages
from gateway.protocol.authorization import LoginSteps, cause_of
from gateway.protocol.capabilities import NONE
from gateway.store.tokens import Place
from gateway.upstreams import handshake
from gateway.upstreams.credentials.egress import GuardedTransport
from gateway.upstreams.credentials.expected_issuer import ExpectingTransport, check_endpoints, with_issuer_replaced
from gateway.upstreams.credentials.login import Login, State
from gateway.upstreams.credentials.oauth_client import registered_client
from gateway.upstreams.credentials.vault import Vault
from gateway.upstreams.failures import CredentialFailure, NeedsLogin, Rejection, Unavailable
from gateway.upstreams.http_client import HttpClient, challenge_in
from gateway.upstreams.streamable import POST_HEADERS

TOKEN_EXCHANGE = "urn:ietf:params:oauth:grant-type:token-exchange"

_PROBE_SECONDS = 15
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
# By the reason that the SDK gives for an error.
_NEXT_STEPS = {
    "issuer_mismatch": "If that is right, set `auth.issuer` to the first and `auth.expected_issuer` to the second",
    "resource_mismatch": "If that is right, set `auth.resource`",
    "insecure_server_url": "Use https, or set `auth.allow_http: true`",
}


@dataclass
class _Store:
    """The SDK sees one owner's rows only, so nobody can finish a login that another began."""

    vault: Vault
    place: Callable[[str], Place]

    async def get(self, key: sdk.StoreKey, /) -> str | None:
        return await self.vault.get(self.place(str(key)))

    async def compare_and_set(
        self, key: sdk.StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self.vault.swap(self.place(str(key)), expected, value, ttl)


@dataclass
class _Steps(LoginSteps):
    """The steps that `auth.expected_issuer` and `auth.resource: none` change."""

    auth: Auth

    async def discover(self, ctx: sdk.StepContext, /) -> sdk.Discovery:
        discovery = await super().discover(ctx)
        if self.auth.expected_issuer:
            check_endpoints(discovery.authorization_server, self.auth.expected_issuer)
        return discovery

    async def select_scopes(self, ctx: sdk.StepContext, discovery: sdk.Discovery, /) -> list[str]:
        if self.auth.has_fixed_scopes:
            return list(self.auth.scopes or ())
        return await super().select_scopes(ctx, discovery)

    async def finish_authorization(
        self, ctx: sdk.StepContext, pending: sdk.PendingAuthorization, callback_url: str, /, **params: str | None
    ) -> sdk.Tokens:
        if self.auth.expected_issuer:
            callback_url = with_issuer_replaced(callback_url, self.auth)
        return await super().finish_authorization(ctx, pending, callback_url, **params)


class OAuthLogin(Login):
    """A login, or a grant that needs none, at an authorization server."""

    _account: str | None = None

    def __init__(self, server: str, url: str, auth: Auth, vault: Vault, owner: str, http: HttpClient) -> None:
        super().__init__(server, url, auth, vault, owner)
        self._http = http
        self._host_token = ""
        with in_gateway_terms():
            self._app = self._new_app(None)
        self._user = self._user_in(self._app)

    async def token(self, host_token: str | None) -> str:
        self._take(host_token)
        with in_gateway_terms():
            return await self._user.get_access_token()

    async def token_instead_of(self, rejected: str, rejection: Rejection, host_token: str | None) -> str:
        self._take(host_token)
        challenge = self._challenge(rejection)
        with in_gateway_terms():
            if challenge and challenge.insufficient_scope:
                tokens = await self._user.get_tokens()
                was_asked_for = tokens and set(challenge.scopes) <= set(tokens.requested_scopes)
                if self.auth.has_fixed_scopes or (tokens and was_asked_for and tokens.access_token == rejected):
                    # Logging in again would get the same answer.
                    raise CredentialFailure(f"it needs scopes that were not granted: {' '.join(challenge.scopes):.200}")
            with suppress(sdk.AuthorizationRequiredError):
                return await self._user.get_access_token(rejected_token=rejected, challenge=challenge)
        raise await self.given_up(rejection)

    async def is_stored(self) -> bool:
        with in_gateway_terms():
            return await self._user.get_tokens() is not None

    async def state(self) -> State:
        with in_gateway_terms():
            is_expired = (await self._user.status()).state == "expired"
        return "needs renewing" if is_expired else await super().state()

    async def disconnect(self) -> None:
        await self._drop_tokens()
        await super().disconnect()

    async def begin(self, callback: str, session: str) -> str:
        """The address at which the owner says yes. Only `session` can finish what this begins."""
        challenge = await self._challenge_to_answer()
        with in_gateway_terms():
            request = await self._user.start_authorization(
                challenge, session_id=session, redirect_uri=self._redirect_uri(callback)
            )
        return request.url

    async def finish(self, callback_url: str, session: str) -> None:
        with in_gateway_terms():
            await self._user.finish_authorization(callback_url, session_id=session)
        await self._forget_rejection()

    async def in_browser(self, port: int, open_url: Callable[[str], Awaitable[object]]) -> None:
        """The whole flow, for a browser on this machine."""
        challenge = await self._challenge_to_answer()
        with in_gateway_terms():
            user = self._user_in(self._new_app(self._redirect_uri(f"http://127.0.0.1:{port}/callback")))
            await sdk.authorize_in_browser(user, challenge, open_url=open_url)
        await self._forget_rejection()

    async def _drop_tokens(self) -> None:
        """Also revokes them, if their issuer offers that."""
        with in_gateway_terms():
            await self._user.delete_tokens()

    def _redirect_uri(self, callback: str) -> str:
        """Where the server chooses the issuer, each gets its own address, so that none can pass for another."""
        return callback if self.auth.issuer else callback + "/{issuer_hash}"

    def _user_in(self, app: sdk.OAuthApp, account: str | None = None) -> sdk.UserAuth:
        return app.auth(self.url, user_id=self.owner or "shared", account=account or self._account)

    def _new_app(self, redirect_uri: str | None) -> sdk.OAuthApp:
        auth = self.auth
        left_out: dict[str, str | None] = {"resource": None} if auth.resource == NO_RESOURCE else {}
        settings = sdk.ServerSettings(
            client=registered_client(auth),
            issuer=auth.issuer,
            # Given one, the SDK does not check the resource in the server's metadata, which would not be used.
            resource=self.url if left_out else auth.resource,
            grant=self._grant(),
            scopes=auth.scopes or () if auth.uses_a_grant else auth.scopes,
            authorization_params={name: value or None for name, value in auth.params.items()} | left_out,
            token_params=left_out | ({"audience": auth.audience} if auth.audience else {}),
            # Entra ID supports PKCE without saying so. It is sent in any case.
            assume_pkce_support=True,
            redirect_uri=redirect_uri,
            allow_fixed_redirect_uri=auth.issuer is not None,
            allow_insecure_http=auth.allow_http,
        )
        return sdk.OAuthApp(
            "Wicket",
            store=_Store(self._vault, self._place),
            client_metadata_url=auth.client_metadata_url,
            server_settings={self.url: settings},
            steps=_Steps(auth),
            http_client_factory=self._http_client,
        )

    def _grant(self) -> sdk.Grant | None:
        grants: dict[str, sdk.Grant] = {"client_credentials": sdk.client_credentials, "token_exchange": self._exchange}
        return grants.get(self.auth.type)

    def _http_client(self) -> httpx2.AsyncClient:
        guarded = GuardedTransport(self.url, self.auth, self._http.route)
        return httpx2.AsyncClient(
            transport=ExpectingTransport(guarded, self.auth) if self.auth.expected_issuer else guarded,
            headers={"User-Agent": f"wicket/{__version__}"},
            trust_env=False,
        )

    def _take(self, host_token: str | None) -> None:
        if self.auth.type != "token_exchange":
            return
        if host_token is None:
            raise CredentialFailure(
                "it takes only callers who signed in with the identity provider, as a key cannot be exchanged",
                "to lock it, set `auth.lock_token`",
            )
        # The gateway verified it on the way in.
        issuer = str(jwt.decode(host_token, options={"verify_signature": False}).get("iss"))
        if issuer.rstrip("/") not in (
            name.rstrip("/") for name in (self.auth.issuer, self.auth.expected_issuer) if name
        ):
            raise CredentialFailure(f"it takes only callers who signed in at {self.auth.issuer}")
        if host_token != self._host_token:
            # Each of a caller's tokens has its own exchange, as a later one may allow less.
            self._user = self._user_in(self._app, hashlib.sha256(host_token.encode()).hexdigest())
            self._host_token = host_token

    async def _exchange(self, _: sdk.GrantContext) -> Mapping[str, str]:
        return {
            "grant_type": TOKEN_EXCHANGE,
            "subject_token": self._host_token,
            "subject_token_type": _ACCESS_TOKEN,
            "requested_token_type": _ACCESS_TOKEN,
        }

    async def _challenge_to_answer(self) -> sdk.Challenge | None:
        return self._challenge(await self._last_rejection() or await self._ask_without_token())

    async def _ask_without_token(self) -> Rejection:
        """Some servers let anyone connect, and name their scopes only when asked for more."""
        request = messages.request(1, "tools/list", {"_meta": handshake.stateless_meta(NONE)})
        headers = {**POST_HEADERS, **handshake.stateless_headers("tools/list")}
        try:
            async with asyncio.timeout(_PROBE_SECONDS), await self._http.request("POST", headers, request) as response:
                return Rejection(response.status, challenge_in(response))
        except TimeoutError:
            raise Unavailable(f"it did not answer within {_PROBE_SECONDS} s") from None

    def _challenge(self, rejection: Rejection) -> sdk.Challenge | None:
        header = rejection.challenge.encode("ascii", "replace")
        return sdk.Challenge.from_response(
            httpx2.Response(rejection.status, headers=[(b"WWW-Authenticate", header)]), self.url
        )


@contextmanager
def in_gateway_terms() -> Iterator[None]:
    """The SDK's messages hold no secrets. A server's own description of an error may, so that is left out."""
    try:
        yield
    except sdk.AuthorizationRequiredError as error:
        raise NeedsLogin("it needs a login" if error.reason == "no_tokens" else "the login to it has expired") from None
    except sdk.PreRegistrationRequiredError as error:
        step = f"register a client with {error.issuer}, and set `auth.issuer`, `client_id` and `client_secret`"
        raise CredentialFailure("its authorization server does not let the gateway register", step) from None
    except sdk.OAuthUnavailableError as error:
        raise CredentialFailure("its authorization server cannot be used just now", str(error)) from None
    except sdk.OAuthError as error:
        detail = ". ".join(filter(None, (cause_of(error), _NEXT_STEPS.get(error.reason))))
        raise CredentialFailure("the gateway could not get a token for it", detail) from None
    except ValueError as error:
        raise CredentialFailure("its `auth` settings cannot be used", str(error)) from None
