"""Writing one process's hash chain. A record reaches the operating system before its method returns."""

import asyncio
import errno
import logging
import os
import secrets
import sys
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import Any

from gateway import __version__
from gateway.audit.chain import FIRST_PREVIOUS, FORMAT, AuditKey, Head, file_name
from gateway.audit.damage import DAMAGED, DamageAlarm, open_for_appending, put_back
from gateway.audit.reserve import Reserve, abandoned_reserves, remove_reserve
from gateway.audit.unrecorded import GAP, Unrecorded, summary_in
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
    """Refuses calls while it cannot be written, and after its files or the keys were tampered with."""

    def __init__(self, state: StateDirectory, key: AuditKey, file_size: int) -> None:
        self.key = key
        self.chain = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(4)}"
        # Why no call may run now, if so.
        self.failure: str | None = None
        # Set while nothing can be written. While only the alarm is raised, refusals and events are still recorded.
        self._outage: Unrecorded | None = None
        self._alarm = DamageAlarm(state)
        self._state = state
        self._file_size = file_size
        self._seq = 0
        self._previous = FIRST_PREVIOUS
        self._part = 0
        self._size = 0
        self._second = 0
        self._template = b""
        self._head = Head(0, FIRST_PREVIOUS.decode())
        self._head_path = state.root / "heads" / f"{self.chain}.json"
        # Outcomes that could not be written. Bounded by the calls that were in flight, as new ones are refused.
        self._owed: deque[bytes] = deque()
        self._sync_waiters: list[asyncio.Future[None]] = []
        self._syncing = False
        # One thread, so that a file is closed only after its syncs.
        self._disk = ThreadPoolExecutor(1, "journal")
        self._file: FileIO
        self._path: Path
        try:
            self._root_mode = state.folder().stat().st_mode
            abandoned = dict(abandoned_reserves(state))
            self._reserve = Reserve(state, self.chain)
            self._reserve.promise(0)
            self._store_head(self._head)
            self._open_part()
            for path, note in abandoned.items():
                if summary := summary_in(note, key):
                    self._append(GAP, fields(summary))
                remove_reserve(path)
            self._look_for_damage()
        except OSError as error:
            if not self._part:
                with suppress(OSError):
                    self._head_path.unlink()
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
        if self._outage is None:
            try:
                if self._size >= self._file_size:
                    self._next_part()
                return self._append(kind, record)
            except (OSError, SetupError) as error:
                self._failed(error)
        assert self._outage
        self._outage.add(kind, record)
        raise JournalUnavailable(self.failure)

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
        """Run about once a second: looks for damage, syncs, moves the head up, and recovers from a failure."""
        try:
            self._look_for_damage()
            self._reserve.keep_in_place()
            self._write_owed()
            if self._outage or self._head.seq != self._seq:
                head = Head(self._seq, self._previous.decode())
                await self.sync()
                # Storing the new head would hide that the old one went during the sync.
                self._mend_head()
                await asyncio.get_running_loop().run_in_executor(self._disk, self._store_head, head)
            if self._outage:
                self._recover(self._outage)
        except (OSError, SetupError) as error:
            self._failed(error)
        except JournalUnavailable:
            pass
        self._note_outage()

    def close(self) -> None:
        # A head may still be on its way to the disk.
        self._disk.submit(int).result()
        try:
            self._reserve.give_up(sys.maxsize)
            self._look_for_damage()
            self._write_owed()
            if self._outage:
                self._end_outage(GAP, self._outage)
            self._append(b"close", b'"reason":"stop"')
            _sync_file(self._file.fileno())
            self._store_head(Head(self._seq, self._previous.decode()))
        except (OSError, SetupError) as error:
            self._failed(error)
        self._note_outage()
        self._disk.shutdown()
        self._reserve.close(keep_note=self._outage is not None)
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
        self._switch_to(open_for_appending(path))
        self._path = path
        self._part += 1
        self._size = 0
        opening = {"chain": self.chain, "part": self._part, "previous": self._previous.decode()}
        self._append(b"open", fields({**opening, "key_id": self.key.id, "wicket": __version__}))

    def _next_part(self) -> None:
        self._mend_file()
        self._append(b"close", b'"reason":"rotation"')
        self._open_part()

    def _switch_to(self, file: FileIO) -> None:
        if self._part:
            self._disk.submit(_sync_and_close, self._file)
        self._file = file

    def _store_head(self, head: Head) -> None:
        self._state.folder("heads")
        replace_file(self._head_path, head.to_line(self.chain, self.key))
        self._head = head

    def _look_for_damage(self) -> None:
        """Puts back what this process still has, and records it."""
        self._mend_file()
        self._mend_head()
        for path, what in self._state.mend_keys():
            self._damaged(path, what)
        while self._alarm.unrecorded:
            name, cause = self._alarm.unrecorded[0]
            self._append(DAMAGED, fields({"name": name, "cause": cause}))
            self._alarm.unrecorded.popleft()
        if self._alarm.lower_if_acknowledged():
            self._update_failure()
            self.event("damage_acknowledged", cause="`wicket recover` was run")
            log.warning("`wicket recover` was run, so the damage to the state directory no longer stops calls")

    def _mend_file(self) -> bool:
        """True if it was not as this process left it."""
        own, named = os.fstat(self._file.fileno()), self._path.stat() if self._path.exists() else None
        is_displaced = named is None or not os.path.samestat(own, named)
        if is_displaced:
            self._damaged(self._path, f"was {'replaced' if named else 'deleted'}, and is put back from the open file")
            self._switch_to(put_back(self._state, self._file, self._path))
        if is_resized := own.st_size != self._size:
            what = "was cut short, so records are lost" if own.st_size < self._size else "was written to by another"
            self._damaged(self._path, what)
            self._open_part()
        return is_displaced or is_resized

    def _mend_head(self) -> None:
        found = self._head_path.read_bytes() if self._head_path.exists() else None
        if found != self._head.to_line(self.chain, self.key):
            self._damaged(self._head_path, f"was {'deleted' if found is None else 'replaced'}, and is written again")
            self._store_head(self._head)

    def _damaged(self, path: Path, what: str) -> None:
        self._alarm.sound(path, what)
        self._update_failure()
        self._state.keep_private(self._root_mode)

    def _start_sync(self) -> None:
        waiters, self._sync_waiters = self._sync_waiters, []
        # A call that changes something must not run on the strength of a record in a file that has no name.
        refusal = None
        try:
            if self._mend_file():
                refusal = JournalUnavailable(self.failure)
        except (OSError, SetupError) as error:
            refusal = self._failed(error)

        def finished(syncing: "asyncio.Future[None]") -> None:
            error = syncing.exception()
            for waiter in waiters:
                if waiter.done():
                    continue
                if error:
                    waiter.set_exception(self._failed(error))
                elif refusal:
                    waiter.set_exception(JournalUnavailable(*refusal.args))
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

    def _recover(self, outage: Unrecorded) -> None:
        """A record can still fit in the last block of a full disk, so writing one proves nothing by itself."""
        self._write_owed()
        self._reserve.require_room()
        self._end_outage(b"journal_recovered", outage)
        log.warning("The audit journal can be written again")

    def _end_outage(self, kind: bytes, outage: Unrecorded) -> None:
        self._append(kind, fields(outage.summary()))
        self._outage = None
        self._update_failure()
        self._reserve.leave_note(b"\n")

    def _note_outage(self) -> None:
        if self._outage:
            self._reserve.leave_note(self._outage.to_note(self.chain, self.key, len(self._owed)))

    def _failed(self, error: BaseException) -> JournalUnavailable:
        if self._outage is None:
            self._outage = Unrecorded(cause := getattr(error, "strerror", None) or str(error))
            self._update_failure()
            log.error("Cannot write the audit journal (%s); calls are refused until it can be written", cause)
        return JournalUnavailable(self.failure)

    def _update_failure(self) -> None:
        causes = (self._outage.cause if self._outage else None, self._alarm.failure)
        self.failure = "; ".join(filter(None, causes)) or None


def _template_for(second: int) -> bytes:
    """A line that still lacks its number, microseconds, type and fields."""
    moment = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))
    return f'{{"v":{FORMAT},"seq":%d,"time":"{moment}.%06dZ","type":"%b",%b'.encode()


def _sync_and_close(file: FileIO) -> None:
    with file:
        _sync_file(file.fileno())
