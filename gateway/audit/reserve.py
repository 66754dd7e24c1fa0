"""Disk space held back for the outcomes of calls in flight."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

from gateway.store.state import StateDirectory

_STEP = 256 * 1024
# The start of the file is never given up, so a note can be written over it when the disk is full.
_NOTE_SIZE = 4096


class Reserve:
    """A file of ballast, given up piece by piece when the disk is full. Its lock shows that its process is running."""

    def __init__(self, state: StateDirectory, chain: str) -> None:
        self._state = state
        self._path = _path_of(state, chain)
        self._lock = FileLock(self._path.with_suffix(".held"))
        self._size: int = 0
        self._promised = 0
        self._open()

    def promise(self, size: int) -> None:
        """Raises OSError if the room cannot be had."""
        while self._promised + size + _STEP // 2 > self._size:
            self._file.seek(self._size)
            # Random, because a compressing file system stores zeros in no space.
            self._size += self._file.write(os.urandom(_STEP))
        self._promised += size

    def redeem(self, size: int) -> None:
        self._promised -= size

    def require_room(self) -> None:
        """Raises OSError unless the reserve is full and the disk has room to spare beside it."""
        self.promise(0)
        size = self._size
        try:
            self.promise(spare := size - self._promised + _STEP // 2)
            self.redeem(spare)
        finally:
            self.give_up(self._size - size)

    def give_up(self, size: int) -> bool:
        """Frees at least `size` bytes, if any are left."""
        if self._size <= _NOTE_SIZE:
            return False
        self._size = max(_NOTE_SIZE, self._size - size)
        self._file.truncate(self._size)
        return True

    def leave_note(self, line: bytes) -> None:
        """For the next process on the state directory, should this one end without removing its reserve."""
        with suppress(OSError):
            self._file.seek(0)
            self._file.write(line[:_NOTE_SIZE])

    def keep_in_place(self) -> None:
        """Without its files, this process would look as if it had gone, and its journal as if it were finished."""
        if not (self._path.exists() and self._path.with_suffix(".held").exists()):
            deleted = self._file
            self._lock.release()
            self._open()
            deleted.close()
            self.promise(0)

    def close(self, *, keep_note: bool = False) -> None:
        self._file.close()
        self._lock.release()
        if not keep_note:
            remove_reserve(self._path)

    def _open(self) -> None:
        self._state.folder("run")
        self._lock.acquire()
        self._file = self._path.open("wb", buffering=0)
        self._size = 0


def is_running(state: StateDirectory, chain: str) -> bool:
    """Whether the process that writes this chain is."""
    return _is_held(_path_of(state, chain))


def abandoned_reserves(state: StateDirectory) -> Iterator[tuple[Path, bytes]]:
    """Frees the space of those whose process has gone, and yields each with its first line, which may be a note."""
    for path in (state.root / "run").glob("*.reserve"):
        if not _is_held(path):
            with suppress(FileNotFoundError), path.open("r+b") as file:
                file.truncate(len(line := file.readline(_NOTE_SIZE)))
                yield path, line


def remove_reserve(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".held").unlink(missing_ok=True)


def _path_of(state: StateDirectory, chain: str) -> Path:
    return state.root / "run" / f"{chain}.reserve"


def _is_held(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with FileLock(path.with_suffix(".held"), blocking=False):
            return False
    except Timeout:
        return True
