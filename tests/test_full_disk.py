"""On a full disk, calls are refused, and the journal says afterwards exactly what it could not record."""

import pytest

from tests.support.full_disk import SmallDisk
from tests.support.gateway import eventually


@pytest.fixture
def disk(wicket):
    disk = SmallDisk(wicket)
    wicket.server = wicket.puppet("p", "stateless", "json")
    wicket.serve({"p": wicket.server})
    return disk


def refuse_some(wicket):
    """Returns the counts that the journal owes."""
    host = wicket.host()
    eventually(lambda: host.call("p__echo").get("isError") and wicket.get("/readyz").status_code == 503)
    ran = len(wicket.server.calls("echo"))
    for _ in range(4):
        assert "did not run" in host.refusal("p__echo_write")
    for _ in range(3):
        wicket.host("reader").error("tools/call", {"name": "p__destroy"})
    assert wicket.get("/api/status", "nobody").status_code == 401
    assert not wicket.server.calls("echo_write")
    # A call that ran has its outcome in the room that was held back for it.
    assert len(wicket.records(name="p__echo", outcome="ok")) == ran
    refused = next(host.ids) - 1 - ran
    return {
        "unrecorded": {"outcome": refused + 3, "sign_in_failed": 1},
        "unrecorded_outcomes": {"audit_unavailable": refused, "denied": 3},
    }


def until_noted(wicket, times=1):
    """Waits until the gateway has tried again to recover, which ends with a note over its reserve."""
    (reserve,) = wicket.state.glob("run/*.reserve")
    for _ in range(times):
        earlier = reserve.stat().st_mtime_ns
        eventually(lambda earlier=earlier: reserve.stat().st_mtime_ns > earlier)
    eventually(lambda: b"sign_in_failed" in reserve.read_bytes())


def test_recovery_is_recorded_once_with_what_was_refused(wicket, disk):
    with disk.full():
        owed = refuse_some(wicket)
        until_noted(wicket, 2)
        assert (wicket.get("/readyz").status_code, wicket.records("journal_recovered")) == (503, [])
    eventually(lambda: wicket.get("/readyz").status_code == 200)
    wicket.host().text("p__echo_write")
    wicket.stop()
    (record,) = wicket.records("journal_recovered")
    assert record.items() >= (owed | {"cause": "No space left on device"}).items()
    assert record["since"] < record["time"] and not wicket.records("journal_gap")
    assert f"{owed['unrecorded']['outcome']} outcome, 1 sign_in_failed" in wicket.run("audit", "verify").stdout
    assert "records not written" in wicket.run("audit", "list").stdout


def test_a_journal_with_room_in_its_last_block_has_not_recovered(wicket, disk):
    wicket.host().text("p__echo")
    with disk.full():
        wicket.host().call("p__echo")
        eventually(lambda: wicket.get("/readyz").status_code == 503)
        wicket.get("/api/status", "nobody")
        until_noted(wicket, 2)
        assert not wicket.records("journal_recovered")


def test_a_gateway_that_is_stopped_first_still_records_the_counts(wicket, disk):
    with disk.full():
        owed = refuse_some(wicket)
        wicket.stop()
        (record,) = wicket.records("journal_gap")
    assert record.items() >= owed.items() and not wicket.records("journal_recovered")
    assert wicket.json("audit", "verify")["problems"] == []


def test_the_counts_of_a_gateway_that_is_killed_are_recorded_by_the_next(wicket, disk):
    with disk.full():
        owed = refuse_some(wicket)
        until_noted(wicket)
        wicket.process.kill()
        wicket.process.wait()
    killed = wicket.records("open")[-1]["chain"]
    wicket.start().restart()
    (record,) = wicket.records("journal_gap")
    assert record.items() >= (owed | {"of_chain": killed}).items()
