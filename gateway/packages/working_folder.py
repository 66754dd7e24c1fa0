"""Whether a server can start in a folder of its own, judged from its command line, and what must not be in it.

Many servers let a caller name files in the folder that they start in, so that should not be the configuration's.
"""

import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath

from gateway.config.servers import Server
from gateway.packages.runners import find_runs

log = logging.getLogger(__name__)

# npx and its like read these where they start. Without them, a name could mean another registry's package.
_REGISTRY_SETTINGS = (".npmrc", ".yarnrc.yml", "bunfig.toml")
# What else there decides which code they run. uvx reads nothing from the folder that it starts in.
_PROJECT_FILES = (
    "package.json", "node_modules", ".yarnrc", ".pnp.cjs", ".pnpmfile.cjs", ".pnpmfile.mjs", "pnpm-workspace.yaml",
)  # fmt: skip
_SERVER_NAME = re.compile(r"\bmcp[-_/]|[-_]mcp\b|modelcontextprotocol")
_CONSOLE_SCRIPT = re.compile(rb"#!.*\nfrom [\w.]+ import \w+\n.*sys\.exit\(\w+\(\)\)\s*", re.DOTALL)
_MAX_CONSOLE_SCRIPT = 2048
_THIS_FOLDER = re.compile(r"\$\{?PWD\b|\$\(pwd\)|`pwd`|%CD%", re.IGNORECASE)
_FILE_ADDRESS = re.compile(r"(sqlite|duckdb)[\w+]*:///|file:(?!/)")
_PATH_SETTING = re.compile(r"(path|(?<!pro)file|dir|directory|folder)s?$", re.IGNORECASE)
_DATA_FILE = re.compile(r".\.(db|duckdb|sqlite3?|jsonl?|ya?ml|toml|ini|txt|csv|log|md|env|pem)$", re.IGNORECASE)
_NOT_A_NAME = re.compile(r"true|false|yes|no|on|off|\d*|-.*", re.IGNORECASE)


def starts_in_own_folder(settings: Server, directory: Path) -> bool:
    """`directory` is the configuration's."""
    return settings.cwd is None and is_packaged(settings, directory) and not tie_to_folder(settings, directory)


def is_packaged(settings: Server, directory: Path) -> bool:
    """Any other program may be the operator's own, and open files that its settings do not name."""
    if settings.command is None:
        return settings.url is None
    return runs_a_package([settings.command, *settings.args], directory, settings.env.get("PATH"))


def tie_to_folder(settings: Server, directory: Path) -> str | None:
    """What in a server's settings needs it to start in `directory`."""
    granted = (*settings.sandbox.read, *settings.sandbox.write) if settings.sandbox else ()
    return relative_path_in([*filter(None, [settings.command]), *settings.args, *granted], settings.env, directory)


def runs_a_package(argv: Sequence[str], directory: Path, search_path: str | None = None) -> bool:
    """Whether a command fetches a package and runs it, or is a published server that a package manager installed."""
    if runs := list(find_runs(argv)):
        return all(run.package.source != "image" and run.runner != "uv run" for run in runs)
    if PureWindowsPath(argv[0]).stem == "node" and argv[1:]:
        return _is_installed_server(directory / argv[1])
    found = shutil.which(os.path.expanduser(argv[0]), path=search_path)
    return found is not None and _is_installed_server(Path(found))


def relative_path_in(argv: Sequence[str], env: Mapping[str, str], directory: Path) -> str | None:
    """The first path that would mean something else, or be missed, outside `directory`."""
    if any(run.package.source == "npm" for run in find_runs(argv)):
        for name in _REGISTRY_SETTINGS:
            if os.path.exists(directory / name):
                return name
    for setting, value in (*_with_options(argv), *env.items()):
        if found := _THIS_FOLDER.search(value):
            return found[0]
        for path in _possible_paths(value):
            first = re.split(r"[/\\]", path)[0]
            # What is not there yet is known by its look, which `example.com` and `Europe/Paris` do not have.
            is_named_so = path == value and _PATH_SETTING.search(setting) and not _NOT_A_NAME.fullmatch(path)
            if is_named_so or _DATA_FILE.search(path) or os.path.lexists(directory / first):
                return path
    return None


def set_aside_runner_files(argv: Sequence[str], folder: Path) -> None:
    """Renames what a runner would obey in a server's own folder, since the server's callers may have written it."""
    for name in _read_by_runners(argv):
        # Another of the caller's processes may be starting too.
        with suppress(FileNotFoundError):
            kept = (folder / name).rename(folder / f"{name}.set-aside-{datetime.now(UTC):%Y%m%dT%H%M%S.%f}")
            log.warning("%s was set aside, as it could change what %s runs. If it should, set `cwd`.", kept, argv[0])


def _read_by_runners(argv: Sequence[str]) -> Iterator[str]:
    for run in find_runs(argv):
        if run.package.source == "npm":
            yield from (*_REGISTRY_SETTINGS, *_PROJECT_FILES)
        elif run.runner == "pipx run":
            # It prefers a script that has the name of what it is asked to run.
            yield from (name for name in ("__pypackages__", run.bin or run.package.text) if name == Path(name).name)


def _is_installed_server(program: Path) -> bool:
    """The name tells a server from tools such as npm and poetry, which act on the project that they are started in."""
    _, in_modules, package = Path(os.path.realpath(program)).as_posix().rpartition("/node_modules/")
    if in_modules:
        return _SERVER_NAME.search(package) is not None
    if not _SERVER_NAME.search(program.name):
        return False
    try:
        with program.open("rb") as file:
            return _CONSOLE_SCRIPT.fullmatch(file.read(_MAX_CONSOLE_SCRIPT)) is not None
    except OSError:
        return False


def _with_options(argv: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each value, with the option that it follows."""
    for before, word in zip(("", *argv), argv, strict=False):
        if assignment := re.fullmatch(r"([\w.-]+)=(.*)", word, re.DOTALL):
            yield assignment[1], assignment[2]
        else:
            yield before if before.startswith("-") and "=" not in before else "", word


def _possible_paths(value: str) -> Iterator[str]:
    """The value, and the parts of a list, a script or JSON in it, less what is plainly not relative."""
    value = _FILE_ADDRESS.sub("", value)
    if _is_anchored(value):
        parts = re.split(r"[,;]|(?<!^[A-Za-z]):", re.sub(r"\w+://\S*", "", value))
    else:
        parts = [value, *re.split(r"""[\s,;:="'\[\]]+""", re.sub(r"\w+://[^\s\"']*", "", value))]
    return (part for part in parts if part and not _is_anchored(part))


def _is_anchored(path: str) -> bool:
    return re.match(r"[/\\~$%]|[A-Za-z]:[/\\]|[\w+.-]+://", path) is not None
