"""What hosts asked and were told, to compare afterwards with what the journal and the servers saw."""

import itertools
import threading
from collections import Counter
from typing import NamedTuple


class Told(NamedTuple):
    caller: str
    # "ok", "did not run", "failed" or "nothing".
    answer: str
    is_disk_full: bool


class Ledger:
    def __init__(self):
        self.calls = {}
        # The caller of each call that must never reach a server.
        self.forbidden = {}
        self.totals = Counter()
        self.faults = []
        self._marks = itertools.count(1)
        self._counting = threading.Lock()

    def new_mark(self):
        """It travels as a trace id, which reaches both the journal and the server. Request ids can then collide."""
        return f"{next(self._marks):032x}"

    def count(self, what):
        with self._counting:
            self.totals[what] += 1

    def note(self, mark, told):
        self.calls[mark] = told
        self.count(f"calls answered: {told.answer}")

    def require(self, holds, fault):
        if not holds:
            self.faults.append(fault[:600])
