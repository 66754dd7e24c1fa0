"""A database of blocks that is deleted, emptied or swapped lifts no block."""

import shutil
import sqlite3
from contextlib import closing

import pytest

from gateway.store import control
from gateway.store.blocks import add_block, blocked_names
from gateway.store.sqlite import Sqlite
from tests.support.gateway import eventually


def delete(wicket):
    for path in wicket.state.glob("control.db*"):
        path.unlink()


def delete_everything(wicket):
    # The gateway puts its status back while this runs.
    shutil.rmtree(wicket.state.rename(wicket.folder / "deleted"))


def empty(wicket):
    (wicket.state / "control.db").write_bytes(b"")


def overwrite(wicket):
    delete(wicket)
    (wicket.state / "control.db").write_bytes(b"not a database" * 1000)


def roll_back(wicket):
    delete(wicket)
    shutil.copy(wicket.folder / "earlier.db", wicket.state / "control.db")


def copy_over(wicket):
    shutil.copy(wicket.folder / "earlier.db", wicket.state / "control.db")


def swap(wicket):
    wicket.env["WICKET_STATE_DIR"] = "another"
    for name in ("reader", "other", "reader", "other"):
        wicket.run("block", "caller", name)
    wicket.run("unblock", "caller", "reader")
    del wicket.env["WICKET_STATE_DIR"]
    delete(wicket)
    shutil.copy(wicket.folder / "another/control.db", wicket.state / "control.db")


def delete_rows(wicket):
    with closing(sqlite3.connect(wicket.state / "control.db")) as database, database:
        database.execute("DELETE FROM blocks")


def serve_with_a_block(wicket):
    wicket.serve({"p": (puppet := wicket.puppet())})
    with closing(sqlite3.connect(wicket.state / "control.db")) as database:
        database.execute("VACUUM INTO ?", [str(wicket.folder / "earlier.db")])
    wicket.run("block", "caller", "writer")
    return puppet


def assert_closed_until_recovered(wicket, puppet):
    eventually(lambda: wicket.metric("wicket_blocks_known") == 0)
    for caller in ("writer", "admin"):
        assert "cannot read its list of blocks" in wicket.host(caller).refusal("p__echo_write")
    assert wicket.get("/readyz", None).status_code == 503 and wicket.get("/api/audit").status_code == 503
    assert "wicket recover" in wicket.run("block", "caller", "reader", status=1).stderr
    eventually(lambda: "wicket recover" in wicket.run("status").stdout)
    assert puppet.calls("echo_write") == []

    assert "Recovered" in wicket.run("recover").stderr
    eventually(lambda: wicket.get("/readyz", None).status_code == 200)
    assert "is blocked" in wicket.host("writer").refusal("p__echo_write")
    assert wicket.host("reader").text("p__echo") and wicket.records("control_recovered")


@pytest.mark.parametrize("lose", [delete, delete_everything, empty, overwrite, roll_back, copy_over, delete_rows])
def test_a_loss_while_serving_closes_the_gateway(wicket, lose):
    puppet = serve_with_a_block(wicket)
    lose(wicket)
    assert_closed_until_recovered(wicket, puppet)


@pytest.mark.parametrize("lose", [delete, empty, swap])
def test_a_loss_while_stopped_is_noticed_at_the_start(wicket, lose):
    puppet = serve_with_a_block(wicket)
    wicket.stop()
    lose(wicket)
    assert "cannot read its list" in wicket.run("call", "-p", "reader", "p__echo", status=1).stdout
    assert_closed_until_recovered(wicket.start(), puppet)


def test_a_write_does_not_wait_for_a_backup_that_is_reading(tmp_path, monkeypatch):
    monkeypatch.setattr("gateway.store.sqlite._BUSY_SECONDS", 3600)
    with closing(Sqlite(tmp_path / "control.db", control.SCHEMA)) as database:
        assert database.read(blocked_names) == set()
        with closing(sqlite3.connect(database.path)) as backup:
            backup.executescript("BEGIN; SELECT * FROM blocks")
            database.write(add_block, "caller", "writer", None, "admin", None)
            assert database.read(blocked_names) == {("caller", "writer")}


def test_putting_the_database_back_is_enough(wicket):
    serve_with_a_block(wicket)
    (aside := wicket.folder / "aside").mkdir()
    for path in sorted(wicket.state.glob("control.db*")):
        path.rename(aside / path.name)
    eventually(lambda: wicket.get("/readyz", None).status_code == 503)
    for path in sorted(aside.iterdir(), reverse=True):
        path.rename(wicket.state / path.name)
    eventually(lambda: wicket.get("/readyz", None).status_code == 200)
    assert "is blocked" in wicket.host("writer").refusal("p__echo")
    assert "nothing was changed" in wicket.run("recover").stderr


@pytest.mark.parametrize("statement", ["DROP SCHEMA public CASCADE; CREATE SCHEMA public", "TRUNCATE blocks, stamp"])
def test_a_clusters_database_that_is_emptied_closes_its_replicas(wicket, postgres, statement):
    database = postgres.new_database()
    wicket.serve({"p": wicket.puppet()}, cluster={"database": database})
    assert "Applied by 1 running gateway" in wicket.run("block", "caller", "writer").stderr
    postgres.query(database, statement)
    eventually(lambda: wicket.get("/readyz", None).status_code == 503)
    assert "cannot read its list of blocks" in wicket.host("writer").refusal("p__echo_write")
    if "TRUNCATE" in statement:
        wicket.run("recover")
        eventually(lambda: wicket.get("/readyz", None).status_code == 200)
        assert "is blocked" in wicket.host("writer").refusal("p__echo_write")
