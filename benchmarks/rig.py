"""The bench itself: two cores, a scratch folder, and the processes that run on them."""

import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.cases import Stage
from benchmarks.document import write_content

HERE = Path(__file__).parent
# Under the checkout rather than the temporary folder, which may be in memory and make syncs free.
CACHE = HERE.parent / ".cache" / "bench"
BIN = Path(sys.executable).parent
START_SECONDS = 60
STOP_SECONDS = 10

# Loopback requests must not follow the environment's proxy settings.
http = urllib.request.build_opener(urllib.request.ProxyHandler({}))

Command = Sequence[str | Path]


class BenchmarkError(Exception):
    """The run is void; the message says why."""


@dataclass(frozen=True)
class Rig:
    folder: Path
    gateway_core: int
    load_core: int

    def echo_command(self, stage: Stage) -> list[str]:
        """Pinned in the command itself, since a stdio child would inherit its gateway's core."""
        content = write_content(self.folder, stage.document_bytes, stage.more_tools, stage.secrets)
        flags = ["--session-only"] if stage.is_session_only else []
        return pinned(self.load_core, [sys.executable, HERE / "echo.py", content, *flags])

    @contextmanager
    def running(
        self, name: str, command: Command, ready: Callable[[], bool], env: Mapping[str, str] | None = None
    ) -> Iterator[psutil.Process]:
        log = self.folder / f"{name}.log"
        with log.open("ab") as output:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=self.folder, env=env
            )
        try:
            deadline = time.monotonic() + START_SECONDS
            while not ready():
                if child.poll() is not None or time.monotonic() > deadline:
                    raise BenchmarkError(f"{name} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.02)
            yield psutil.Process(child.pid)
        finally:
            child.terminate()
            try:
                child.wait(STOP_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
                child.wait()


def pinned(core: int, command: Command) -> list[str]:
    return ["taskset", "--cpu-list", str(core), *map(str, command)]


def run(command: Command, env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", env=env)
    if done.returncode:
        raise BenchmarkError(f"`{' '.join(map(str, command))}` failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def answers(url: str) -> bool:
    try:
        with http.open(url, timeout=5):
            return True
    except OSError:
        return False


def peak_bytes(process: psutil.Process) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
