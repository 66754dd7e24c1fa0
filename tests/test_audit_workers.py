"""The threads that index, age, ship and forward the journal survive any failure, and show it while it lasts."""

import shutil
import threading
from contextlib import closing

import pytest

from gateway.audit import forwarding, shipping, upkeep
from gateway.audit.chain import AuditKey
from gateway.audit.journal import Journal
from gateway.audit.worker import Turn
from gateway.config.cluster import Cluster
from gateway.config.schema import Audit
from gateway.store.state import StateDirectory
from tests.support.gateway import eventually


@pytest.mark.parametrize(
    ("worker", "owner", "step"),
    [
        ("upkeep", Turn, "take"),
        ("upkeep", upkeep.Indexer, "pending"),
        ("upkeep", upkeep, "compress_old"),
        ("upkeep", upkeep, "expire_old"),
        ("forwarding", Turn, "take"),
        ("forwarding", forwarding, "whole_lines"),
        ("shipping", shipping.LocalShelf, "sizes"),
    ],
)
async def test_an_unexpected_exception_shows_until_the_work_succeeds(
    worker, owner, step, tmp_path, monkeypatch, request
):
    def fail(*_):
        failures.append(step)
        raise RuntimeError

    def start():
        if worker == "upkeep":
            return upkeep.Upkeep(state, Audit(retention="1d"), journal)
        if worker == "forwarding":
            return forwarding.Forwarder(state, "stdout")
        (shipper := shipping.Shipper(state)).start(journal.chain)
        return shipper

    for module, pause in ((upkeep, "_PAUSE_SECONDS"), (upkeep, "_AGEING_EVERY_SECONDS"), (shipping, "_PAUSE_SECONDS"),
                          (forwarding, "_PAUSE_SECONDS"), (forwarding, "_RETRY_SECONDS")):  # fmt: skip
        monkeypatch.setattr(module, pause, 0.02)
    cluster = Cluster(database=request.getfixturevalue("postgres").new_database()) if worker == "shipping" else None
    state, failures = StateDirectory(tmp_path, cluster=cluster), []
    with closing(Journal(state, AuditKey(b"key"), 1 << 20)) as journal, closing(start()) as working:
        with monkeypatch.context() as patch:
            patch.setattr(owner, step, fail)
            journal.event("reload")
            eventually(lambda: len(failures) >= 3)
            assert not working.is_working and "RuntimeError" in working.failure
        eventually(lambda: working.is_working)


def test_a_lock_that_cannot_be_taken_shows_in_the_metrics(wicket):
    (lock := wicket.state / "index.upkeep").mkdir(parents=True)
    wicket.serve({})
    eventually(lambda: wicket.metric("wicket_audit_followed") == 0)
    assert "Cannot keep up the audit journal" in wicket.log
    lock.rmdir()
    eventually(lambda: wicket.metric("wicket_audit_followed") == 1)


def test_a_turn_whose_file_was_deleted_is_not_held_twice(tmp_path):
    state = StateDirectory(tmp_path / "state")
    first, second = (Turn(lambda: state.folder() / "turn") for _ in range(2))
    assert (first.take(), second.take()) == (True, False)
    shutil.rmtree(state.root)
    assert (second.take(), first.take()) == (True, False)
    second.release()


def test_a_receiver_that_stops_reading_shows_until_it_reads_again(tmp_path, monkeypatch):
    is_reading, received, state = threading.Event(), [], StateDirectory(tmp_path)
    monkeypatch.setattr("gateway.audit.worker.STUCK_SECONDS", 0.05)
    monkeypatch.setattr(forwarding, "_to_stdout", lambda lines: is_reading.wait(60) and received.append(lines))
    with (
        closing(forwarding.Forwarder(state, "stdout")) as forwarder,
        closing(Journal(state, AuditKey(b"key"), 1 << 20)),
    ):
        eventually(lambda: "cannot forward audit records to stdout: it has been stuck" in (forwarder.failure or ""))
        assert not forwarder.is_working
        is_reading.set()
        eventually(lambda: received and forwarder.is_working)
