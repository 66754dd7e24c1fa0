"""Sending the journal's lines on to a SIEM. The journal is the queue, so a slow receiver costs no memory."""

import logging
import os
import sys
import threading
from collections.abc import Callable, Iterator

import msgspec
from filelock import FileLock, Timeout

from gateway.audit.files import UNREADABLE, whole_lines
from gateway.audit.shelf import LocalShelf
from gateway.store.state import StateDirectory, replace_file

log = logging.getLogger(__name__)

# Takes whole lines, and raises OSError unless they were delivered.
Sink = Callable[[bytes], None]

_PAUSE_SECONDS = 0.5
_RETRY_SECONDS = 5
_LAST_WORDS_SECONDS = 3


class Forwarder:
    """Every process's records, each at least once. One gateway forwards at a time, from where the last left off."""

    def __init__(self, state: StateDirectory, target: str) -> None:
        self._shelf = LocalShelf(state)
        self._target = target
        self._send = _sink(target)
        self._path = state.folder("forwarded") / f"{target}.json"
        self._is_failing = False
        self._damaged: set[str] = set()
        self._stopping = threading.Event()
        if not self._path.exists():
            # Turning it on does not send the past.
            self._store(self._sizes())
        self._thread = threading.Thread(target=self._run, name=f"audit to {target}", daemon=True)
        self._thread.start()

    @property
    def is_working(self) -> bool:
        return not self._is_failing and not self._damaged

    def close(self) -> None:
        """What a stuck receiver has not taken by now is sent at the next start."""
        self._stopping.set()
        self._thread.join(_LAST_WORDS_SECONDS)

    def _run(self) -> None:
        turn = FileLock(self._path.with_suffix(".lock"), blocking=False)
        is_last = False
        while not is_last:
            is_last = self._stopping.wait(_RETRY_SECONDS if self._is_failing else _PAUSE_SECONDS)
            try:
                if turn.is_locked or turn.acquire():
                    self._send_new()
                self._is_failing = False
            except Timeout:
                continue
            except UNREADABLE as error:
                if not self._is_failing:
                    log.error("Cannot forward audit records to %s (%s); they wait in the journal", self._target, error)
                self._is_failing = True
        turn.release()

    def _send_new(self) -> None:
        sizes, stored = self._sizes(), self._load()
        sent = {name: position for name, position in stored.items() if name in sizes}
        for name, size in sizes.items():
            if size > sent.setdefault(name, 0):
                for lines in self._unsent(name, sent[name]):
                    self._send(lines)
                    sent[name] += len(lines)
                    self._store(sent)
                    if sent[name] >= size:
                        break

    def _unsent(self, name: str, position: int) -> Iterator[bytes]:
        """A damaged file must not hold up those after it."""
        try:
            with self._shelf.open(name) as file:
                yield from whole_lines(file, position)
        except UNREADABLE as error:
            if name not in self._damaged:
                log.error("Cannot read %s, so its records are not forwarded to %s: %s", name, self._target, error)
            self._damaged.add(name)

    def _sizes(self) -> dict[str, int]:
        return {name: size or 0 for name, size in self._shelf.sizes().items()}

    def _load(self) -> dict[str, int]:
        """If the positions are lost, repeating records is better than skipping them."""
        try:
            return msgspec.json.decode(self._path.read_bytes(), type=dict[str, int])
        except (FileNotFoundError, msgspec.DecodeError):
            return {}

    def _store(self, sent: dict[str, int]) -> None:
        replace_file(self._path, msgspec.json.encode(sent), durable=False)


def _sink(target: str) -> Sink:
    if target == "stdout":
        return _to_stdout
    from gateway.audit.otlp import OtlpLogs

    return OtlpLogs().send


def _to_stdout(lines: bytes) -> None:
    # Not through sys.stdout, whose lock a blocked write would still hold when the process exits.
    while lines:
        lines = lines[os.write(sys.stdout.fileno(), lines) :]
