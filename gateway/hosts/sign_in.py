"""From a request's credential to its caller. Failures are limited, so that they cannot fill the disk."""

import json
import time
from collections import Counter
from dataclasses import replace

from gateway.config.oidc import Issuer
from gateway.hosts.http import HttpRefusal
from gateway.identity.claims import GroupsUnclear, TokenRefused
from gateway.identity.provider import ProviderUnavailable
from gateway.identity.tokens import MAX_TOKEN
from gateway.pipeline.pipeline import Pipeline
from gateway.ports import Caller

METADATA_PATH = "/.well-known/oauth-protected-resource"

_WINDOW_SECONDS = 60
_FAILURES_FOR_AN_ADDRESS = 30
_RECORDS_IN_A_WINDOW = 100
_MAX_ADDRESSES = 10_000


class SignIn:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._window_ends = 0.0
        self._by_address: Counter[str] = Counter()
        self._recorded = self._unrecorded = 0

    def known(self, authorization: bytes) -> Caller | None:
        """The quick way, for a credential that needs no checking with anyone."""
        caller = self._pipeline.in_force.directory.known(authorization[7:]) if authorization[:7] == b"Bearer " else None
        return caller if caller and caller.persona and caller.expires > time.time() else None

    async def identify(self, authorization: bytes, address: str) -> Caller:
        """A good credential always works: many callers can share one address, and one must not lock out the rest."""
        scheme, _, credential = authorization.partition(b" ")
        directory, credential = self._pipeline.in_force.directory, credential.strip()
        if scheme.lower() != b"bearer":
            how = "Sign in, or send a key" if directory.tokens.providers else "Send a key"
            raise self.failed(address, "no_credential", f"{how}, as `Authorization: Bearer KEY`.")
        caller = directory.known(credential)
        if caller is None:
            if not directory.tokens.providers or credential.count(b".") != 2 or len(credential) > MAX_TOKEN:
                raise self.failed(
                    address, "unknown_key", "This key is not known. An operator makes one with `wicket key`."
                )
            try:
                verified = await directory.tokens.verify(credential)
            except GroupsUnclear as refusal:
                self.failed(address, refusal.cause, "", refusal.caller)
                raise HttpRefusal(403, str(refusal)) from None
            except TokenRefused as refusal:
                raise self.failed(address, refusal.cause, str(refusal)) from None
            except ProviderUnavailable as outage:
                raise HttpRefusal(503, str(outage), ((b"retry-after", b"5"),)) from None
            # The configuration may have changed while its issuer was asked.
            caller = self._pipeline.in_force.directory.current(verified) or replace(
                verified, persona="", roles=frozenset()
            )
        if caller.expires <= time.time():
            kind = "key" if caller.key else "token"
            raise self.failed(address, f"expired_{kind}", f"The {kind} has expired.", caller.name)
        if not caller.persona and not caller.roles:
            raise self.without_persona(caller, address)
        return caller

    def without_persona(self, caller: Caller, address: str) -> HttpRefusal:
        self.failed(address, "no_persona", "", caller.name)
        problem = f"You are signed in as {caller.name}, but have no persona here. Ask this gateway's operator."
        for issuer in self._pipeline.in_force.setup.config.oidc:
            if issuer.grants_by_scope and caller.name.startswith(f"{issuer.label}:"):
                return HttpRefusal(403, problem, self._challenge("insufficient_scope", issuer))
        return HttpRefusal(403, problem)

    def failed(self, address: str, cause: str, message: str, caller: str | None = None) -> HttpRefusal:
        recorder = self._pipeline.recorder
        recorder.metrics.failed_sign_ins += 1
        self.maintain()
        if address in self._by_address or len(self._by_address) < _MAX_ADDRESSES:
            self._by_address[address] += 1
        is_limited = self._by_address[address] > _FAILURES_FOR_AN_ADDRESS
        if is_limited or self._recorded >= _RECORDS_IN_A_WINDOW:
            self._unrecorded += 1
        else:
            self._recorded += 1
            recorder.journal.event(
                "sign_in_failed", address=address, cause=cause, **({"caller": caller} if caller else {})
            )
        # Only a key can be guessed. For the rest, the challenge is how a host learns to sign in, or to refresh.
        if is_limited and cause == "unknown_key":
            wait = int(self._window_ends - time.monotonic()) + 1
            return HttpRefusal(
                429, f"Too many failed sign-ins. Try again in {wait} s.", ((b"retry-after", b"%d" % wait),)
            )
        issuer = next((issuer for issuer in self._pipeline.in_force.setup.config.oidc if issuer.advertise), None)
        return HttpRefusal(401, message, self._challenge("" if cause == "no_credential" else "invalid_token", issuer))

    def _challenge(self, error: str, issuer: Issuer | None) -> tuple[tuple[bytes, bytes]]:
        fields = {"realm": "wicket", "error": error}
        if issuer:
            fields |= {
                "resource_metadata": f"{self._pipeline.public_url}{METADATA_PATH}/mcp",
                "scope": " ".join(issuer.scopes),
            }
        listed = ", ".join(f"{name}={json.dumps(value)}" for name, value in fields.items() if value)
        return ((b"www-authenticate", f"Bearer {listed}".encode()),)

    def maintain(self) -> None:
        if (now := time.monotonic()) >= self._window_ends:
            if self._unrecorded:
                self._pipeline.recorder.journal.event("sign_in_failed", cause="many", count=self._unrecorded)
            self._window_ends, self._recorded, self._unrecorded = now + _WINDOW_SECONDS, 0, 0
            self._by_address.clear()
