"""Latencies as counts in bins, which add up over any period."""

from collections.abc import Sequence
from typing import Final

from gateway.store.index import LATENCY_BINS

_RATIO = 1.5
# Each bin's upper edge in milliseconds, from 0.2 to about three minutes. The last bin has none.
EDGES: Final = [0.2 * _RATIO**number for number in range(LATENCY_BINS - 1)]


def percentile(bins: Sequence[int], share: float) -> float | None:
    rank = share * sum(bins)
    for number, count in enumerate(bins):
        if count and rank <= count:
            return round(float(EDGES[0] * _RATIO ** (number - 1 + rank / count)), 2)
        rank -= count
    return None
