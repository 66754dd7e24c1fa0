"""Holding a sandbox to its memory and process limits."""

import asyncio
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from gateway.config.supply import Sandbox
from gateway.protocol.text import describe_size

_MEASURE_SECONDS = 0.2
# One outside the sandbox, and one as its init.
_BUBBLEWRAPS = 2
_HELD = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap):\s*(\d+) kB", re.MULTILINE)


async def until_over_limit(pid: int, sandbox: Sandbox) -> str:
    """Returns only when a limit is broken, and says which."""
    if not Path("/proc/thread-self/children").exists():
        return "this kernel does not list a process's children, so `sandbox` cannot limit memory or processes"
    while not (broken := await asyncio.to_thread(_broken_limit, pid, sandbox)):
        await asyncio.sleep(_MEASURE_SECONDS)
    return broken


def _broken_limit(pid: int, sandbox: Sandbox) -> str | None:
    memory = 0
    for count, status in enumerate(_statuses(pid), 1 - _BUBBLEWRAPS):
        memory += 1024 * sum(map(int, _HELD.findall(status)))
        if sandbox.processes and count > sandbox.processes:
            return f"it was stopped for having more than {sandbox.processes} processes, its `sandbox.processes`"
        if sandbox.memory and memory > sandbox.memory:
            return f"it was stopped for holding more than {describe_size(sandbox.memory)}, its `sandbox.memory`"
    return None


def _statuses(root: int) -> Iterator[bytes]:
    """An orphan passes to the sandbox's init, so none leaves this tree."""
    waiting = [root]
    while waiting:
        process = Path("/proc", str(waiting.pop()))
        with suppress(OSError):
            yield (process / "status").read_bytes()
            for thread in (process / "task").iterdir():
                with suppress(OSError):
                    waiting += map(int, (thread / "children").read_bytes().split())
