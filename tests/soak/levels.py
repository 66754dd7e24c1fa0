"""What the gateway holds, and whether it has let go again."""

from contextlib import suppress
from typing import NamedTuple

import psutil

from tests.support.gateway import eventually

# The allocator keeps some of what a burst took, and the index's cache fills as the journal grows.
MEMORY_SLACK_MIB = 32


class Levels(NamedTuple):
    memory_mib: int
    descriptors: int
    tasks: int
    children: int
    sessions: int
    requests: int


def levels_of(wicket):
    process = psutil.Process(wicket.process.pid)
    return Levels(
        process.memory_info().rss >> 20,
        process.num_fds(),
        int(wicket.metric("wicket_tasks")),
        len(process.children(recursive=True)),
        int(wicket.metric("wicket_sessions")),
        int(wicket.metric("wicket_requests_in_flight")),
    )


def excess(levels, allowed):
    return [
        f"{name} stayed at {level}, above {most}"
        for name, level, most in zip(Levels._fields, levels, allowed, strict=True)
        if level > most
    ]


def at_rest(wicket, allowed):
    """The levels once they are within `allowed`, or as they are when the wait ends."""
    readings = []
    with suppress(AssertionError):
        eventually(lambda: readings.append(levels_of(wicket)) or not excess(readings[-1], allowed))
    return readings[-1]
