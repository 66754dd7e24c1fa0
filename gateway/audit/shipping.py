"""Copying a replica's journal to the cluster's database. The journal is the queue, so an outage costs no memory."""

import logging
import os
import sys
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import islice

from gateway.audit.files import UNREADABLE, whole_lines
from gateway.audit.forwarding import is_forwarded
from gateway.audit.shared_shelf import Receipt, SharedShelf
from gateway.audit.shelf import LocalShelf
from gateway.audit.worker import Worker
from gateway.config.problems import SetupError
from gateway.store.state import StateDirectory

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.5
_LAST_SHIPMENT_SECONDS = 10
_PIECES_AT_ONCE = 32
_JOB = "ship the audit journal"


class Shipper(Worker):
    """Ships every chain in the state directory, and leaves a receipt that says how far each is complete."""

    def __init__(self, state: StateDirectory, forward: Collection[str] = ()) -> None:
        """A local file is kept until it has been sent to each target in `forward`."""
        assert state.cluster
        super().__init__("audit shipping", self._run)
        # Whether anything else still has to read the local files.
        self.may_remove: Callable[[], bool] = lambda: False
        self._state, self._forward = state, forward
        self._keep_for = state.cluster.keep_shipped
        self._heads = state.root / "heads"
        self._local, self._shared = LocalShelf(state), SharedShelf(state)

    def start(self, chain: str) -> None:
        """The database hears of `chain` first, so that it is missed even if this process is killed at once."""
        with self._attempting(_JOB):
            head = self._heads / f"{chain}.json"
            self._shared.put_heads({head.name: head.read_bytes(), **Receipt(self._shared.now()).as_head(chain)})
        self._thread.start()

    def close(self) -> None:
        """To be called once the journal is closed."""
        self._stopping.set()
        if self._thread.is_alive():
            self._thread.join(_LAST_SHIPMENT_SECONDS)
        if self.failure or self._thread.is_alive():
            log.error("Part of the journal is not shipped. Keep the state directory: the next start on it does that")

    def ship(self) -> None:
        """Everything in the state directory, whichever process wrote it."""
        # A chain has a head before it has a file, and no head is ahead of the records that are measured after it.
        files = self._local.files()
        # Taken before the files are measured, so a receipt never claims a record that was written later.
        now = self._shared.now()
        receipts = {chain: Receipt(now if self._local.is_running(chain) else None) for chain in set(files.values())}
        heads = {path.name: path.read_bytes() for path in self._heads.glob("[!.]*")}
        sizes = self._local.sizes()
        if sizes.keys() != files.keys():
            return self.ship()
        received, damage = self._shared.received(files), None
        last_of = {chain: name for name, chain in files.items()}
        for name, chain in files.items():
            head = {key: heads[key] for key in [f"{chain}.json"] if key in heads and name == last_of[chain]}
            try:
                if sizes.get(name) != received.get(name, 0):
                    self._ship_file(name, chain, received.get(name, 0), sizes.get(name) or 0, head)
            except UNREADABLE as error:
                receipts.pop(chain, None)
                damage = SetupError(f"Cannot read {name}: {error}. Restore it, or move it out of the journal's folder.")
        for chain, receipt in receipts.items():
            heads |= receipt.as_head(chain)
        known = self._shared.heads_named(heads)
        # The cluster's own retention may have gone further than a seal that was brought along.
        kept = {name for name in known if name.endswith(".expired")}
        if moved := {name: line for name, line in heads.items() if known.get(name) != line and name not in kept}:
            self._shared.put_heads(moved)
        if damage:
            raise damage
        if self.may_remove():
            self._remove_old(files, last_of)
        return None

    def _ship_file(self, name: str, chain: str, position: int, size: int, head: dict[str, bytes]) -> None:
        """`head` goes with the last of it."""
        with self._local.open(name) as file:
            while pieces := list(islice(whole_lines(file, position), _PIECES_AT_ONCE)):
                # After a power cut the database must not have records that the journal lost.
                with suppress(OSError):
                    os.fsync(file.fileno())
                end = position + sum(map(len, pieces))
                if self._shared.append(name, chain, position, pieces, head if end >= size else {}):
                    position = end
                else:
                    position = self._shared.received([name]).get(name, 0)
                self._progressed()
                if position >= size:
                    return

    def _remove_old(self, shipped: dict[str, str], last_of: dict[str, str]) -> None:
        before = time.time() - self._keep_for
        for name, chain in shipped.items():
            is_last = name == last_of[chain]
            if self._local.last_written(name) < before and not (is_last and self._local.is_running(chain)):
                if not all(is_forwarded(self._state, target, name) for target in self._forward):
                    continue
                # It may have grown, and its process ended, since it was shipped.
                self._ship_file(name, chain, self._shared.received([name]).get(name, 0), sys.maxsize, {})
                self._local.remove(name)
                if is_last:
                    (self._heads / f"{chain}.json").unlink(missing_ok=True)

    def _run(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._stopping.wait(_PAUSE_SECONDS)
            with self._attempting(_JOB):
                self.ship()
