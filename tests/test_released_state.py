"""What a released version stored opens whole, and each thing in it still has its effect."""

import json
import tarfile
from contextlib import closing
from pathlib import Path

import pytest

from tests.released.make import connect, folder_given
from tests.support.gateway import Gateway, eventually, key_of

ARCHIVES = sorted(Path(__file__).with_name("released").glob("*.tar.xz"))


def unpacked(archive, folder, kind, database=None):
    """A gateway that has not started yet, on the `single` or the `cluster` state of an archive."""
    with tarfile.open(archive) as tar:
        tar.extractall(folder, filter="tar")
    wicket = Gateway(folder / kind)
    wicket.facts = json.loads((wicket.folder / "facts.json").read_text())
    wicket.keys = {path: path.read_bytes() for path in wicket.state.glob("*.key")}
    wicket.web = connect(wicket, wicket.facts["offer"])
    wicket.env |= {"LOGNAME": "operator", "DATABASE_URL": database or ""}
    return wicket


@pytest.fixture(
    scope="module",
    params=[(archive, kind) for archive in ARCHIVES for kind in ("single", "cluster")],
    ids=lambda param: f"{param[0].name.removesuffix('.tar.xz')}-{param[1]}",
)
def upgraded(request, tmp_path_factory):
    archive, kind = request.param
    postgres = request.getfixturevalue("postgres") if kind == "cluster" else None
    database = postgres and postgres.new_database()
    with closing(unpacked(archive, tmp_path_factory.mktemp("released"), kind, database)) as wicket:
        if postgres:
            postgres.query(database, (wicket.folder / "database.sql").read_text())
        yield wicket.start()


def test_it_is_ready_under_the_same_lock_and_keys(upgraded):
    assert upgraded.get("/readyz").status_code == 200
    upgraded.host("ann").text("web__echo")
    assert upgraded.status_of("web")["drift"] == []
    assert upgraded.keys and all(path.read_bytes() == key for path, key in upgraded.keys.items())


def test_every_record_verifies_and_can_be_read_with_the_old_index_and_a_new_one(upgraded):
    def exported():
        return [json.loads(line) for line in upgraded.run("audit", "export").stdout.splitlines()][: len(old)]

    old, report = upgraded.facts["exported"], upgraded.json("audit", "verify")
    assert report["problems"] == [] and report["records"] >= upgraded.facts["records"]
    assert {"ok", "denied"} <= {record.get("outcome") for record in old}
    assert exported() == old
    upgraded.run("audit", "reindex")
    assert exported() == old


def test_blocks_hold_until_they_are_lifted(upgraded):
    assert "is blocked" in upgraded.host("blocked").refusal("web__echo")
    for tool in ("off__echo", "web__big"):
        assert "is blocked" in upgraded.host("ann").refusal(tool)
    reasons = {block["name"]: block["reason"] for block in upgraded.get("/api/blocks").json()}
    assert reasons["off"] == "a server to keep off"
    assert upgraded.http("DELETE", "/api/blocks/caller/blocked").status_code == 200
    eventually(lambda: not upgraded.host("blocked").call("web__echo").get("isError"))
    assert (folder_given(upgraded, "blocked", "OWN") / "own.txt").read_text() == "of blocked"


def test_a_revoked_caller_stays_out(upgraded):
    assert upgraded.get("/api/status", "revoked").status_code == 401
    assert "revoked" in [block["name"] for block in upgraded.get("/api/blocks").json()]
    assert key_of("revoked") not in upgraded.path.read_text()
    assert "of revoked" in [path.read_text() for path in upgraded.state.rglob("own.txt")]


def test_approvals_stand_as_they_were_decided(upgraded):
    host, ids = upgraded.host("held"), upgraded.facts["approvals"]
    assert "Not this one" in host.refusal("web__destroy", what="denied")
    assert ids["used"] not in host.refusal("web__destroy", what="used")
    assert ids["waiting"] in host.refusal("web__destroy", what="waiting")
    assert upgraded.http("POST", f"/api/approvals/{ids['waiting']}/approve", json={}).status_code == 200
    for what in ("approved", "waiting"):
        host.text("web__destroy", what=what)
        assert "Repeat it later" in host.refusal("web__destroy", what=what)


def test_a_grant_still_covers_its_caller(upgraded):
    upgraded.host("granted").text("web__destroy", what="anything")
    assert upgraded.records(caller="granted", outcome="ok")[-1]["approval"] == upgraded.facts["approvals"]["grant"]


def test_callers_keep_their_upstream_tokens(upgraded):
    def token_sent():
        return upgraded.web.calls("echo")[-1]["headers"]["Authorization"]

    for caller in ("ann", "Bob.B"):
        upgraded.host(caller).text("mine__echo")
        assert token_sent() == f"Bearer token-of-{caller}"
    upgraded.run("call", "--persona", "admin", "mine__echo")
    assert token_sent() == "Bearer token-of-the-operator"
    assert "/ui/connections/mine" in upgraded.host("writer").refusal("mine__echo")


def test_callers_keep_their_folders(upgraded):
    for caller in ("ann", "Bob.B"):
        assert (folder_given(upgraded, caller, "OWN") / "own.txt").read_text() == f"of {caller}"
        assert (folder_given(upgraded, caller, "COMMON") / "common.txt").read_text() == "of everyone"
    assert not list(folder_given(upgraded, "writer", "OWN").iterdir())
