"""The soak from start to end: a warm-up, the load, and a rest after each."""

import math
import re
import threading
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass
from random import Random

from tests.soak.accounts import reconcile
from tests.soak.deeds import DEEDS, keep_visiting
from tests.soak.ledger import Ledger
from tests.soak.levels import MEMORY_SLACK_MIB, Levels, at_rest, excess, levels_of
from tests.soak.mishaps import MISHAPS, keep_causing
from tests.soak.outcasts import keep_knocking
from tests.soak.stage import Stage
from tests.support.gateway import eventually

HOSTS_AT_ONCE = 12
_WARM_UP_SHARE = 0.3


@dataclass
class Report:
    ledger: Ledger
    levels: dict[str, Levels]


def soak(folder, seconds, seed):
    """The seed fixes each host's and each mishap's choices. How they interleave is up to the machine."""
    ledger = Ledger()
    with Stage(folder) as stage:
        wicket = stage.wicket
        started = levels_of(wicket)
        _load(stage, ledger, seconds * _WARM_UP_SHARE, f"{seed} warm-up")
        # Much is loaded on first use, so memory alone is compared with a gateway that has already worked.
        warm = at_rest(wicket, started._replace(memory_mib=math.inf))
        loaded = _load(stage, ledger, seconds * (1 - _WARM_UP_SHARE), f"{seed} load")
        allowed = started._replace(memory_mib=warm.memory_mib + MEMORY_SLACK_MIB)
        rested = at_rest(wicket, allowed)
        ledger.faults += excess(rested, allowed)
        _call_every_server(stage)
        wicket.stop()
        ledger.require("intact" in wicket.run("audit", "verify").stdout, "the journal does not verify")
        # A server's own lines are logged after its name.
        ledger.require(not re.search("^Traceback", wicket.log, re.MULTILINE), "serve.log holds a traceback")
        reconcile(stage, ledger)
        _require_real_work(stage, ledger)
    return Report(ledger, {"at the start": started, "warmed up": warm, "under load": loaded, "at the end": rested})


def _load(stage, ledger, seconds, seed):
    """The levels just before it ends."""
    ended = threading.Event()
    actors = [(keep_visiting, list(DEEDS)[number::HOSTS_AT_ONCE]) for number in range(HOSTS_AT_ONCE)]
    actors += [(keep_causing, group) for group in MISHAPS]
    actors.append((keep_knocking, None))
    with ThreadPoolExecutor(len(actors)) as threads:
        running = [
            threads.submit(actor, stage, ledger, Random(f"{seed} {number}"), ended, part)
            for number, (actor, part) in enumerate(actors)
        ]
        try:
            wait(running, seconds, FIRST_EXCEPTION)
            levels = levels_of(stage.wicket)
        finally:
            ended.set()
    for actor in running:
        actor.result()
    return levels


def _call_every_server(stage):
    host = stage.wicket.host()
    for server in stage.puppets:
        eventually(lambda server=server: not host.call(f"{server}__echo").get("isError"))


def _require_real_work(stage, ledger):
    """A gateway that refused everything would keep every other promise."""
    totals = ledger.totals
    for name in ("progress followed", "questions answered", "calls refused for a full disk"):
        ledger.require(totals[name], f"there were no {name}")
    for server in stage.puppets:
        ok, failed = (totals[f"plain calls to {server}: {how}"] for how in ("ok", "failed"))
        ledger.require(ok > failed, f"{server} answered {ok} plain calls, and failed {failed}")
