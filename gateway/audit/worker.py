"""What the threads that follow the journal share: surviving any failure, and taking turns between processes."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from gateway.background import STUCK_SECONDS
from gateway.config.problems import SetupError

log = logging.getLogger(__name__)


class Worker:
    """A thread whose jobs are tried again after any exception. A job's failure stands until that job succeeds."""

    def __init__(self, name: str, run: Callable[[], None]) -> None:
        self._failures: dict[str, str] = {}
        # The job that is under way, and when it last got anywhere.
        self._job: str | None = None
        self._progressed_at = 0.0
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=run, name=name, daemon=True)

    @property
    def failure(self) -> str | None:
        """What it cannot do now, and why."""
        failures, job = self._failures.copy(), self._job
        if job and time.monotonic() - self._progressed_at > STUCK_SECONDS:
            failures[job] = f"it has been stuck for over {STUCK_SECONDS} s"
        return "; ".join(f"cannot {job}: {cause}" for job, cause in failures.items()) or None

    @property
    def is_working(self) -> bool:
        return self.failure is None

    @contextmanager
    def _attempting(self, job: str) -> Iterator[None]:
        self._progressed()
        outer, self._job = self._job, job
        try:
            yield
        except Exception as error:
            self._failed(job, error)
        else:
            self._failures.pop(job, None)
        finally:
            self._job = outer

    def _progressed(self) -> None:
        """A long job calls this at each step, so that it is not taken to be stuck."""
        self._progressed_at = time.monotonic()

    def _failed(self, job: str, error: Exception) -> None:
        if job not in self._failures:
            is_expected = isinstance(error, SetupError | OSError | EOFError)
            log.error("Cannot %s, and will try again; calls go on. %s", job, error, exc_info=not is_expected)
        self._failures[job] = str(error) or type(error).__name__


class Turn:
    """A lock file that one process at a time holds. `path` gives its place, and makes its folder."""

    def __init__(self, path: Callable[[], Path]) -> None:
        self._path = path
        self._held: tuple[FileLock, os.stat_result] | None = None

    def take(self) -> bool:
        """Whether this process has the turn. If the file was deleted, another may have taken it."""
        path = self._path()
        with suppress(FileNotFoundError):
            if self._held and os.path.samestat(self._held[1], path.stat()):
                return True
        self.release()
        try:
            (lock := FileLock(path, blocking=False)).acquire()
        except Timeout:
            return False
        self._held = lock, path.stat()
        return True

    def release(self) -> None:
        if self._held:
            self._held[0].release()
            self._held = None
