"""From a request's credential to its caller. Failures are limited, so that they cannot fill the disk."""

import time
from collections import Counter

from gateway.hosts.http import HttpRefusal
from gateway.pipeline.pipeline import Pipeline
from gateway.ports import Caller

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

    def identify(self, authorization: bytes | None, address: str) -> Caller:
        """A good key always works: many callers can share one address, and one must not lock out the rest."""
        scheme, _, credential = (authorization or b"").partition(b" ")
        if scheme.lower() != b"bearer":
            raise self.failed(address, "no_credential", "Send a key, as `Authorization: Bearer KEY`.")
        caller = self._pipeline.in_force.keys.identify(credential.strip())
        if caller is None:
            raise self.failed(address, "unknown_key", "This key is not known. An operator makes one with `wicket key`.")
        return caller

    def failed(self, address: str, cause: str, message: str) -> HttpRefusal:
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
            recorder.journal.event("sign_in_failed", address=address, cause=cause)
        # A request with no credential guesses nothing, and the challenge is how a host learns to sign in.
        if is_limited and cause != "no_credential":
            wait = int(self._window_ends - time.monotonic()) + 1
            return HttpRefusal(
                429, f"Too many failed sign-ins. Try again in {wait} s.", ((b"retry-after", b"%d" % wait),)
            )
        challenge = b'Bearer realm="wicket"' + (b"" if cause == "no_credential" else b', error="invalid_token"')
        return HttpRefusal(401, message, ((b"www-authenticate", challenge),))

    def maintain(self) -> None:
        if (now := time.monotonic()) >= self._window_ends:
            if self._unrecorded:
                self._pipeline.recorder.journal.event("sign_in_failed", cause="many", count=self._unrecorded)
            self._window_ends, self._recorded, self._unrecorded = now + _WINDOW_SECONDS, 0, 0
            self._by_address.clear()
