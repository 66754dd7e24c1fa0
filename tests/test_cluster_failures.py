"""Replicas, PostgreSQL and Redis stop and start under a cluster that is in use."""

import itertools
import json
import queue
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import pytest

from tests.support.cluster import Cluster, Redis
from tests.support.gateway import eventually
from tests.support.hosts import ACCEPTED, ERAS, FORM, SESSION, STATELESS, text_of

ASK = {"method": "elicitation/create", "params": FORM}
USERS = [f"user{number}" for number in range(6)]
NOTE = "was started afresh"
marks = itertools.count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    redis = Redis()
    made = Cluster(tmp_path_factory.mktemp("cluster"), postgres.new_database(), redis.url)
    made.cleanup.callback(redis.stop)
    made.redis = redis
    made.puppets = {"local": made.puppet("local", "session"), "web": made.puppet("web", "stateless", "json")}
    made.puppets["held"] = made.puppet("held", "session")
    servers = {name: puppet.entry | {"audit_args": ["mark"]} for name, puppet in made.puppets.items()}
    servers["local"]["classify"] = {"remember": "write"}
    servers["held"]["replica"] = "r1"
    servers["web"]["rate_limit"] = "1000000/minute"
    servers["metered"] = made.puppets["web"].entry | {"rate_limit": "9/day"}
    personas = {
        "careful": {"access": "destructive", "approve": ["destructive"]},
        "frugal": {"access": "read", "rate_limit": "4/day"},
    }
    callers = {name: {"persona": "admin"} for name in (*USERS, "mover", "asker", "sleeper", "late", "later", "orphan")}
    try:
        yield made.serve(servers, personas=personas, callers=callers)
    finally:
        made.close()


class Load:
    """Each of six callers makes one write after another, in both eras and with its home on each replica."""

    def __init__(self, cluster, tools):
        self.answered, self.failed, self.counts = [], [], Counter()
        self.cluster, self.tools, self.stopping = cluster, tools, threading.Event()

    def run(self, place):
        era, caller = ERAS[place % 2], USERS[place]
        host = self.cluster.replicas[place % 3].host(caller, era)
        host.text("local__echo")
        host.url = self.cluster.url + "/mcp"
        for tool in itertools.cycle(self.tools):
            if self.stopping.is_set():
                return
            mark = f"mark-{(number := next(marks))}"
            try:
                response = host.request("tools/call", {"name": tool, "arguments": {"mark": mark}})
            except (httpx2.HTTPError, ValueError) as error:
                response = {"error": repr(error)}
            if response and "result" in response and not response["result"].get("isError"):
                assert f'"{mark}"' in text_of(response["result"])
                self.answered.append(mark)
                self.counts[caller] += 1
            else:
                self.failed.append((number, response))

    def until_all_are_served(self):
        before = self.counts.copy()
        eventually(lambda: all(self.counts[caller] > before[caller] + 10 for caller in USERS), 60)


@contextmanager
def under_load(cluster, tools=("local__echo_write", "web__echo_write")):
    """Afterwards, no call has run twice, and the index has every answered one exactly once."""
    load = Load(cluster, tools)
    with ThreadPoolExecutor(len(USERS)) as pool:
        runs = [pool.submit(load.run, number) for number in range(len(USERS))]
        try:
            load.until_all_are_served()
            yield load
            load.until_all_are_served()
        finally:
            load.stopping.set()
            for run in runs:
                run.result()
    calls = (call for puppet in cluster.puppets.values() for call in puppet.calls("echo_write"))
    assert set(Counter(call["params"]["arguments"]["mark"] for call in calls).values()) == {1}

    def indexed():
        records = map(json.loads, cluster.get("/api/audit/export?outcome=ok&class=write").text.splitlines())
        counts = Counter(record.get("args", {}).get("mark") for record in records)
        return {counts[mark] for mark in load.answered} == {1}

    eventually(indexed)
    assert cluster.get("/api/audit/verify").json()["problems"] == []
    assert cluster.get("/api/audit/chains").json()["problems"] == []


def test_killing_a_replica_fails_only_its_calls_in_flight(cluster):
    with under_load(cluster) as load:
        cluster.kill(victim := cluster.home_of("user0"))
        first_afterwards = next(marks)
        load.until_all_are_served()
        victim.start()
    assert [failure for failure in load.failed if failure[0] > first_afterwards] == []
    cluster.until_whole()


def test_a_rolling_restart_fails_no_call(cluster, postgres):
    with under_load(cluster, ("local__echo_write", "web__echo_write", "held__echo_write")) as load:
        for replica in cluster.replicas:
            replica.stop()
            # It shipped its journal first.
            last = replica.journal_files()[-1]
            size = postgres.query(cluster.database, "SELECT size FROM journal_files WHERE name = %s", last.name)
            assert size == [(last.stat().st_size,)]
            replica.start()
            cluster.until_whole()
            load.until_all_are_served()
    assert load.failed == []


def test_calls_go_on_without_postgresql_and_what_needs_it_is_refused(cluster, postgres):
    with under_load(cluster) as load:
        postgres.stop()
        try:
            eventually(lambda: all(one["database_error"] for one in cluster.standing()))
            for caller, era in (("late", SESSION), ("later", STATELESS)):
                host = cluster.host(caller, era)
                host.text("local__remember", value=caller)
                assert {host.text("local__recall") for _ in range(6)} == {caller}
            assert "approvals cannot be stored now" in cluster.host("careful").refusal("web__destroy")
            refused = cluster.get("/api/audit")
            assert refused.status_code == 503 and "Check PostgreSQL" in refused.text
            assert "password" not in refused.text + cluster.run("block", "caller", "late", status=1).stderr
            assert cluster.get("/readyz").status_code == 200
            load.until_all_are_served()
        finally:
            postgres.start()
        cluster.until_whole()
    assert load.failed == []
    assert {host.text("local__recall") for _ in range(6)} == {"later"}


