"""Which gateway processes are running on a state directory, and what each last said of itself."""

import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from gateway.store.state import StateDirectory, replace_file

_SILENT_SECONDS = 10


class Presence:
    """A status file, and a lock that the operating system releases however the process ends."""

    def __init__(self, state: StateDirectory) -> None:
        self._path = state.folder("run") / f"{secrets.token_hex(6)}.json"
        self._lock = FileLock(self._path.with_suffix(".lock"))
        self._lock.acquire()
        self._published = b""

    def publish(self, status: dict[str, Any]) -> None:
        content = msgspec.json.encode(status)
        if content != self._published:
            # A full disk is reported by the journal; the status catches up when there is room.
            with suppress(OSError):
                replace_file(self._path, content, durable=False)
                self._published = content

    def close(self) -> None:
        self._lock.release()
        _remove(self._path)


def running(state: StateDirectory) -> list[dict[str, Any]]:
    """In a cluster, its replicas."""
    if state.cluster:
        from gateway.store import replicas, shared
        from gateway.store.postgres import Postgres

        listed = Postgres(state, shared.SCHEMA).read(replicas.statuses)
        return [status for status in listed if status["silence"] < _SILENT_SECONDS]
    statuses = []
    for path in sorted((state.root / "run").glob("*.json")):
        try:
            with FileLock(path.with_suffix(".lock"), blocking=False):
                pass
        except Timeout:
            with suppress(FileNotFoundError):
                statuses.append(msgspec.json.decode(path.read_bytes()))
        else:
            _remove(path)
    return statuses


def _remove(path: Path) -> None:
    path.unlink(missing_ok=True)
    path.with_suffix(".lock").unlink(missing_ok=True)
