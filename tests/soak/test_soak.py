import sys

import pytest

from tests.soak.deeds import DEEDS
from tests.soak.mishaps import MISHAPS
from tests.soak.run import soak


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux, to limit another process's file size")
def test_a_short_soak_leaves_nothing_behind_and_every_call_accounted_for(tmp_path):
    ledger = soak(tmp_path, seconds=6, seed=1).ledger
    assert ledger.faults == []
    planned = [step.__name__ for group in (DEEDS, *MISHAPS) for step in group]
    reached = ["calls answered: ok", "calls answered: failed", "writes that reached a server"]
    reached.append("calls by removed or blocked callers")
    assert [name for name in (*planned, *reached) if not ledger.totals[name]] == []
