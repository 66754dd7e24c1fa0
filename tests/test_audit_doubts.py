"""A doubt about the journal stands until it is settled or acknowledged, and is never called intact."""

import shutil

import psycopg

from tests.support.gateway import eventually


def assert_acknowledged(wicket, loss):
    said = wicket.run("audit", "verify").stdout
    assert "intact" not in said and "may be incomplete, as acknowledged" in said
    assert loss in said and "Accepted by local:" in said


def test_damage_to_heads_can_be_acknowledged_and_later_damage_is_a_new_doubt(wicket):
    def lose_the_head():
        earlier = len(wicket.records("state_damaged"))
        (wicket.state / "heads" / f"{opening['chain']}.json").unlink()
        eventually(lambda: len(wicket.records("state_damaged")) > earlier)

    wicket.serve({}, sanitise={"patterns": {"number": "[0-9]{6}"}})
    (opening,) = wicket.records("open")
    lose_the_head()
    wicket.run("recover")
    assert "wicket recover --accept-missing" in wicket.run("audit", "verify", status=3).stdout
    assert "Accepted" in wicket.run("recover", "--accept-missing").stderr
    assert len(wicket.records("doubt_acknowledged")) == 1
    assert_acknowledged(wicket, "other chains may have gone")
    report = wicket.get("/api/audit/verify").json()
    assert (report["ok"], report["doubts"], len(report["acknowledged"])) == (True, [], 1)

    lose_the_head()
    assert wicket.json("audit", "verify", status=3)["acknowledged"] == []


def test_the_chain_of_a_replica_that_is_lost_can_be_acknowledged(wicket, postgres):
    wicket.serve({}, cluster={"database": postgres.new_database()}).process.kill()
    wicket.process.wait()
    wicket.env["WICKET_CLUSTER_KEY"] = (wicket.state / "cluster.key").read_text()
    shutil.rmtree(wicket.state)
    wicket.run("audit", "verify", status=3)
    wicket.run("recover", "--accept-missing")
    assert_acknowledged(wicket, "its last records may be missing")


def test_a_chain_whose_first_shipment_was_cut_short_is_in_doubt(wicket, postgres):
    database = postgres.new_database()
    wicket.serve({}, cluster={"database": database}).process.kill()
    wicket.process.wait()
    # As if the database had been down for all of the replica's life, and failed again before the last step of shipping.
    for table in ("journal_pieces", "journal_files", "journal_heads"):
        postgres.query(database, f"DELETE FROM {table} RETURNING name")
    with psycopg.connect(database) as connection:
        connection.execute("ALTER TABLE journal_heads ADD CHECK (position('null' IN line) = 0)")
    wicket.run("migrate", status=1)
    assert "may be missing" in wicket.run("audit", "verify", status=3).stdout
