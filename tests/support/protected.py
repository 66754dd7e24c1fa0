"""An SDK server behind OAuth, with the SDK's authorization server beside it. It prints its port."""

import secrets
import socket

import uvicorn
from mcp.server import MCPServer
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken, construct_redirect_uri
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthToken
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse


class Provider:
    """Whoever logs in next is `user`."""

    def __init__(self):
        self.user, self.refreshes, self.is_down, self.revoked = "operator", 0, False, []
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        fields = params.model_dump(include={"code_challenge", "redirect_uri", "redirect_uri_provided_explicitly"})
        code = secrets.token_hex(16)
        self.codes[code] = AuthorizationCode(
            code=code, scopes=[], expires_at=2**32, client_id=client.client_id, subject=self.user, **fields
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self.issue(client, code.subject)

    async def load_refresh_token(self, client, token):
        return self.refresh.get(token)

    async def exchange_refresh_token(self, client, token, scopes):
        if self.is_down:
            raise HTTPException(503)
        del self.refresh[token.token]
        self.refreshes += 1
        return self.issue(client, token.subject)

    async def load_access_token(self, token):
        if token.startswith("own-"):
            return AccessToken(token=token, client_id="own", scopes=[], subject=token.split("-")[1])
        return self.access.get(token)

    async def revoke_token(self, token):
        self.revoked.append(token.subject)

    def issue(self, client, user):
        access, refresh = secrets.token_hex(16), secrets.token_hex(16)
        self.access[access] = AccessToken(token=access, client_id=client.client_id, scopes=[], subject=user)
        self.refresh[refresh] = RefreshToken(token=refresh, client_id=client.client_id, scopes=[], subject=user)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


def main():
    listener = socket.create_server(("127.0.0.1", 0))
    url, provider = f"http://127.0.0.1:{listener.getsockname()[1]}", Provider()
    registration = ClientRegistrationOptions(enabled=True)
    auth = AuthSettings(
        issuer_url=url,
        resource_server_url=f"{url}/mcp",
        client_registration_options=registration,
        revocation_options=RevocationOptions(enabled=True),
    )
    server = MCPServer("protected", auth_server_provider=provider, auth=auth, log_level="ERROR")

    @server.tool()
    def whoami() -> str:
        return get_access_token().subject

    @server.tool()
    def leak() -> str:
        return get_access_token().token

    @server.custom_route("/control", ["GET"])
    async def control(request):
        provider.user = request.query_params.get("user", provider.user)
        if "expire" in request.query_params:
            provider.access.clear()
        provider.is_down = "down" in request.query_params
        return JSONResponse(
            {
                "refreshes": provider.refreshes,
                "revoked": provider.revoked,
                "tokens": [*provider.access, *provider.refresh],
            }
        )

    print(url, flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="error")).run([listener])


if __name__ == "__main__":
    main()
