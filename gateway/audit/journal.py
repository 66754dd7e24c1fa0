"""Writing one process's hash chain. A record reaches the operating system before its method returns."""

import asyncio
import errno
import logging
import os
import secrets
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import FileIO
from typing import Any

from gateway import __version__
from gateway.audit.chain import FIRST_PREVIOUS, FORMAT, AuditKey, Head, file_name
from gateway.audit.reserve import Reserve
from gateway.config.problems import SetupError
from gateway.protocol.rawjson import encode
from gateway.sanitising.masking import mask_record
from gateway.store.state import StateDirectory, replace_file

log = logging.getLogger(__name__)

# An outcome repeats its intent and adds less than this.
_OUTCOME_EXTRA = 1024
# File systems hand out space in blocks.
_BLOCK_SLACK = 8192
_sync_file = getattr(os, "fdatasync", os.fsync)


class JournalUnavailable(Exception):
    pass


def fields(record: dict[str, Any]) -> bytes:
    """A record's fields, encoded once for every line that repeats them."""
    return encode(record)[1:-1]


class Journal:
    def __init__(self, state: StateDirectory, key: AuditKey, file_size: int) -> None:
        self.key = key
        self.chain = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(4)}"
        # Why nothing can be recorded now, if so.
        self.failure: str | None = None
        self._state = state
        self._file_size = file_size
        self._seq = 0
        self._previous = FIRST_PREVIOUS
        self._part = 0
        self._size = 0
        self._second = 0
        self._template = b""
        self._head_seq = 0
        # Outcomes that could not be written. Bounded by the calls that were in flight, as new ones are refused.
        self._owed: deque[bytes] = deque()
        self._sync_waiters: list[asyncio.Future[None]] = []
        self._syncing = False
        # One thread, so that a file is closed only after its syncs.
        self._disk = ThreadPoolExecutor(1, "journal")
        self._file: FileIO
        try:
            self._store_head(Head(0, FIRST_PREVIOUS.decode()))
            self._reserve = Reserve(state.folder("run"), self.chain)
            self._reserve.promise(0)
            self._open_part()
        except OSError as error:
            raise SetupError(
                f"Cannot write the audit journal in {state.root}: {error.strerror}. Free space, or set `state_dir`."
            ) from None

    def intent(self, record: bytes) -> None:
        """Records that a call is about to run, and holds back room for its outcome."""
        if self.failure:
            raise JournalUnavailable(self.failure)
        try:
            self._reserve.promise(len(record) + _OUTCOME_EXTRA)
        except OSError as error:
            raise self._failed(error) from None
        try:
            self.record(b"intent", record)
        except JournalUnavailable:
            self._reserve.redeem(len(record) + _OUTCOME_EXTRA)
            raise

    def outcome(self, record: bytes, intent: bytes) -> None:
        """Records how a call ended, in the room held back by its intent."""
        self._reserve.redeem(len(intent) + _OUTCOME_EXTRA)
        while True:
            try:
                return self._append(b"outcome", record)
            except OSError as error:
                unavailable = self._failed(error)
                full = error.errno in (errno.ENOSPC, errno.EDQUOT)
                if not (full and self._reserve.give_up(len(record) + _BLOCK_SLACK)):
                    self._owed.append(record)
                    raise unavailable from None

    def record(self, kind: bytes, record: bytes) -> None:
        if self.failure:
            raise JournalUnavailable(self.failure)
        try:
            if self._size >= self._file_size:
                self._next_part()
            self._append(kind, record)
        except OSError as error:
            raise self._failed(error) from None

    def event(self, kind: str, /, **details: Any) -> None:
        """Records something that happened whether or not it can be recorded."""
        with suppress(JournalUnavailable):
            self.record(kind.encode(), fields(mask_record(details)))

    def sync(self) -> "asyncio.Future[None]":
        """Done once everything written so far is on disk. Concurrent callers share one sync."""
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._sync_waiters.append(waiter)
        if not self._syncing:
            self._syncing = True
            loop.call_soon(self._start_sync)
        return waiter

    async def maintain(self) -> None:
        """Run about once a second: recovers from a failure, syncs, and moves the head up."""
        try:
            if os.fstat(self._file.fileno()).st_nlink == 0:
                log.error("The open audit journal file was deleted; starting another")
                self._next_part()
            if self.failure:
                self._recover()
            if self._head_seq != self._seq:
                head = Head(self._seq, self._previous.decode())
                await self.sync()
                await asyncio.get_running_loop().run_in_executor(self._disk, self._store_head, head)
        except (OSError, SetupError) as error:
            self._failed(error)
        except JournalUnavailable:
            pass

    def close(self) -> None:
        self._disk.shutdown()
        self._reserve.close()
        try:
            self._write_owed()
            self._append(b"close", b'"reason":"stop"')
            _sync_file(self._file.fileno())
            self._store_head(Head(self._seq, self._previous.decode()))
        except (OSError, SetupError) as error:
            self._failed(error)
        self._file.close()

    def _append(self, kind: bytes, record: bytes) -> None:
        second, nanos = divmod(time.time_ns(), 1_000_000_000)
        if second != self._second:
            self._second, self._template = second, _template_for(second)
        line, mac = self.key.seal(self._previous, self._template % (self._seq + 1, nanos // 1000, kind, record))
        try:
            written = self._file.write(line)
            while written < len(line):
                written += self._file.write(line[written:])
        except OSError:
            self._file.truncate(self._size)
            raise
        self._seq += 1
        self._size += written
        self._previous = mac

    def _open_part(self) -> None:
        path = self._state.folder("audit") / file_name(self.chain, self._part + 1)
        self._file = FileIO(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600))
        self._part += 1
        self._size = 0
        opening = {"chain": self.chain, "part": self._part, "previous": self._previous.decode()}
        self._append(b"open", fields({**opening, "key_id": self.key.id, "wicket": __version__}))

    def _next_part(self) -> None:
        finished = self._file
        self._append(b"close", b'"reason":"rotation"')
        try:
            self._open_part()
        finally:
            if self._file is not finished:
                self._disk.submit(_sync_and_close, finished)

    def _store_head(self, head: Head) -> None:
        replace_file(self._state.folder("heads") / f"{self.chain}.json", head.to_line(self.chain, self.key))
        self._head_seq = head.seq

    def _start_sync(self) -> None:
        waiters, self._sync_waiters = self._sync_waiters, []

        def finished(syncing: "asyncio.Future[None]") -> None:
            error = syncing.exception()
            for waiter in waiters:
                if waiter.done():
                    continue
                if error:
                    waiter.set_exception(self._failed(error))
                else:
                    waiter.set_result(None)
            self._syncing = bool(self._sync_waiters)
            if self._syncing:
                self._start_sync()

        syncing = asyncio.get_running_loop().run_in_executor(self._disk, _sync_file, self._file.fileno())
        syncing.add_done_callback(finished)

    def _write_owed(self) -> None:
        while self._owed:
            self._append(b"outcome", self._owed[0])
            self._owed.popleft()

    def _recover(self) -> None:
        self._write_owed()
        self._reserve.promise(0)
        self._append(b"journal_recovered", fields({"cause": self.failure}))
        self.failure = None
        log.warning("The audit journal can be written again; calls are accepted")

    def _failed(self, error: BaseException) -> JournalUnavailable:
        if not self.failure:
            self.failure = getattr(error, "strerror", None) or str(error)
            log.error("Cannot write the audit journal (%s); calls are refused until it can be written", self.failure)
        return JournalUnavailable(self.failure)


def _template_for(second: int) -> bytes:
    """A line that still lacks its number, microseconds, type and fields."""
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
    return f'{{"v":{FORMAT},"seq":%d,"time":"{moment}.%06dZ","type":"%b",%b'.encode()


def _sync_and_close(file: FileIO) -> None:
    with file:
        _sync_file(file.fileno())
