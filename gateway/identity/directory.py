"""Everyone who can sign in: by key, or by a token from an identity provider."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from gateway.config.schema import Config
from gateway.identity.keys import KeyRing
from gateway.identity.tokens import Tokens
from gateway.ports import Caller

if TYPE_CHECKING:
    from gateway.store.principals import Principal


class Directory:
    """Turns a credential into a caller, with the lasting id of whoever holds that name now."""

    def __init__(self, config: Config, suspended: frozenset[str] = frozenset()) -> None:
        # While a file is refused, this has fewer callers and issuers than the configuration in force.
        self.config = config
        # Those of the missing callers whose names are still in that file.
        self.suspended = suspended
        self.keys = KeyRing(config.callers)
        self.tokens = Tokens(config.oidc, self._with_id)
        self._holders: Mapping[str, Principal] = {}

    def assign(self, holders: Mapping[str, "Principal"]) -> None:
        """`holders` says who holds each name."""
        self._holders = holders
        self.keys.update_each(self._with_id)
        self.tokens.verified = {token: self._with_id(caller) for token, caller in self.tokens.verified.items()}

    def known(self, credential: bytes) -> Caller | None:
        """Without asking anyone. They may have expired."""
        return (self.tokens.verified and self.tokens.verified.get(credential)) or self.keys.identify(credential)

    def current(self, caller: Caller) -> Caller | None:
        """Someone who signed in earlier, as the configuration has them now."""
        if caller.claims is not None:
            return self.tokens.current(caller, caller.claims)
        if caller.key is None:
            return caller
        now = self.keys.current(caller.name, caller.key)
        return now if now and now.id == caller.id else None

    def _with_id(self, caller: Caller) -> Caller:
        holder = self._holders.get(caller.name)
        if holder is None or (holder.id, holder.since) == (caller.id, caller.since):
            return caller
        return replace(caller, id=holder.id, since=holder.since)
