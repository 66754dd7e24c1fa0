"""Indexing in the background of a gateway, and compressing and expiring the journal's old files."""

import asyncio
import logging
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from filelock import FileLock, Timeout

from gateway.audit.ageing import compress_old, expire_old
from gateway.audit.indexer import Indexer
from gateway.audit.journal import Journal
from gateway.config.problems import SetupError
from gateway.config.schema import Audit
from gateway.store.index import open_index
from gateway.store.state import StateDirectory

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1
_AGEING_EVERY_SECONDS = 60
_COMPRESSING_SECONDS = 0.2
# What is left unindexed is taken up at the next start.
_STOPPING_SECONDS = 5


class Upkeep:
    """Of several gateways on one state directory, one does this at a time, and another takes over when it ends."""

    def __init__(self, state: StateDirectory, settings: Audit, journal: Journal) -> None:
        self._state = state
        self._settings = settings
        self._journal = journal
        self._loop = asyncio.get_running_loop()
        self._index = open_index(state)
        self._indexer = Indexer(self._index, state)
        self._compressing = compress_old(self._index, state, None)
        self._next_ageing = 0.0
        self._failures: dict[str, str] = {}
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="audit upkeep", daemon=True)
        self._thread.start()

    @property
    def is_working(self) -> bool:
        return not self._failures

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(_STOPPING_SECONDS)
        self._index.close()

    def _run(self) -> None:
        turn = _turn(self._state)
        while not self._stopping.is_set():
            with suppress(Timeout, OSError):
                if turn.is_locked or turn.acquire():
                    self._attempt("index the audit journal", self._follow)
                    self._attempt("compress or expire the audit journal", self._age)
            self._stopping.wait(_PAUSE_SECONDS)
        self._compressing.close()
        turn.release()

    def _follow(self) -> None:
        for file in self._indexer.pending():
            while not self._stopping.is_set() and self._indexer.advance(*file):
                pass

    def _age(self) -> None:
        deadline = time.monotonic() + _COMPRESSING_SECONDS
        for _ in self._compressing:
            if time.monotonic() > deadline:
                return
        if time.monotonic() < self._next_ageing or self._stopping.is_set():
            return
        self._next_ageing = time.monotonic() + _AGEING_EVERY_SECONDS
        self._compressing = compress_old(self._index, self._state, self._settings.compress_after)
        if retention := self._settings.retention:
            for event, name in expire_old(self._index, self._state, self._journal.key, retention):
                self._loop.call_soon_threadsafe(self._record_expiry, event, name)
                if self._stopping.is_set():
                    break

    def _record_expiry(self, event: str, name: str) -> None:
        if event == "journal_missing":
            log.error("%s had been deleted before it was due to expire", name)
        self._journal.event(event, name=name)

    def _attempt(self, what: str, work: Callable[[], None]) -> None:
        try:
            work()
            self._failures.pop(what, None)
        except Exception as error:
            if self._failures.get(what) != str(error):
                is_expected = isinstance(error, SetupError | OSError)
                log.error("Cannot %s, and will try again; calls go on. %s", what, error, exc_info=not is_expected)
            self._failures[what] = str(error)


def is_kept_up(state: StateDirectory) -> bool:
    """Whether a running gateway is indexing."""
    try:
        with _turn(state):
            return False
    except Timeout:
        return True


def _turn(state: StateDirectory) -> FileLock:
    return FileLock(state.folder() / "index.upkeep", blocking=False)
