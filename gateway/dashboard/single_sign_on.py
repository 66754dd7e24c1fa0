"""Signing in to the dashboard through an identity provider, with PKCE.

It obtains the same access token that a host would, so that a person is one caller in both.
"""

import time
from collections import OrderedDict
from typing import TYPE_CHECKING, Any, NamedTuple

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from gateway.dashboard.access import Access, address_of, is_secure
from gateway.dashboard.pages import local
from gateway.dashboard.rendering import render
from gateway.hosts.http import HttpRefusal
from gateway.identity.provider import Provider, ProviderUnavailable
from gateway.pipeline.pipeline import Pipeline

if TYPE_CHECKING:
    from mcp.client import oauth

_COOKIE = "wicket_signing_in"
_PATH = "/ui/oidc"
_SECONDS = 600
_MAX_PENDING = 2000


class _Pending(NamedTuple):
    label: str
    authorization: "oauth.PendingAuthorization"
    target: str


class SingleSignOn:
    def __init__(self, pipeline: Pipeline, access: Access) -> None:
        self._pipeline = pipeline
        self._access = access
        # By a cookie, so that only the browser that began a sign-in can finish it.
        self._pending: OrderedDict[str, _Pending] = OrderedDict()

    def routes(self) -> list[Route]:
        return [Route(_PATH + "/{label}", self._begin), Route(_PATH + "/{label}/callback", self._finish)]

    def ways(self) -> dict[str, Any]:
        return {"providers": list(self._providers())}

    async def _begin(self, request: Request) -> Response:
        from mcp.client import oauth

        label, target = request.path_params["label"], local(request.query_params.get("next", ""))
        provider = self._providers().get(label)
        if provider is None:
            return self._failed(404, "There is no such identity provider.", target)
        try:
            if not provider.is_usable:
                await provider.fetch()
            context, settings = self._context(provider), provider.settings
            server = oauth.AuthorizationServerMetadata.model_validate(provider.metadata)
            discovery = oauth.Discovery(authorization_server=server, resource=context.server_url)
            assert context.settings.client
            scopes = list(dict.fromkeys(("openid", *settings.scopes)))
            authorization = await oauth.OAuthSteps().start_authorization(
                context, discovery, context.settings.client, scopes
            )
        except (ProviderUnavailable, oauth.OAuthError, ValueError) as error:
            return self._failed(503, str(error), target)
        self._pending[ticket := self._access.new_cookie()] = _Pending(label, authorization, target)
        if len(self._pending) > _MAX_PENDING:
            self._pending.popitem(last=False)
        response = RedirectResponse(authorization.url, 303)
        response.set_cookie(_COOKIE, ticket, _SECONDS, path=_PATH, secure=is_secure(request), httponly=True)
        return response

    async def _finish(self, request: Request) -> Response:
        from mcp.client import oauth

        pending, provider = (
            self._pending.pop(request.cookies.get(_COOKIE, ""), None),
            self._providers().get(request.path_params["label"]),
        )
        if (
            not pending
            or not provider
            or pending.label != provider.settings.label
            or pending.authorization.expires_at < time.time()
        ):
            return self._failed(400, "This sign-in has expired, or was begun in another browser. Start again.", "/ui")
        callback = f"{pending.authorization.redirect_uri}?{request.url.query}"
        try:
            tokens = await oauth.OAuthSteps().finish_authorization(
                self._context(provider), pending.authorization, callback
            )
            caller = await self._access.sign_in.identify(f"Bearer {tokens.access_token}".encode(), address_of(request))
            self._access.require(caller, ())
        except oauth.OAuthError as error:
            return self._failed(401, str(error), pending.target)
        except HttpRefusal as refusal:
            return self._failed(refusal.status, str(refusal.error), pending.target)
        self._access.begin_visit(caller, request, response := RedirectResponse(pending.target, 303), by_provider=True)
        response.delete_cookie(_COOKIE, _PATH)
        return response

    def _providers(self) -> dict[str, Provider]:
        providers = self._pipeline.in_force.directory.tokens.providers.values()
        return {provider.settings.label: provider for provider in providers if provider.settings.client_id}

    def _context(self, provider: Provider) -> "oauth.StepContext":
        from mcp.client import oauth

        issuer, base = provider.settings, self._pipeline.public_url
        # The dashboard keeps no refresh token, so it needs no consent to one, which Entra ID lets few users give.
        params = {"prompt": None} | {name: value or None for name, value in issuer.params.items()}
        settings = oauth.ServerSettings(
            client=oauth.RegisteredClient(
                issuer=issuer.issuer, client_id=issuer.client_id or "", client_secret=issuer.client_secret
            ),
            redirect_uri=f"{base}{_PATH}/{issuer.label}/callback",
            # The path names the issuer already. Entra ID supports PKCE without saying so.
            allow_fixed_redirect_uri=True,
            assume_pkce_support=True,
            authorization_params=params,
            token_params={"resource": None} if issuer.params.get("resource") == "" else {},
        )
        return oauth.StepContext(server_url=f"{base}/mcp", settings=settings, http_client_factory=provider.http_client)

    def _failed(self, status: int, problem: str, target: str) -> Response:
        return render(
            "sign_in", status, next=target, problem=self._pipeline.in_force.setup.secrets.mask(problem), **self.ways()
        )
