"""The audit index: that it agrees with the journal whatever happens, and what becomes of old and forwarded records."""

import gzip
import json
import os
import shutil
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing, suppress

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from benchmarks import audit as made_up
from gateway.audit import indexer, queries
from gateway.audit.ageing import compress_old, expire_old
from gateway.audit.chain import AuditKey
from gateway.audit.filters import Filter
from gateway.audit.groups import group_of
from gateway.audit.indexer import Indexer
from gateway.audit.journal import Journal, fields
from gateway.audit.queries import AuditQueries
from gateway.audit.shipping import Shipper
from gateway.audit.times import read_time
from gateway.audit.verify import verify
from gateway.config.cluster import Cluster
from gateway.config.problems import SetupError
from gateway.store import index
from gateway.store.database import migrate
from gateway.store.state import StateDirectory
from tests.support.gateway import eventually
from tests.support.servers import BIN

KEY = AuditKey(b"key")
DAY = 86_400


class Store:
    def __init__(self, root, database=None):
        self.state = StateDirectory(root, cluster=database and Cluster(database=database))
        self.index = index.open_index(self.state)
        self.queries, self.indexer = AuditQueries(self.index, self.state), Indexer(self.index, self.state)

    def fill(self, calls, days):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in {"CALLERS": 3, "SERVERS": ("a", "b"), "FILE_SIZE": calls * 300}.items():
                patch.setattr(made_up, name, value)
            made_up.write_journal(self.state, KEY, calls, days)
        if self.state.cluster:
            Shipper(self.state).ship()
        return self

    def catch_up(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(indexer, "_TALLY_AFTER", 700)
            self.indexer.catch_up()
        return self

    def files(self):
        return sorted((self.state.root / "audit").iterdir())

    def outcomes(self):
        records = (json.loads(line) for path in self.files() for line in path.read_bytes().splitlines())
        return sorted((record for record in records if record["type"] == "outcome"), key=lambda record: record["time"])

    def found(self, wanted):
        records, cursor = [], None
        while True:
            page = self.queries.search(wanted, 400, cursor)
            records += page.records
            if not (cursor := page.next):
                return records[::-1]

    def counted(self, wanted):
        return +Counter(self.queries.overview(wanted)["counts"])


@pytest.fixture
def store(wicket):
    made = Store(wicket.configure({}).state)
    yield made
    made.index.close()


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def filled(tmp_path_factory, request):
    database = request.getfixturevalue("postgres").new_database() if request.param == "postgresql" else None
    made = Store(tmp_path_factory.mktemp("filled"), database).fill(3000, 40).catch_up().fill(3000, 5 / 1440).catch_up()
    yield made.fill(300, 2).catch_up(), made.outcomes()
    made.index.close()


def test_the_migrations_make_the_tables_that_the_code_uses():
    with sqlalchemy.create_engine("sqlite://").begin() as connection:
        migrate(connection, index.SCHEMA)
        context = MigrationContext.configure(connection, opts={"version_table": index.SCHEMA.versions.name})
        assert context.get_current_revision() == index.SCHEMA.revision
        assert compare_metadata(context, index.SCHEMA.tables) == []


@pytest.mark.parametrize("age", ["100d", "9d", "50m"])
@pytest.mark.parametrize(
    ("given", "matches"),
    [
        ({}, lambda record: True),
        ({"caller": "agent-1"}, lambda record: record["caller"] == "agent-1"),
        ({"server": "b"}, lambda record: record.get("server") == "b"),
        ({"tool": "a__get"}, lambda record: record["name"] == "a__get"),
        ({"outcome": "timeout"}, lambda record: record["outcome"] == "timeout"),
        ({"group": "refused"}, lambda record: record["decision"] == "deny"),
        ({"text": "GUESS_"}, lambda record: "guess_" in record["name"]),
    ],
)
def test_search_export_and_overview_agree_with_the_journal(filled, monkeypatch, age, given, matches):
    for name, value in {"_FIRST_WINDOW": 100, "_WINDOW": 2000, "_SCAN_SECONDS": 0}.items():
        monkeypatch.setattr(queries, name, value)
    (store, outcomes), since, until = filled, read_time(age), read_time("45s")
    wanted = Filter(since=since, until=until, named=True, **given)
    expected = [record for record in outcomes if since <= record["time"] < until and matches(record)]
    assert store.found(wanted) == list(store.queries.export(wanted)) == expected
    overview = store.queries.overview(wanted)
    assert +Counter(overview["counts"]) == Counter(map(group_of, expected))
    assert 20 <= len(overview["buckets"]) <= 100
    for bucket in overview["buckets"]:
        inside = sum(bucket["since"] <= record["time"] < bucket["until"] for record in expected)
        assert sum(bucket["counts"].values()) == inside
    assert {top["name"]: top["count"] for top in overview["callers"]} == Counter(item["caller"] for item in expected)
    denials = Counter(record["rule"] for record in expected if record["decision"] == "deny")
    assert {top["name"]: top["count"] for top in overview["rules"]} == denials


def test_percentiles_usage_neighbours_and_made_up_names(filled):
    store, outcomes = filled
    latencies = sorted(record["latency_ms"] for record in outcomes)
    assert store.queries.overview(Filter())["p95"] == pytest.approx(latencies[len(latencies) * 95 // 100], rel=0.2)
    ran = [record for record in outcomes if record["decision"] != "deny" and record["outcome"] != "awaiting_approval"]
    allowed = Counter((record["persona"], record["name"]) for record in ran)
    assert store.queries.usage(None) == allowed
    own = [record for record in outcomes if record["caller"] == "agent-2"]
    assert store.queries.neighbours(own[10], 2) == own[8:13]
    guess = next(record for record in outcomes if "server" not in record)
    alike = [record for record in outcomes if record["name"] == guess["name"]]
    assert store.queries.call(guess["call"]) == [guess]
    assert store.found(Filter(tool=guess["name"])) == alike
    assert store.counted(Filter(tool=guess["name"])) == {"refused": len(alike)}
    assert not any("guess" in str(row) for row in store.index.read(lambda c: c.execute(index.kinds.select()).all()))
    for text in ("%", "' OR 1=1 --", "a\0", "\ud800"):
        assert store.found(Filter(text=text)) == store.found(Filter(caller=text)) == []
    with pytest.raises(SetupError, match="not a cursor"):
        store.queries.search(Filter(), before="1.x")


def test_a_call_is_unknown_until_it_ends(store):
    call = {"call": "a-1", "caller": "dana", "name": "p__echo", "server": "p", "method": "tools/call"}
    _, cursor = store.queries.newer(Filter(), None)
    with closing(Journal(store.state, KEY, 1 << 20)) as journal:
        journal.record(b"intent", fields(call))
        assert store.catch_up().counted(Filter()) == {"unknown": 1}
        records, cursor = store.queries.newer(Filter(), cursor)
        assert (records, store.queries.call("a-1")[0]["outcome"]) == ([], "unknown")
        journal.record(b"outcome", fields({**call, "outcome": "ok"}))
        assert store.catch_up().counted(Filter()) == {"ok": 1}
        assert store.queries.newer(Filter(), cursor)[0] == store.queries.call("a-1") == store.outcomes()


def test_followers_that_race_and_are_killed_lose_and_repeat_nothing(wicket, store):
    store.fill(40_000, 1)

    def indexed():
        with suppress(sqlite3.Error), closing(sqlite3.connect(f"file:{store.index.path}?mode=ro", uri=True)) as db:
            return db.execute("SELECT count(*) FROM entries").fetchone()[0]

    command = [BIN / "wicket", "audit", "list"]
    with subprocess.Popen(command, cwd=wicket.folder, env=wicket.env, stdout=subprocess.DEVNULL) as victim:
        eventually(indexed)
        victim.kill()
    with subprocess.Popen(command, cwd=wicket.folder, env=wicket.env, stdout=subprocess.DEVNULL) as rival:
        store.catch_up()
    assert rival.returncode == 0
    outcomes = store.outcomes()
    assert list(store.queries.export(Filter())) == outcomes
    assert store.counted(Filter()) == Counter(map(group_of, outcomes))


def test_the_index_shows_up_a_shortened_journal_and_can_be_rebuilt(wicket, store):
    outcomes = store.fill(200, 1).catch_up().outcomes()
    store.index.path.unlink()
    assert store.catch_up().found(Filter()) == outcomes
    assert store.queries.chains()["problems"] == []
    shutil.rmtree(store.state.root / "heads")
    store.files()[-1].unlink()
    assert "is missing" in store.queries.chains()["problems"][0]
    assert "were once there" in wicket.json("audit", "reindex")["problems"][0]
    assert store.found(Filter(type="outcome")) == store.outcomes()
    shutil.rmtree(store.state.root / "audit")
    assert any("records 1 to" in problem for problem in verify(store.state, KEY).problems)


def test_compressed_and_expired_files_leave_a_journal_that_verifies(store):
    outcomes, plain = store.fill(2000, 40).catch_up().outcomes(), store.files()[0].read_bytes()
    list(compress_old(store.index, store.state, 5 * DAY))
    assert gzip.decompress(store.files()[0].read_bytes()) == plain
    store.indexer.rebuild()
    assert store.found(Filter()) == outcomes
    store.index.path.unlink()
    assert len(list(expire_old(store.catch_up().index, store.state, KEY, 15 * DAY))) == 2
    kept = store.found(Filter())
    assert kept == outcomes[-len(kept) :]
    assert store.counted(Filter(since=read_time("60d"))) == Counter(map(group_of, kept))
    assert verify(store.state, KEY).problems == store.queries.chains()["problems"] == []
    os.truncate(store.files()[0], store.files()[0].stat().st_size - 50)
    assert "cannot be read" in verify(store.state, KEY).problems[0]
    store.files()[0].unlink()
    assert "missing" in verify(store.state, KEY).problems[0]


def test_a_gateway_indexes_compresses_expires_and_forwards(wicket, store):
    oldest = store.fill(200, 40).files()[0]
    receiver = wicket.receiver()
    wicket.env["OTEL_EXPORTER_OTLP_LOGS_ENDPOINT"] = f"{receiver.url}/v1/logs"
    host = wicket.serve({"p": wicket.puppet()}, audit={"retention": "20d", "forward": ["stdout", "otlp"]}).host()
    host.text("p__echo")
    (record,) = eventually(lambda: store.found(Filter(tool="p__echo", outcome="ok")))
    eventually(lambda: store.found(Filter(type="journal_expired")) and any(store.state.root.glob("audit/*.gz")))
    assert not any(path.name.startswith(oldest.name) for path in store.files())
    wicket.stop()
    written = wicket.journal_files()[-1].read_text().splitlines()
    assert record in map(json.loads, written)
    assert [line for line in wicket.log.splitlines() if line.startswith('{"v":')] == written
    requests = [ExportLogsServiceRequest.FromString(body).resource_logs[0] for _, body in receiver.posts]
    assert [log.body.string_value for sent in requests for log in sent.scope_logs[0].log_records] == written
