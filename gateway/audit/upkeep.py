"""Indexing in the background of a gateway, and compressing and expiring the journal's old files."""

import asyncio
import logging
import time
from collections.abc import Generator

from gateway.audit.ageing import compress_old, expire_old
from gateway.audit.indexer import Indexer
from gateway.audit.journal import Journal
from gateway.audit.worker import Turn, Worker
from gateway.config.schema import Audit
from gateway.store.index import open_index
from gateway.store.state import StateDirectory

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 1
_AGEING_EVERY_SECONDS = 60
_COMPRESSING_SECONDS = 0.2
# What is left unindexed is taken up at the next start.
_STOPPING_SECONDS = 5


class Upkeep(Worker):
    """Of several gateways on one state directory, one does this at a time, and another takes over when it ends."""

    def __init__(self, state: StateDirectory, settings: Audit, journal: Journal) -> None:
        super().__init__("audit upkeep", self._run)
        self._state = state
        self._settings = settings
        self._journal = journal
        self._loop = asyncio.get_running_loop()
        self._index = open_index(state)
        self._indexer = Indexer(self._index, state)
        self._compressing: Generator[None, None, None] | None = None
        self._next_compression = self._next_expiry = 0.0
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join(_STOPPING_SECONDS)
        self._index.close()

    def _run(self) -> None:
        turn = _turn(self._state)
        while not self._stopping.is_set():
            with self._attempting("keep up the audit journal"):
                if turn.take():
                    self._take_turn()
                else:
                    self._failures.clear()
            self._stopping.wait(_PAUSE_SECONDS)
        if self._compressing:
            self._compressing.close()
        turn.release()

    def _take_turn(self) -> None:
        with self._attempting("index the audit journal"):
            self._follow()
        # A file must not be removed while it is being compressed.
        if time.monotonic() >= self._next_expiry and not self._compressing:
            with self._attempting("expire the audit journal"):
                self._expire()
        if self._compressing or time.monotonic() >= self._next_compression:
            with self._attempting("compress the audit journal"):
                self._compress()

    def _follow(self) -> None:
        for file in self._indexer.pending():
            while not self._stopping.is_set() and self._indexer.advance(*file):
                self._progressed()

    def _compress(self) -> None:
        """A little at a time. After a failure it waits the whole interval, as its copy may be what fills the disk."""
        work = self._compressing or compress_old(self._index, self._state, self._settings.compress_after)
        self._compressing, self._next_compression = None, time.monotonic() + _AGEING_EVERY_SECONDS
        deadline = time.monotonic() + _COMPRESSING_SECONDS
        for _ in work:
            if time.monotonic() > deadline:
                self._compressing = work
                return

    def _expire(self) -> None:
        if retention := self._settings.retention:
            for event, name in expire_old(self._index, self._state, self._journal.key, retention):
                self._loop.call_soon_threadsafe(self._record_expiry, event, name)
                self._progressed()
                if self._stopping.is_set():
                    break
        self._next_expiry = time.monotonic() + _AGEING_EVERY_SECONDS

    def _record_expiry(self, event: str, name: str) -> None:
        if event == "journal_missing":
            log.error("%s had been deleted before it was due to expire", name)
        self._journal.event(event, name=name)


def is_kept_up(state: StateDirectory) -> bool:
    """Whether a running gateway is indexing."""
    turn = _turn(state)
    try:
        return not turn.take()
    finally:
        turn.release()


def _turn(state: StateDirectory) -> Turn:
    return Turn(lambda: state.folder() / "index.upkeep")
