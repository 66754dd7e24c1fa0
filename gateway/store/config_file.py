"""Saving a change to the configuration file: whole, checked, and never over someone else's change."""

import stat
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from gateway.config.editing import edited
from gateway.config.env_file import assignment, env_file_in
from gateway.config.loading import Setup, parse
from gateway.config.problems import SetupError
from gateway.store.state import StateDirectory, replace_file


def change_section(
    setup: Setup, section: str, edit: Callable[[dict[str, Any]], None], variables: dict[str, str] | None = None
) -> None:
    """`variables` are added to `.env` first, so that a running gateway never sees the change without them."""
    path = setup.path
    with FileLock(StateDirectory(setup.config.state_dir).folder("run") / "config.editing"):
        content = edited(path, section, edit)
        before, after = (parse(text, path, credentials_for=()).document.data for text in (path.read_bytes(), content))
        if before | {section: None} != after | {section: None}:
            raise SetupError(f"Cannot edit {path} without changing more than `{section}`. Make the change by hand.")
        if variables:
            _add_variables(setup.directory, variables)
        try:
            replace_file(path, content, mode=stat.S_IMODE(path.stat().st_mode))
        except OSError as error:
            raise SetupError(f"Cannot write {path}: {error.strerror}. Check its folder's permissions.") from None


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
