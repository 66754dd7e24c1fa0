"""How much of each caller's large requests is in memory. Small ones are bounded by their number."""

from collections import Counter
from typing import Final

from gateway.config.schema import Limits
from gateway.pipeline.refusal import Refusal
from gateway.protocol.text import describe_size

SMALL_REQUEST: Final = 16 * 1024

_LARGEST_AT_ONCE = 8


class HeldBytes:
    def __init__(self) -> None:
        self._by_caller: Counter[str] = Counter()

    def take(self, caller: str, size: int, limits: Limits) -> None:
        """Pair with `give_back`, even if this refuses."""
        self._by_caller[caller] += size
        if self._by_caller[caller] > (limit := _LARGEST_AT_ONCE * limits.request_size):
            problem = f"This caller has over {describe_size(limit)} of requests in flight. Wait for some to finish."
            raise Refusal("overloaded", problem)

    def give_back(self, caller: str, size: int) -> None:
        self._by_caller[caller] -= size
        if not self._by_caller[caller]:
            del self._by_caller[caller]