def test_without_redis_each_replica_enforces_its_share(cluster):
    with under_load(cluster) as load:
        cluster.redis.stop()
        try:
            eventually(lambda: not any(one["redis_up"] for one in cluster.standing()))
            for replica in cluster.replicas:
                host = replica.host()
                assert sum(not host.call("metered__echo").get("isError") for _ in range(9)) == 3
            host = cluster.host("frugal")
            assert sum(not host.call("web__echo").get("isError") for _ in range(9)) == 4
        finally:
            cluster.redis.start()
        cluster.until_whole()
    assert load.failed == []


def test_a_session_is_taken_over_whole_and_told_what_was_lost(cluster, postgres):
    host, ended = (cluster.host("mover", SESSION, capabilities={"elicitation": {}}) for _ in range(2))
    stateless, puppet = cluster.host("mover", capabilities={"elicitation": {}}), cluster.puppets["local"]
    host.text("local__remember", value="kept")
    host.result("logging/setLevel", {"level": "error"})
    host.result("resources/subscribe", {"uri": "wicket.local+note://shared"})
    ended.http.delete(ended.url, headers=ended.headers)
    params = {"name": "local__ask_write", "arguments": ASK}
    parked = stateless.round("tools/call", params)["result"]
    hanging = host.pool.submit(host.request, "tools/call", {"name": "local__hang_write"})
    eventually(lambda: puppet.calls("hang_write"))
    eventually(lambda: len(postgres.query(cluster.database, "SELECT 1 FROM sessions WHERE settings LIKE '%note%'")))
    cluster.kill(victim := cluster.home_of("mover"))

    # nginx answers for a replica that it was itself talking to.
    assert hanging.exception() or "Outcome unknown" in json.dumps(hanging.result())
    first, second = (host.call("local__recall")["content"] for _ in range(2))
    assert first[0]["text"] == "null" and NOTE in first[1]["text"] and second == first[:1]
    assert cluster.records("upstream_state_lost", caller="mover", server="local")
    assert host.call("local__echo")["structuredContent"]["client"]["elicitation"] == {"form": {}}
    host.text("local__log", level="info", data="below the level")
    assert host.notifications == []
    with host.stream() as events:
        assert next(event for event in events if "updated" in event["method"])
        host.text("local__announce", method="notifications/resources/updated", params={"uri": "note://shared/part"})
        assert next(events)["params"]["uri"] == "wicket.local+note://shared/part"
    assert ended.post(ended.message("ping")).status_code == 404
    answers = {
        "requestState": parked["requestState"],
        "inputResponses": dict.fromkeys(parked["inputRequests"], ACCEPTED),
    }
    assert "Outcome unknown" in text_of(stateless.round("tools/call", params | answers)["result"])
    assert len(puppet.calls("hang_write")) == len(puppet.calls("ask_write")) == 1
    victim.start()
    cluster.until_whole()


def test_a_stopping_replica_still_gets_the_answers_to_its_questions(cluster):
    asked, answers = queue.Queue(), queue.Queue()

    def answer(*_):
        asked.put(1)
        return answers.get(timeout=60)

    calls = []
    for era in ERAS:
        # Each has its own process, as one that is asking takes no other call.
        capable = {"elicitation": {"form": {}} | ({"url": {}} if era == SESSION else {})}
        host = cluster.host("asker", era, capabilities=capable, answer=answer)
        host.text("local__remember", value="kept")
        calls.append(host.begin("local__ask", **ASK))
        asked.get(timeout=30)
    (home := cluster.home_of("asker")).process.terminate()
    host = cluster.host("asker")
    eventually(lambda: NOTE in host.text("local__echo"))
    for _ in calls:
        answers.put(ACCEPTED)
    assert [json.loads(text_of(call.result())) for call in calls] == [[ACCEPTED]] * 2
    assert home.process.wait(40) == 0
    home.start()
    cluster.until_whole()


def test_a_frozen_replica_is_given_up_and_rejoins_without_its_callers(cluster):
    frozen, through = cluster.replicas[0], cluster.replicas[2].host("sleeper")
    direct = frozen.host("sleeper")
    direct.text("local__remember", value="old")
    assert through.text("local__recall") == "old"
    with direct.listening() as events:
        frozen.process.send_signal(signal.SIGSTOP)
        try:
            assert "Outcome unknown" in through.error("tools/call", {"name": "local__echo"})["message"]
            assert NOTE in through.text("local__remember", value="new")
            waiting = direct.begin("local__recall")
            cluster.replicas[2].http("POST", "/api/blocks", json={"kind": "caller", "name": "writer"})
            blocked = frozen.host("writer").begin("web__echo_write")
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        assert text_of(waiting.result()) == "new"
        assert "is blocked" in text_of(blocked.result())
        assert "Listen again" in list(events)[-1]["error"]["message"]
    cluster.until_whole()


def test_state_that_is_lost_while_postgresql_is_down_is_reported(cluster, postgres):
    host = (victim := cluster.replicas[2]).host("orphan", SESSION)
    host.text("local__remember", value="kept")
    host.url = cluster.url + "/mcp"
    postgres.stop()
    try:
        eventually(lambda: all(one["database_error"] for one in cluster.standing()))
        cluster.kill(victim)
        assert NOTE in host.text("local__recall")
    finally:
        postgres.start()
    victim.start()
    cluster.until_whole()
