"""HTTP to a server under one identity."""

from yarl import URL

from gateway.upstreams.credentials.identity import Identity
from gateway.upstreams.failures import CredentialFailure, Forbidden, Rejection
from gateway.upstreams.http_client import HttpClient, challenge_in
from gateway.upstreams.http_wire import Response


class IdentifiedClient(HttpClient):
    """Uses the server's one pool of sockets, and its rule that no redirect leaves the origin."""

    def __init__(self, shared: HttpClient, identity: Identity) -> None:
        super().__init__(str(shared.url), {}, shared.reply_limit)
        self._shared = shared
        self._identity = identity

    async def request(
        self, method: str, headers: dict[str, str], body: bytes = b"", url: URL | None = None
    ) -> Response:
        """A request that was turned away for its token has not run, so it is sent once more with a new one."""
        identity, caller = self._identity, self._identity.caller
        if method == "DELETE":
            # Ending a session must not get a new token: its caller may just have been revoked.
            return await self._shared.request(method, headers | identity.headers(identity.last_token, caller))
        token, is_retry = await identity.token(caller), False
        while True:
            response = await self._shared.request(method, headers | identity.headers(token, caller), body, url)
            if response.status not in (401, 403):
                return response
            response.release()
            challenge = challenge_in(response)
            if not (identity.login and token and (response.status == 401 or "insufficient_scope" in challenge)):
                raise (Forbidden if response.status == 403 else CredentialFailure)(
                    f"it refused these credentials with HTTP {response.status}", "check what they allow at the server"
                )
            rejection = Rejection(response.status, challenge)
            if is_retry:
                raise await identity.login.given_up(rejection)
            token, is_retry = await identity.token_instead_of(token, rejection, caller), True
