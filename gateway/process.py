"""The serving process: its signals, its collector and its open files."""

import asyncio
import gc
import signal
import sys

from gateway.pipeline.reloading import Reloader


def stop_on_signal() -> asyncio.Event:
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        if sys.platform == "win32":
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(stop.set))
        else:
            loop.add_signal_handler(number, stop.set)
    return stop


def reload_on_hangup(reloader: Reloader, stop: asyncio.Event) -> None:
    had_terminal = sys.stderr.isatty()

    def hung_up() -> None:
        # Closing a terminal sends the same signal.
        if had_terminal and not sys.stderr.isatty():
            stop.set()
        reloader.is_wanted = True

    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hung_up)


def tune_process() -> None:
    # What is loaded by now stays, so the collector need not keep looking at it.
    gc.freeze()
    gc.set_threshold(20_000)
    if sys.platform != "win32":
        import resource

        # The usual soft limit of 1,024 open files is about a thousand hosts.
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = 65_536 if hard == resource.RLIM_INFINITY else min(hard, 65_536)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))
