"""Sending the journal's lines on to a SIEM. The journal is the queue, so a slow receiver costs no memory."""

import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import msgspec

from gateway.audit.files import UNREADABLE, whole_lines
from gateway.audit.shelf import LocalShelf
from gateway.audit.worker import Turn, Worker
from gateway.store.state import StateDirectory, replace_file

# Takes whole lines, and raises OSError unless they were delivered.
Sink = Callable[[bytes], None]

_PAUSE_SECONDS = 0.5
_RETRY_SECONDS = 5
_LAST_WORDS_SECONDS = 3


class Forwarder(Worker):
    """Every process's records, each at least once. One gateway forwards at a time, from where the last left off."""

    def __init__(self, state: StateDirectory, target: str) -> None:
        super().__init__(f"audit to {target}", self._run)
        self._state = state
        self._shelf = LocalShelf(state)
        self._target = target
        self._send = _sink(target)
        self._path = _positions_file(state, target)
        self._unreadable: set[str] = set()
        if not self._path.exists():
            # Turning it on does not send the past.
            self._store(self._sizes())
        self._thread.start()

    def close(self) -> None:
        """What a stuck receiver has not taken by now is sent at the next start."""
        self._stopping.set()
        self._thread.join(_LAST_WORDS_SECONDS)

    def _run(self) -> None:
        turn = Turn(lambda: self._state.folder("forwarded") / f"{self._target}.lock")
        job, is_last = f"forward audit records to {self._target}", False
        while not is_last:
            is_last = self._stopping.wait(_RETRY_SECONDS if job in self._failures else _PAUSE_SECONDS)
            with self._attempting(job):
                if turn.take():
                    self._send_new()
        turn.release()

    def _send_new(self) -> None:
        sizes, stored = self._sizes(), _positions(self._state, self._target)
        sent = {name: position for name, position in stored.items() if name in sizes}
        for name in self._unreadable - sizes.keys():
            self._forget_failure(name)
        for name, size in sizes.items():
            if size > sent.setdefault(name, 0):
                for lines in self._unsent(name, sent[name]):
                    self._send(lines)
                    self._progressed()
                    sent[name] += len(lines)
                    self._store(sent)
                    if sent[name] >= size:
                        self._forget_failure(name)
                        break

    def _unsent(self, name: str, position: int) -> Iterator[bytes]:
        """A damaged file must not hold up those after it."""
        try:
            with self._shelf.open(name) as file:
                yield from whole_lines(file, position)
        except UNREADABLE as error:
            self._unreadable.add(name)
            self._failed(self._job_for(name), OSError(f"it cannot be read: {error}"))

    def _forget_failure(self, name: str) -> None:
        self._unreadable.discard(name)
        self._failures.pop(self._job_for(name), None)

    def _job_for(self, name: str) -> str:
        return f"forward {name} to {self._target}"

    def _sizes(self) -> dict[str, int]:
        return {name: size or 0 for name, size in self._shelf.sizes().items()}

    def _store(self, sent: dict[str, int]) -> None:
        replace_file(self._path, msgspec.json.encode(sent), durable=False)


def is_forwarded(state: StateDirectory, target: str, name: str) -> bool:
    """Whether every record of this file has been sent."""
    with LocalShelf(state).open(name) as file:
        return not any(whole_lines(file, _positions(state, target).get(name, 0)))


def _positions(state: StateDirectory, target: str) -> dict[str, int]:
    """If the positions are lost, repeating records is better than skipping them."""
    try:
        return msgspec.json.decode(_positions_file(state, target).read_bytes(), type=dict[str, int])
    except (FileNotFoundError, msgspec.DecodeError):
        return {}


def _positions_file(state: StateDirectory, target: str) -> Path:
    return state.folder("forwarded") / f"{target}.json"


def _sink(target: str) -> Sink:
    if target == "stdout":
        return _to_stdout
    from gateway.audit.otlp import OtlpLogs

    return OtlpLogs().send


def _to_stdout(lines: bytes) -> None:
    # Not through sys.stdout, whose lock a blocked write would still hold when the process exits.
    while lines:
        lines = lines[os.write(sys.stdout.fileno(), lines) :]
