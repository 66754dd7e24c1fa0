"""Carrying the notes of lost state across a restart. A cluster has its leases for that."""

import asyncio
import itertools
import logging
from contextlib import suppress
from typing import Literal

import msgspec
from filelock import FileLock, Timeout

from gateway.store.state import StateDirectory, replace_file
from gateway.upstreams.lost_state import LostState, Writer

log = logging.getLogger(__name__)


class _Stored(msgspec.Struct):
    """Callers and servers, with the cause for those whose state is already gone."""

    format: Literal[1]
    at_stake: list[tuple[str, str]]
    untold: list[tuple[str, str, str]]


class LostStateFile:
    """One gateway's file. Each takes the first that no running gateway has locked, and so its predecessor's."""

    def __init__(self, state: StateDirectory, lost_state: LostState) -> None:
        self._lost_state = lost_state
        self._saving: asyncio.Handle | None = None
        self._saved = b""
        for number in itertools.count(1):
            self._path = state.folder("writers") / f"{number}.json"
            self._lock = FileLock(self._path.with_suffix(".lock"), blocking=False)
            with suppress(Timeout):
                self._lock.acquire()
                break
        self._restore()
        self._save()

    def save_soon(self) -> None:
        if self._saving is None and self._lock.is_locked:
            self._saving = asyncio.get_running_loop().call_soon(self._save)

    def close(self) -> None:
        self._save()
        self._lock.release()

    def _restore(self) -> None:
        try:
            stored = msgspec.json.decode(self._path.read_bytes(), type=_Stored)
        except FileNotFoundError:
            return
        except (OSError, ValueError) as error:
            log.warning("Cannot read %s (%s), so callers are not told what the restart lost", self._path, error)
            return
        self._lost_state.untold |= {Writer(caller, server): cause for caller, server, cause in stored.untold}
        for caller, server in stored.at_stake:
            self._lost_state.lost(Writer(caller, server), "the gateway restarted")

    def _save(self) -> None:
        if self._saving:
            self._saving.cancel()
        self._saving = None
        at_stake = sorted({(writer.caller, writer.server) for writer in self._lost_state.at_stake()})
        untold = [(writer.caller, writer.server, cause) for writer, cause in self._lost_state.untold.items()]
        if (content := msgspec.json.encode(_Stored(1, at_stake, untold))) != self._saved:
            # A full disk is reported by the journal, which then lets no write through.
            with suppress(OSError):
                replace_file(self._path, content, durable=False)
                self._saved = content
