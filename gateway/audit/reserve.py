"""Disk space held back for the outcomes of calls in flight."""

import os
from pathlib import Path

from filelock import FileLock, Timeout

_STEP = 256 * 1024


class Reserve:
    """A file of ballast, given up piece by piece when the disk is full."""

    def __init__(self, folder: Path, chain: str) -> None:
        _remove_abandoned(folder)
        self._path = folder / f"{chain}.reserve"
        self._lock = FileLock(self._path.with_suffix(".held"))
        self._lock.acquire()
        self._file = self._path.open("ab", buffering=0)
        self._size = 0
        self._promised = 0

    def promise(self, size: int) -> None:
        """Raises OSError if the room cannot be had."""
        while self._promised + size + _STEP // 2 > self._size:
            # Random, because a compressing file system stores zeros in no space.
            self._size += self._file.write(os.urandom(_STEP))
        self._promised += size

    def redeem(self, size: int) -> None:
        self._promised -= size

    def give_up(self, size: int) -> bool:
        """Frees at least `size` bytes, if any are left."""
        if not self._size:
            return False
        self._size = max(0, self._size - size)
        self._file.truncate(self._size)
        return True

    def close(self) -> None:
        self._file.close()
        self._lock.release()
        _remove(self._path)


def _remove_abandoned(folder: Path) -> None:
    for path in folder.glob("*.reserve"):
        try:
            with FileLock(path.with_suffix(".held"), blocking=False):
                pass
        except Timeout:
            continue
        _remove(path)


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".held").unlink(missing_ok=True)
