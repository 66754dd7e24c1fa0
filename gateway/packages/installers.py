"""Running npm and uv."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import anyio

from gateway.environment import minimal_environment
from gateway.packages.batch_files import shielded_from_cmd

_TIME_LIMIT = 15 * 60
_MAX_OUTPUT = 16 * 2**20
_MAX_COMPLAINT = 1200
# Mirrors, their credentials, proxies and caches.
_SETTINGS = re.compile(
    r"(npm|uv|xdg)_.*|(https?|all|no)_proxy|node_auth_token|netrc|tmp(dir)?|comspec",
    re.IGNORECASE,
)
_WRONG_HASH = re.compile(r"EINTEGRITY|hash mismatch", re.IGNORECASE)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")


class PackageError(Exception):
    """The message names the cause and the next step."""


class WrongHash(PackageError):
    """A download is not what was locked."""


def _environment() -> dict[str, str]:
    env = minimal_environment() | {name: value for name, value in os.environ.items() if _SETTINGS.fullmatch(name)}
    # uv does not read pip's settings.
    if (index := os.environ.get("PIP_INDEX_URL")) and not env.keys() & {"UV_DEFAULT_INDEX", "UV_INDEX_URL"}:
        env["UV_DEFAULT_INDEX"] = index
    # Neither installer reads the star in `*.corp`.
    return env | {name: value.replace("*.", ".") for name, value in env.items() if name.lower() == "no_proxy"}


async def run_installer(argv: list[str], cwd: Path, advice: str) -> str:
    """What it printed. `advice` is the next step if it fails."""
    program = Path(argv[0]).stem
    argv, env = shielded_from_cmd(argv, _environment()) if sys.platform == "win32" else (argv, _environment())
    with TemporaryFile() as output, TemporaryFile() as complaints:
        process = await anyio.open_process(
            argv,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=complaints,
            cwd=cwd,
            env=env,
            start_new_session=sys.platform != "win32",
        )
        try:
            with anyio.move_on_after(_TIME_LIMIT):
                await process.wait()
        finally:
            if (status := process.returncode) is None:
                with suppress(ProcessLookupError):
                    if sys.platform == "win32":
                        process.kill()
                    else:
                        os.killpg(process.pid, signal.SIGKILL)
            await process.aclose()
        if status is None:
            raise PackageError(f"{program} did not finish in {_TIME_LIMIT // 60} minutes. Check the registry and proxy")
        if status == 0:
            output.seek(0)
            return output.read(_MAX_OUTPUT).decode(errors="replace")
        complaints.seek(0)
        said = complaints.read(_MAX_OUTPUT).decode(errors="replace")
    gist = _URL_CREDENTIALS.sub("", " ".join(said.replace("npm error", "").split()))[:_MAX_COMPLAINT]
    if _WRONG_HASH.search(said):
        raise WrongHash(f"a download does not match its hash. Find out why before locking again. {program}: {gist}")
    raise PackageError(f"{program} failed: {gist} {advice}")
