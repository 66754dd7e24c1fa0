"""Back-off between attempts to connect: while it lasts, calls are refused at once instead of piling up."""

import time

# A server that dies once or twice is restarted without delay.
_FREE_FAILURES = 2
_FIRST_DELAY = 0.25
_MAX_DELAY = 15.0


class Breaker:
    def __init__(self) -> None:
        self.failures = 0
        self.cause = ""
        self._retry_at = 0.0

    def failed(self, cause: str) -> None:
        self.failures += 1
        self.cause = cause
        if (beyond := self.failures - _FREE_FAILURES) > 0:
            self._retry_at = time.monotonic() + min(_FIRST_DELAY * 2 ** min(beyond - 1, 10), _MAX_DELAY)

    def remaining(self) -> float:
        return max(0.0, self._retry_at - time.monotonic())
