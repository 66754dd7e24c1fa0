"""The facts about the machine that a figure needs beside it."""

import os
import platform
import statistics
import time
from pathlib import Path

import psutil

from benchmarks.rig import run


def hardware(folder: Path) -> str:
    _, _, rest = run(["lscpu"], os.environ | {"LC_ALL": "C"}).partition("Model name:")
    filesystem = run(["df", "--output=fstype", folder]).split()[-1]
    return (
        f"{rest.strip().splitlines()[0]}, {os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB, "
        f"{filesystem}; Linux {platform.release()}, Python {platform.python_version()}"
    )


def sync_ms(folder: Path) -> float:
    """The median time to append a journal-sized record and sync it."""
    times = []
    with (folder / "sync-probe").open("ab", buffering=0) as file:
        for _ in range(100):
            start = time.perf_counter()
            file.write(b"x" * 700)
            os.fdatasync(file.fileno())
            times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e3
