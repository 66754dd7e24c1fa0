"""Which gateway processes are running on a state directory, and what each last said of itself."""

import errno
import os
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from gateway.config.problems import SetupError
from gateway.store.state import StateDirectory, replace_file

_SILENT_SECONDS = 10
# Spaces after the status, which leave it room to grow in place on a full disk.
_SPARE_BYTES = 6 * 1024
_READ_ATTEMPTS = 5


class Presence:
    """A status file, and a lock that the operating system releases however the process ends."""

    def __init__(self, state: StateDirectory) -> None:
        self._state = state
        self._published = b""
        self._announce()

    def publish(self, status: dict[str, Any]) -> None:
        """Commands wait for this to learn that a block or a key's removal holds, so it must outlast a full disk."""
        content = msgspec.json.encode(status)
        with suppress(OSError, SetupError):
            if not self._path.with_suffix(".lock").exists():
                self.close()
                self._announce()
            if content != self._published or not self._path.exists():
                self._write(content)
                self._published = content

    def close(self) -> None:
        self._lock.release()
        _remove(self._path)

    def _announce(self) -> None:
        self._path = self._state.folder("run") / f"{secrets.token_hex(6)}.json"
        self._lock = FileLock(self._path.with_suffix(".lock"))
        self._lock.acquire()
        self._published = b""

    def _write(self, content: bytes) -> None:
        try:
            replace_file(self._path, content + b" " * _SPARE_BYTES, durable=False)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or len(content) > (size := os.path.getsize(self._path)):
                raise
            with self._path.open("r+b") as file:
                file.write(content.ljust(size))


def running(state: StateDirectory, *, silent_too: bool = False) -> list[dict[str, Any]]:
    """In a cluster, its replicas. One that has fallen silent may be dead, or only cut off from the database."""
    if state.cluster:
        from gateway.store import replicas, shared
        from gateway.store.postgres import Postgres

        listed = Postgres(state, shared.SCHEMA).read(replicas.statuses)
        return [status for status in listed if silent_too or status["silence"] < _SILENT_SECONDS]
    statuses = []
    for path in sorted((state.root / "run").glob("*.json")):
        try:
            with FileLock(path.with_suffix(".lock"), blocking=False):
                pass
        except Timeout:
            with suppress(FileNotFoundError):
                statuses.append(_read(path))
        else:
            _remove(path)
    return statuses


def _read(path: Path) -> Any:
    """On a full disk the file is rewritten in place, so a reader can catch it half changed."""
    for _ in range(_READ_ATTEMPTS):
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(path.read_bytes())
    raise SetupError(f"Cannot read the status of a running gateway in {path}. Check the disk, and try again.")


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".lock").unlink(missing_ok=True)
