"""Starting a server's process, and ending it with everything that it started."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import anyio
from anyio.abc import Process

from gateway.config.servers import Server
from gateway.config.supply import Sandbox
from gateway.environment import minimal_environment
from gateway.packages.batch_files import shielded_from_cmd
from gateway.packages.working_folder import set_aside_runner_files, starts_in_own_folder
from gateway.store.caller_folders import folder_name
from gateway.store.state import StateDirectory
from gateway.upstreams.failures import Unavailable

_EXIT_SECONDS = 1.0
# What follows the name of a caller's folder, which never has a dot, in the names of the two beside it.
_WORK = ".work"
_PACKAGES = ".packages"


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str]
    cwd: Path
    sandbox: Sandbox | None = None


class LastingFolders:
    """The folders that a server keeps for one caller, or for all of them if `caller` is empty. Each is made on use."""

    def __init__(self, state: StateDirectory, server: str, caller: str) -> None:
        self.used: set[Path] = set()
        self._state = state
        self._places = {
            "${server_dir}": ("servers", server, "shared"),
            "${caller_dir}": ("servers", server, "callers", folder_name(caller)),
        }
        self._own = self._places["${caller_dir}" if caller else "${server_dir}"]

    @staticmethod
    def all_for_packages(state: StateDirectory, server: str) -> list[Path]:
        home = state.root / "servers" / server
        return [*home.glob(f"*{_PACKAGES}"), *home.glob(f"callers/*{_PACKAGES}")]

    def for_work(self) -> Path:
        """Where a packaged server starts."""
        self.used.add(folder := self._beside_own(_WORK))
        return folder

    def for_packages(self) -> Path:
        """Where its copies of the installed tree are."""
        return self._beside_own(_PACKAGES)

    def _beside_own(self, suffix: str) -> Path:
        """Not inside, where a server that lets callers write files would let them write its code and settings."""
        *parents, name = self._own
        # Libraries that search upwards for a `.env` stop at this one, short of the gateway's.
        with suppress(OSError):
            (self._state.folder(*parents[:2]) / ".env").touch()
        return self._state.folder(*parents, name + suffix)

    def fill(self, text: str) -> str:
        """Fills in `${server_dir}` and `${caller_dir}`."""
        for variable, parts in self._places.items():
            if variable in text:
                self.used.add(folder := self._state.folder(*parts))
                text = text.replace(variable, str(folder))
        return text


def plan_launch(settings: Server, installed: Path | None, directory: Path, folders: LastingFolders) -> Launch:
    """`installed` is the program of an `npm` or `pypi` server."""
    env = minimal_environment() | {key: folders.fill(value) for key, value in settings.env.items()}
    cwd = settings.cwd or directory
    command = os.path.expanduser(settings.command or "")
    # `which` also finds the `.cmd` launchers that npm installs on Windows.
    found = installed or shutil.which(cwd / command if os.path.dirname(command) else command, path=env.get("PATH"))
    if found is None:
        hint = "put its arguments in `args`" if " " in command else "install it, or give its full path"
        raise Unavailable("it could not be started", f"the command {command!r} was not found: {hint}")
    if starts_in_own_folder(settings, directory):
        cwd = folders.for_work()
        set_aside_runner_files([str(found), *settings.args], cwd)
        # Git would search upwards too, and find the repository that holds the configuration.
        env.setdefault("GIT_CEILING_DIRECTORIES", str(cwd.parent))
    return Launch([str(found), *map(folders.fill, settings.args)], env, cwd)


async def start_process(launch: Launch) -> Process:
    try:
        if sys.platform == "win32":
            # The SDK takes a second to import, so only Windows uses its helpers.
            from mcp.os.win32.utilities import create_windows_process

            pipe = cast(Any, subprocess.PIPE)
            (program, *arguments), env = shielded_from_cmd(launch.argv, launch.env)
            return cast(Process, await create_windows_process(program, arguments, env, pipe, launch.cwd))
        # A session of its own makes it the leader of a group that can be signalled as one.
        return await anyio.open_process(launch.argv, env=launch.env, cwd=launch.cwd, start_new_session=True)
    except (OSError, ValueError) as error:
        raise Unavailable("it could not be started", f"{launch.argv[0]} in {launch.cwd}: {error}") from None


async def end_process_tree(process: Process) -> None:
    """Closes its input, then signals whatever is left."""
    try:
        await _end_gently(process)
    except anyio.get_cancelled_exc_class():
        # The gateway is stopping, and nothing would come back for this process.
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
        raise


async def _end_gently(process: Process) -> None:
    with anyio.move_on_after(_EXIT_SECONDS), suppress(OSError, anyio.BrokenResourceError):
        if process.stdin:
            await process.stdin.aclose()
        await process.wait()
    if sys.platform == "win32":
        from mcp.os.win32.utilities import terminate_windows_process_tree

        await terminate_windows_process_tree(process)
    else:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGTERM)
            with anyio.move_on_after(_EXIT_SECONDS):
                while True:
                    await anyio.sleep(0.02)
                    # Raises once the group is empty.
                    os.killpg(process.pid, 0)
            os.killpg(process.pid, signal.SIGKILL)
    with anyio.move_on_after(_EXIT_SECONDS):
        await process.aclose()
