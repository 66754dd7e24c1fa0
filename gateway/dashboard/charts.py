"""Where the marks of a chart go, in percent, so that it fits any width without scaling its text."""

import math
from typing import Any

from gateway.audit.queries import GROUPS

Data = dict[str, Any]

PERCENTILES = ("p50", "p95", "p99")

_TICKS = 4
_TIME_LABELS = 4


def calls_chart(overview: Data) -> Data:
    buckets = overview["buckets"]
    top = _round_up(max((sum(bucket["counts"].values()) for bucket in buckets), default=0), smallest_step=1)
    columns = _columns(buckets)
    for column in columns:
        floor, column["parts"] = 100.0, []
        for group in GROUPS:
            if count := column["counts"].get(group):
                # One refusal among thousands of calls must still show.
                height = max(100 * count / top, 1)
                floor -= height
                column["parts"].append({"group": group, "count": count, "y": round(floor, 2), "height": round(height, 2)})
    return {"columns": columns, **_axes(overview, top)}


def latency_chart(overview: Data) -> Data:
    top = _round_up(max((bucket["p99"] or 0 for bucket in overview["buckets"]), default=0), smallest_step=0.1)
    columns = _columns(overview["buckets"])
    before: Data = {}
    for column in columns:
        middle = round(column["x"] + column["width"] / 2, 2)
        points = {name: (middle, round(100 - 100 * column[name] / top, 2)) for name in PERCENTILES if column[name] is not None}
        column["points"] = [{"name": name, "at": at, "after": before.get(name)} for name, at in points.items()]
        before = points
    return {"columns": columns, **_axes(overview, top)}


def _columns(buckets: list[Data]) -> list[Data]:
    width = 100 / max(len(buckets), 1)
    return [{**bucket, "x": round(number * width, 3), "width": round(width, 3)} for number, bucket in enumerate(buckets)]


def _axes(overview: Data, top: float) -> Data:
    buckets, step = overview["buckets"], overview["step"]
    span = step * len(buckets)
    shown = slice(0, 10) if span > 6 * 86400 else slice(5, 16) if span > 2 * 86400 else slice(11, 16 if step >= 60 else 19)
    marked = sorted({len(buckets) * number // _TIME_LABELS for number in range(_TIME_LABELS)}) if buckets else []
    return {
        "levels": [{"y": 100 - 100 * number / _TICKS, "value": top * number / _TICKS} for number in range(_TICKS + 1)],
        "times": [{"x": round(100 * at / len(buckets), 2), "label": buckets[at]["since"][shown].replace("T", " ")} for at in marked],
    }


def _round_up(highest: float, smallest_step: float) -> float:
    """A top for the axis at which every tick is a round number."""
    step = max(highest / _TICKS, smallest_step)
    power = 10.0 ** math.floor(math.log10(step))
    return _TICKS * next(factor * power for factor in (1, 2, 3, 5, 10) if factor * power >= step)
