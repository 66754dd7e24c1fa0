"""Saving a change to the configuration file: whole, checked, and never over someone else's change."""

import stat
from collections.abc import Callable
from typing import Any

from filelock import FileLock

from gateway.config.editing import edited
from gateway.config.loading import Setup, parse
from gateway.config.problems import SetupError
from gateway.store.state import StateDirectory, replace_file


def change_section(setup: Setup, section: str, edit: Callable[[dict[str, Any]], None]) -> None:
    path = setup.path
    with FileLock(StateDirectory(setup.config.state_dir).folder("run") / "config.editing"):
        content = edited(path, section, edit)
        before, after = (parse(text, path, credentials_for=()).document.data for text in (path.read_bytes(), content))
        if before | {section: None} != after | {section: None}:
            raise SetupError(f"Cannot edit {path} without changing more than `{section}`. Make the change by hand.")
        try:
            replace_file(path, content, mode=stat.S_IMODE(path.stat().st_mode))
        except OSError as error:
            raise SetupError(f"Cannot write {path}: {error.strerror}. Check its folder's permissions.") from None
