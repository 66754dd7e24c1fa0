"""Saving a change to the configuration file: whole, checked, and never over someone else's change."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from gateway.config.document import read_document
from gateway.config.editing import edited
from gateway.config.env_file import assignment, env_file_in
from gateway.config.loading import Setup, parse
from gateway.config.problems import SetupError
from gateway.config.watching import wait_until_written
from gateway.store.state import StateDirectory, replace_file


def change_section(
    setup: Setup, section: str, edit: Callable[[dict[str, Any]], None], variables: dict[str, str] | None = None
) -> None:
    """`variables` are added to `.env` first, so that a running gateway never sees the change without them."""
    path = setup.path
    with _editing_alone(setup):
        if not wait_until_written(path):
            raise SetupError(f"Another program has {path} open for writing. Close it there, and try again.")
        old, content = path.read_bytes(), edited(path, section, edit)
        before, after = (read_document(text).data or {} for text in (old, content))
        if before | {section: None} != after | {section: None}:
            raise SetupError(f"Cannot edit {path} without changing more than `{section}`. Make the change by hand.")
        # An error that was there already must not keep a key from being removed.
        if (fault := _error_in(content, path)) and _error_in(old, path) is None:
            raise fault
        if variables:
            _add_variables(setup.directory, variables)
        try:
            _save(path, old, content)
        except OSError as error:
            step = "Check the disk, and its folder's permissions."
            raise SetupError(f"Cannot write {path}: {error.strerror}. {step}") from None


@contextmanager
def _editing_alone(setup: Setup) -> Iterator[None]:
    with ExitStack() as stack:
        # A state directory that is full or read-only must not keep a key from being removed either.
        with suppress(OSError, SetupError):
            stack.enter_context(FileLock(StateDirectory(setup.config.state_dir).folder("run") / "config.editing"))
        yield


def _error_in(content: bytes, path: Path) -> SetupError | None:
    try:
        parse(content, path, credentials_for=())
    except SetupError as error:
        return error
    return None


def _save(path: Path, old: bytes, content: bytes) -> None:
    try:
        replace_file(path, content, mode=stat.S_IMODE(path.stat().st_mode))
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT) or len(content) > len(old):
            raise
        # A file that does not grow fits in the blocks that it has. Until it is cut, blank lines fill the rest.
        with path.open("r+b") as file:
            file.write(content.ljust(len(old), b"\n"))
            file.truncate(len(content))
            os.fsync(file.fileno())


def _add_variables(directory: Path, variables: dict[str, str]) -> None:
    env_file = env_file_in(directory)
    path = env_file.path
    if env_file.fault:
        raise SetupError(f"Cannot add secrets to .env: {env_file.fault}. Correct that file, and try again.")
    if taken := variables.keys() & env_file.values.keys():
        raise SetupError(f"{min(taken)} was added to {path} meanwhile. Try again.")
    try:
        before = path.read_bytes() if path.exists() else b""
        added = "".join(assignment(name, value) for name, value in variables.items()).encode()
        replace_file(path, before + (b"\n" if before and not before.endswith(b"\n") else b"") + added)
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Keep the configuration in another folder.") from None
