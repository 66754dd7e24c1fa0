"""What real authorization servers need that differs from the SDK's OAuth flow."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from mcp.client import oauth as sdk

# By the end of the authorization endpoint's path, which is the same in each of a vendor's clouds and behind a proxy.
_VENDOR_PARAMS: dict[tuple[str, ...], dict[str, str | None]] = {
    # Entra ID would ask for consent again, even after an administrator gave it, and most users may not give it.
    ("/oauth2/v2.0/authorize",): {"prompt": None},
    # Google gives a refresh token only for `access_type=offline`, and only when it has shown its consent page.
    ("/o/oauth2/v2/auth", "/o/oauth2/auth"): {"access_type": "offline", "prompt": "consent"},
}


class LoginSteps(sdk.OAuthSteps):
    """Asks each authorization server for a lasting login in the way that it expects."""

    async def start_authorization(
        self,
        ctx: sdk.StepContext,
        discovery: sdk.Discovery,
        client: sdk.RegisteredClient,
        scopes: Sequence[str],
        /,
        **params: str | None,
    ) -> sdk.PendingAuthorization:
        path = urlsplit(discovery.authorization_server.authorization_endpoint or "").path
        usual = next((usual for endings, usual in _VENDOR_PARAMS.items() if path.endswith(endings)), {})
        chosen = {**usual, **ctx.settings.authorization_params, **params}
        return await super().start_authorization(ctx, discovery, client, scopes, **chosen)


def cause_of(error: sdk.OAuthError) -> str:
    """The SDK's message, without its advice to programmers, which no user can follow."""
    return ". ".join(sentence for sentence in str(error).rstrip(".").split(". ") if "ServerSettings" not in sentence)
