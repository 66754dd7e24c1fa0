"""What a cluster stores: moving in from one process, keys, tampering, retention, and backup."""

import re
import shlex
import socket
import subprocess
import zlib

import psycopg
import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from gateway.store import control, index, shared
from gateway.store.database import migrate
from tests.support.cluster import KEY
from tests.support.gateway import eventually
from tests.support.servers import ROOT, program


def as_cluster(wicket, database, **more):
    wicket.config["cluster"] = {"database": database, "key": KEY, **more}
    wicket.save()
    return wicket


def in_use(wicket, **settings):
    """With a block, a grant, a stored token and some calls."""
    web = wicket.puppet("web", "stateless", "json")
    servers = {"web": web, "mine": web.entry | {"auth": {"type": "user_token", "lock_token": "for-locking"}}}
    personas = {"careful": {"access": "destructive", "approve": ["destructive"]}}
    wicket.serve(servers, personas=personas, **settings)
    wicket.run("login", "mine", input="token-of-the-operator\n")
    wicket.http("POST", "/api/blocks", json={"kind": "caller", "name": "reader"})
    call = wicket.host("careful").begin("web__destroy")
    (request,) = eventually(lambda: wicket.get("/api/approvals").json())
    wicket.http("POST", f"/api/approvals/{request['id']}/approve", json={"for": "1h"})
    assert not call.result().get("isError")
    wicket.stop()
    return web


def assert_nothing_is_lost(wicket, web):
    wicket.start()
    assert "is blocked" in wicket.host("reader").refusal("web__echo")
    assert wicket.host("careful").text("web__destroy")
    wicket.run("call", "--persona", "admin", "mine__echo")
    assert web.calls("echo")[-1]["headers"]["Authorization"] == "Bearer token-of-the-operator"
    wicket.stop()
    assert len(wicket.json("audit", "list", "--tool", "web__destroy", "--outcome", "ok")) == 2
    assert wicket.json("audit", "verify")["problems"] == []


@pytest.mark.parametrize("schema", [control.SCHEMA, index.SCHEMA, shared.SCHEMA], ids=lambda schema: schema.name)
def test_the_migrations_make_the_tables_that_the_code_uses(postgres, schema):
    engine = sqlalchemy.create_engine(postgres.new_database().replace("postgresql", "postgresql+psycopg"))
    with engine.begin() as connection:
        migrate(connection, schema)
        context = MigrationContext.configure(connection, opts={"version_table": schema.versions.name})
        assert (context.get_current_revision(), compare_metadata(context, schema.tables)) == (schema.revision, [])
    engine.dispose()


def test_one_process_moves_into_a_cluster_whole(wicket, postgres):
    web, used = in_use(wicket), postgres.new_database()
    as_cluster(wicket, used)
    assert "wicket migrate" in wicket.run("serve", status=1).stderr
    wicket.env["WICKET_STATE_DIR"] = "elsewhere"
    wicket.run("block", "caller", "writer")
    del wicket.env["WICKET_STATE_DIR"]
    assert "an empty database" in wicket.run("migrate", status=1).stderr

    as_cluster(wicket, postgres.new_database())
    assert "1 block, 1 approval, 1 grant, 1 token" in wicket.run("migrate").stderr
    assert "nothing to move" in wicket.run("migrate").stderr
    cluster = wicket.config.pop("cluster")
    wicket.save()
    assert "belongs to a cluster" in wicket.run("serve", status=1).stderr
    as_cluster(wicket, **cluster)
    wicket.env["WICKET_STATE_DIR"] = "another-replica"
    assert_nothing_is_lost(wicket, web)


