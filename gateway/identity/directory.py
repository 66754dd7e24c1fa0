"""Everyone who can sign in: by key, or by a token from an identity provider."""

from gateway.config.schema import Config
from gateway.identity.keys import KeyRing
from gateway.identity.tokens import Tokens
from gateway.ports import Caller


class Directory:
    def __init__(self, config: Config) -> None:
        self.keys = KeyRing(config.callers)
        self.tokens = Tokens(config.oidc)

    def known(self, credential: bytes) -> Caller | None:
        """Without asking anyone. They may have expired."""
        return (self.tokens.verified and self.tokens.verified.get(credential)) or self.keys.identify(credential)

    def current(self, caller: Caller) -> Caller | None:
        """Someone who signed in earlier, as the configuration has them now."""
        if caller.claims is not None:
            return self.tokens.current(caller, caller.claims)
        return caller if caller.key is None else self.keys.current(caller.name, caller.key)
