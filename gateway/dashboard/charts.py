"""Where the marks of a chart go, in percent, so that it fits any width without scaling its text."""

import math
from typing import Any

from gateway.audit.groups import GROUPS

Data = dict[str, Any]

PERCENTILES = ("p50", "p95", "p99")

_TICKS = 4
_TIME_LABELS = 4
_QUICKEST_MS = 0.1


def calls_chart(overview: Data) -> Data:
    buckets = overview["buckets"]
    top = _round_up(max((sum(bucket["counts"].values()) for bucket in buckets), default=0))
    columns = _columns(buckets)
    for column in columns:
        floor, column["parts"] = 100.0, []
        for group in GROUPS:
            if count := column["counts"].get(group):
                # One refusal among thousands of calls must still show.
                height = max(100 * count / top, 1)
                floor -= height
                column["parts"].append(
                    {"group": group, "count": count, "y": round(floor, 2), "height": round(height, 2)}
                )
    levels = [{"y": 100 - 100 * number / _TICKS, "value": top * number / _TICKS} for number in range(_TICKS + 1)]
    return {"columns": columns, "levels": levels, "times": _times(overview)}


def latency_chart(overview: Data) -> Data:
    """On a logarithmic scale, or one cold start would flatten every other call."""
    values = [
        max(bucket[name], _QUICKEST_MS)
        for bucket in overview["buckets"]
        for name in PERCENTILES
        if bucket[name] is not None
    ]
    lowest = math.floor(math.log10(min(values, default=1)))
    decades = max(math.ceil(math.log10(max(values, default=1))) - lowest, 1)

    def height_of(ms: float) -> float:
        return round(100 - 100 * (math.log10(max(ms, _QUICKEST_MS)) - lowest) / decades, 2)

    columns = _columns(overview["buckets"])
    before: Data = {}
    for column in columns:
        middle = round(column["x"] + column["width"] / 2, 2)
        points = {name: (middle, height_of(column[name])) for name in PERCENTILES if column[name] is not None}
        column["points"] = [{"name": name, "at": at, "after": before.get(name)} for name, at in points.items()]
        before = points
    levels = [{"y": height_of(10**power), "value": 10**power} for power in range(lowest, lowest + decades + 1)]
    return {"columns": columns, "levels": levels, "times": _times(overview)}


def _columns(buckets: list[Data]) -> list[Data]:
    width = 100 / max(len(buckets), 1)
    return [
        {**bucket, "x": round(number * width, 3), "width": round(width, 3)} for number, bucket in enumerate(buckets)
    ]


def _times(overview: Data) -> list[Data]:
    buckets, step = overview["buckets"], overview["step"]
    span = step * len(buckets)
    shown = (
        slice(0, 10) if span > 6 * 86400 else slice(5, 16) if span > 2 * 86400 else slice(11, 16 if step >= 60 else 19)
    )
    marked = sorted({len(buckets) * number // _TIME_LABELS for number in range(_TIME_LABELS)}) if buckets else []
    return [
        {"x": round(100 * at / len(buckets), 2), "label": buckets[at]["since"][shown].replace("T", " ")}
        for at in marked
    ]


def _round_up(highest: float) -> float:
    """A top for the axis at which every tick is a round number."""
    step = max(highest / _TICKS, 1)
    power = 10.0 ** math.floor(math.log10(step))
    return _TICKS * next(factor * power for factor in (1, 2, 3, 5, 10) if factor * power >= step)
