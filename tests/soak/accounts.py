"""Comparing the three accounts of every call: its host's, the journal's and its server's."""

import json
from collections import Counter

from tests.support.hosts import STATELESS


def reconcile(stage, ledger):
    intended, ended = _read_journal(stage, ledger)
    arrived, writes = _read_servers(stage)
    ledger.totals["writes that reached a server"] = len(writes)
    for mark in arrived - intended:
        ledger.require(False, f"{mark} reached a server with no intent in the journal")
    for mark in ledger.forbidden.keys() & (arrived | intended):
        ledger.require(False, f"{mark} was forwarded for {ledger.forbidden[mark]}, who was removed or blocked")
    for mark, runs in writes.items():
        ledger.require(runs == 1, f"the write {mark} ran {runs} times")
    for mark, told in ledger.calls.items():
        if told.answer == "ok":
            ledger.require(mark in arrived, f"{mark} succeeded without reaching a server")
            ledger.require(ended.get(mark) == "ok", f"{mark} succeeded, and is recorded as {ended.get(mark)}")
        elif told.answer != "nothing" and mark not in ended:
            # A full disk cannot record the refusals that it causes.
            ledger.require(told.is_disk_full and mark not in intended, f"{mark} was answered, and has no outcome")
            ledger.count("calls refused for a full disk")
        if told.answer == "did not run":
            ledger.require(mark not in writes, f"the write {mark} ran, and its host was told that it did not")


def _read_journal(stage, ledger):
    intended, ended, running = set(), {}, set()
    for record in _lines_of(stage.wicket.journal_files()):
        ledger.count("journal records")
        mark, kind = record.get("trace_id"), record["type"]
        if told := ledger.calls.get(mark):
            ledger.require(record["caller"] == told.caller, f"{mark} is recorded under {record['caller']}")
        if kind == "intent":
            intended.add(mark)
            running.add((record["call"], record.get("round")))
        elif kind == "outcome":
            running.discard((record["call"], record.get("round")))
            ended[mark] = record["outcome"]
            ledger.require(record["outcome"] != "internal_error", f"{mark} failed inside the gateway")
    ledger.require(not running, f"intents have no outcome: {sorted(running, key=str)}")
    return intended, ended


def _read_servers(stage):
    arrived, writes = set(), Counter()
    for message in _lines_of(puppet.folder / "seen.jsonl" for puppet in stage.puppets.values()):
        if message.get("method") == "tools/call" and "traceparent" in (params := message["params"]).get("_meta", {}):
            arrived.add(mark := params["_meta"]["traceparent"].split("-")[1])
            # A stateless server's round that ends in a question leaves nothing running, and does nothing.
            is_only_asking = params["name"] == "ask_write" and STATELESS in params["_meta"].values()
            if params["name"].endswith("_write") and (not is_only_asking or "requestState" in params):
                writes[mark] += 1
    return arrived, writes


def _lines_of(paths):
    for path in paths:
        with path.open("rb") as file:
            for line in file:
                try:
                    yield json.loads(line)
                except ValueError:
                    # A server was killed while it wrote, so the next line follows on this one.
                    yield json.loads(line[line.rindex(b'{"jsonrpc"') :])