def test_the_documented_backup_restores_everything_and_holds_no_key(wicket, postgres):
    settings = {"database": "${DATABASE_URL}", "key": KEY}
    wicket.env["DATABASE_URL"] = postgres.new_database()
    web = in_use(wicket, cluster=settings)
    program("pg_dump")
    dump, restore = re.findall(r"^pg_(?:dump|restore) .*", (ROOT / "docs/cluster.md").read_text(), re.MULTILINE)
    subprocess.run(dump, shell=True, cwd=wicket.folder, env=wicket.env, check=True)
    text = subprocess.check_output(["pg_restore", "--file=-", shlex.split(restore)[-1]], cwd=wicket.folder, text=True)
    assert "careful" in text and KEY not in text and "token-of-the-operator" not in text

    wicket.env |= {"DATABASE_URL": postgres.new_database(), "WICKET_STATE_DIR": "a-new-volume"}
    subprocess.run(restore, shell=True, cwd=wicket.folder, env=wicket.env, check=True)
    wicket.env["WICKET_CLUSTER_KEY"] = "another" * 6
    assert "not the key that the cluster was started with" in wicket.run("serve", status=1).stderr
    del wicket.env["WICKET_CLUSTER_KEY"]
    assert_nothing_is_lost(wicket, web)


def test_a_replica_ships_again_what_a_restored_database_lacks_and_tampering_shows(wicket, postgres):
    database = postgres.new_database()
    wicket.serve({"p": wicket.puppet()}, cluster={"database": database})
    wicket.host().text("p__echo")
    wicket.stop()
    postgres.query(database, "TRUNCATE journal_files, journal_pieces, journal_heads")
    wicket.run("migrate")
    assert wicket.json("audit", "verify")["records"] == len(wicket.journal_files()[0].read_bytes().splitlines())

    ((lines,),) = postgres.query(database, "SELECT lines FROM journal_pieces")
    forged = zlib.compress(zlib.decompress(lines).replace(b'"caller":"admin"', b'"caller":"other"'))
    postgres.query(database, "UPDATE journal_pieces SET lines = %s", forged)
    assert "was altered" in wicket.run("audit", "verify", status=1).stdout
    postgres.query(database, "DELETE FROM journal_pieces")
    assert "lacks its part" in wicket.run("audit", "verify", status=1).stdout


def test_a_killed_replicas_journal_is_not_called_intact_until_all_of_it_is_shipped(wicket, postgres):
    database = postgres.new_database()
    host = wicket.serve({"p": wicket.puppet("p", "stateless", "json")}, cluster={"database": database}).host()
    host.text("p__echo")
    assert "intact: 3 records" in wicket.run("audit", "verify").stdout
    with psycopg.connect(database) as rival:
        rival.execute("LOCK TABLE journal_pieces IN SHARE MODE")
        host.text("p__echo_write")
        wicket.process.kill()
        wicket.process.wait()
    said = wicket.run("audit", "verify", status=3).stdout
    assert "intact" not in said and "may be incomplete: 3 records" in said and "wicket migrate" in said

    state, wicket.env["WICKET_STATE_DIR"] = wicket.state, "another-replica"
    wicket.env |= {"WICKET_CLUSTER_NAME": "another", "WICKET_CLUSTER_KEY": (state / "cluster.key").read_text()}
    report = wicket.start().get("/api/audit/verify").json()
    assert (report["ok"], report["problems"], len(report["doubts"])) == (False, [], 1)
    del wicket.env["WICKET_STATE_DIR"]
    wicket.run("migrate")
    assert "intact" in wicket.run("audit", "verify").stdout
    assert wicket.json("audit", "list", "--tool", "p__echo_write")


def test_a_chain_of_a_version_that_left_no_receipts_is_not_in_doubt_for_ever(wicket, postgres):
    database = postgres.new_database()
    wicket.serve({}, cluster={"database": database}).process.kill()
    wicket.process.wait()
    wicket.run("migrate")
    for path in wicket.journal_files():
        path.unlink()
    assert postgres.query(database, "DELETE FROM journal_heads WHERE name LIKE '%.shipped' RETURNING name")
    assert "not closed" in wicket.run("audit", "verify").stdout


