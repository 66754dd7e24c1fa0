"""How a host that has only the gateway's address finds where to sign in."""

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from gateway.hosts.http import HttpRefusal
from gateway.hosts.sign_in import METADATA_PATH
from gateway.identity.provider import Provider, ProviderUnavailable
from gateway.pipeline.pipeline import Pipeline

_PUBLIC = {"Access-Control-Allow-Origin": "*"}


def well_known_routes(pipeline: Pipeline) -> list[Route]:
    def advertised() -> list[Provider]:
        providers = [item for item in pipeline.in_force.directory.tokens.providers.values() if item.settings.advertise]
        if not providers:
            raise HttpRefusal(404, "This gateway has no identity provider. Ask its operator for a key.")
        return providers

    async def resource(_: Request) -> Response:
        issuers = [provider.settings for provider in advertised()]
        metadata = {
            "resource": f"{pipeline.public_url}/mcp",
            "resource_name": "Wicket",
            "authorization_servers": [issuer.issuer for issuer in issuers],
            "bearer_methods_supported": ["header"],
        }
        return JSONResponse(
            metadata | ({"scopes_supported": list(issuers[0].scopes)} if issuers[0].scopes else {}), headers=_PUBLIC
        )

    async def authorization_server(_: Request) -> Response:
        """Hosts of 2025-03-26 look for it here."""
        provider = advertised()[0]
        try:
            if not provider.is_usable:
                await provider.fetch()
        except ProviderUnavailable as error:
            raise HttpRefusal(503, str(error)) from None
        return JSONResponse(provider.metadata, headers=_PUBLIC)

    return [
        Route(METADATA_PATH, resource),
        Route(METADATA_PATH + "/{rest:path}", resource),
        Route("/.well-known/oauth-authorization-server", authorization_server),
    ]
