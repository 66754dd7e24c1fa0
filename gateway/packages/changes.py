"""Noticing that a server's installed files have changed, and telling the operator where they are."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from gateway.packages.manifest import OWN_FILES, Manifest, files_in
from gateway.packages.registries import CLIENTS

log = logging.getLogger(__name__)

# Left in a tree that was seen to change, so that the next gateway need not search every caller's copy.
_MARK = f"{OWN_FILES}changed"
# How many trees of one server are listed at a time, and how many files of each are named.
_MAX_TREES = 20
_MAX_NAMED = 5


def changes_in(tree: Path) -> list[str]:
    """A tree with no manifest is judged by what is newer than the last file that its installer wrote."""
    if manifest := Manifest.read(tree):
        return manifest.changes(tree)
    receipts = [path for client in CLIENTS.values() for path in client.receipts(tree)]
    installed = max((path.stat().st_mtime_ns for path in receipts), default=0)
    return sorted(name for name, status in files_in(tree) if status.st_mtime_ns > installed)


def marked_copies(homes: Iterable[Path]) -> list[Path]:
    """The copies that were most recently seen to change."""
    marks = sorted((mark for home in homes for mark in home.glob(f"*/{_MARK}")), key=lambda mark: mark.stat().st_mtime)
    return [mark.parent for mark in marks[-_MAX_TREES:]]


class ChangedTrees:
    """The trees of one server that hold something besides what was installed."""

    def __init__(self, server: str, record: Callable[[Path, list[str]], None] | None = None) -> None:
        """`record` is told of each change, as the log is."""
        self._server = server
        self._record = record
        self._found: dict[Path, list[str]] = {}

    def notes(self) -> list[str]:
        return [_note(tree, files) for tree, files in self._found.items()]

    async def check(self, tree: Path) -> None:
        try:
            files = await asyncio.to_thread(changes_in, tree)
        except FileNotFoundError:
            files = []
        except OSError as error:
            log.warning("%s: %s could not be checked for changes: %s", self._server, tree, error)
            return
        known = self._found.pop(tree, None)
        if not files:
            return
        self._found[tree] = named = files[: _MAX_NAMED + 1]
        if len(self._found) > _MAX_TREES:
            del self._found[next(iter(self._found))]
        if named != known:
            log.warning("%s: %s", self._server, _note(tree, named))
            if self._record:
                self._record(tree, named[:_MAX_NAMED])
            with suppress(OSError):
                (tree / _MARK).touch()


def _note(tree: Path, files: list[str]) -> str:
    named = ", ".join(files[:_MAX_NAMED]) + (" and more" if files[_MAX_NAMED:] else "")
    return (
        f"its installed files were changed, and are kept in {tree}: {named}. "
        "If that is its data, have it kept in ${caller_dir} or ${server_dir}, and copy it there."
    )