def test_shipped_files_leave_the_replica_and_expire_in_the_database(wicket, postgres):
    database = postgres.new_database()
    wicket.serve(
        {"p": wicket.puppet()}, cluster={"database": database, "keep_shipped": "1ms"}, audit={"file_size": "4KB"}
    )
    host = wicket.host()
    for _ in range(20):
        host.text("p__echo")
    eventually(lambda: len(wicket.journal_files()) == 1)
    wicket.stop()
    assert len(wicket.json("audit", "list", "--tool", "p__echo")) == 20

    wicket.config["audit"]["retention"] = "1ms"
    wicket.save()
    wicket.start()
    eventually(lambda: not wicket.get("/api/audit?tool=p__echo").json()["records"])
    wicket.stop()
    assert wicket.json("audit", "verify")["problems"] == []


def test_a_shipped_file_stays_until_it_has_been_forwarded(wicket, postgres):
    database = postgres.new_database()
    # It takes connections and never answers, so the forwarder neither succeeds nor fails for some time.
    silent = wicket.cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    wicket.env["OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"] = f"http://127.0.0.1:{silent.getsockname()[1]}/v1/logs"
    audit = {"file_size": "4KB", "forward": ["otlp"]}
    host = wicket.serve(
        {"p": wicket.puppet()}, cluster={"database": database, "keep_shipped": "1ms"}, audit=audit
    ).host()
    for _ in range(20):
        host.text("p__echo")
    # Each check waits for another round of shipping.
    assert all(wicket.get("/api/audit/verify").json()["ok"] for _ in range(2))
    assert len(wicket.records(name="p__echo")) == 20


def test_a_frozen_database_changes_nothing_unrecorded_and_holds_up_no_stop(wicket, postgres):
    wicket.serve({}, cluster={"database": (database := postgres.new_database())})
    wicket.http("POST", "/api/blocks", json={"kind": "caller", "name": "reader"})
    with psycopg.connect(database) as rival:
        rival.execute("LOCK TABLE blocks IN SHARE MODE")
        assert wicket.http("DELETE", "/api/blocks/caller/reader").status_code == 503
    assert [block["name"] for block in wicket.get("/api/blocks").json()] == ["reader"]
    with postgres.frozen():
        wicket.stop()


def test_a_replica_that_cannot_take_part_says_why(wicket, postgres):
    wicket.serve({}, cluster={"database": postgres.new_database()})
    wicket.env |= {"WICKET_STATE_DIR": "second", "WICKET_CLUSTER_KEY": (wicket.state / "cluster.key").read_text()}
    assert "is already named" in wicket.run("serve", status=1).stderr
    wicket.env["WICKET_CLUSTER_REDIS"] = "redis://127.0.0.1:1/0?ssl=true"
    assert "unknown option" in wicket.run("serve", status=1).stderr
    ghost = "INSERT INTO replicas VALUES ('ghost', 'lost', '127.0.0.1:1', NULL, false, 1e12)"
    postgres.query(wicket.config["cluster"]["database"], ghost)
    eventually(lambda: wicket.get("/api/status").json()["cluster"]["unreachable"] == ["lost"])


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"cluster": {"database": "mysql://db"}}, "not a PostgreSQL address"),
        ({"cluster": {"database": "postgresql://a:hunter2-0123@127.0.0.1:1/a"}}, "Check PostgreSQL"),
        ({"cluster": {"database": "postgresql://a:hunter2-0123%zz@127.0.0.1:1/a"}}, "Percent-encode"),
        ({"cluster": {"database": "postgresql://a:p@hunter2@127.0.0.1:1/a"}}, "Percent-encode"),
        ({"cluster": {"database": "${UNSET_DATABASE}"}}, "UNSET_DATABASE is not set"),
        ({"servers": {"m": {"command": "m", "args": ["${caller_dir}"]}}}, "different files"),
    ],
)
def test_a_cluster_that_cannot_work_says_why(wicket, change, told):
    wicket.configure({}).lock().config |= {"cluster": {"database": "postgresql://127.0.0.1:1/a"}} | change
    wicket.save()
    said = wicket.run("serve", status=1).stderr
    assert told in said and "hunter2" not in said
