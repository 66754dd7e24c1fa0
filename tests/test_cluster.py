"""Three replicas behind round-robin nginx behave as one gateway."""

import json
import re
import ssl
from collections import Counter

import httpx2
import pytest
from mcp import types

from tests.support.cluster import Cluster, Redis
from tests.support.gateway import eventually, key_of
from tests.support.hosts import ACCEPTED, ERAS, FORM, SESSION, text_of
from tests.support.servers import ROOT

ASK = {"method": "elicitation/create", "params": FORM}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    redis = Redis()
    made = Cluster(tmp_path_factory.mktemp("cluster"), postgres.new_database(), redis.url)
    made.cleanup.callback(redis.stop)
    made.puppets = {era: made.puppet(era, era) for era in ("session", "stateless")}
    made.puppets |= {"web": made.puppet("web", "stateless", "json"), "held": made.puppet("held", "session")}
    made.puppets["held"].entry |= {"replica": "r1", "env": {"FILES": "${server_dir}"}}
    web, made.hook = made.puppets["web"].entry, made.receiver()
    limited = {"metered": {**web, "rate_limit": "10/hour"}, "narrow": {**web, "concurrency": 2}}
    personas = {
        "careful": {"access": "destructive", "approve": ["destructive"]},
        "confirming": {"access": "destructive", "approve": ["destructive"], "approved_by": "caller"},
        "frugal": {"access": "read", "rate_limit": "4/hour"},
    }
    callers = {f"user{number}": {"persona": "admin"} for number in range(3)}
    try:
        yield made.serve(made.puppets | limited, personas=personas, callers=callers, webhooks=[{"url": made.hook.url}])
    finally:
        made.close()


def spread_callers(cluster):
    """One whose home is each replica."""
    for number, replica in enumerate(cluster.replicas):
        replica.host(f"user{number}").text("session__echo")
        assert cluster.home_of(f"user{number}") is replica
    return [cluster.host(f"user{number}") for number in range(3)]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("server", ["session", "stateless", "held"])
def test_a_callers_stateful_server_is_one_process_whichever_replica_is_asked(cluster, era, server):
    host = cluster.host(revision=era)
    host.text(f"{server}__remember", value=era)
    assert {host.text(f"{server}__recall") for _ in range(6)} == {era}
    assert cluster.host("other", era).text(f"{server}__recall") == "null"


@pytest.mark.anyio
@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("server", ["session", "stateless", "web", "held"])
async def test_elicitation_works_in_every_pairing_of_eras(cluster, era, server):
    async def answer(_context, _params):
        return types.ElicitResult(**ACCEPTED)

    async with cluster.client(revision=era, elicitation_callback=answer) as client:
        result = await client.call_tool(f"{server}__ask", {**ASK, "times": 3})
    assert [item["content"] for item in json.loads(result.content[0].text)] == [ACCEPTED["content"]] * 3


def test_a_stateless_call_to_a_stateless_server_is_served_where_it_arrives(cluster):
    host = cluster.host("writer")
    for _ in range(6):
        host.text("web__echo")
    assert [len(replica.records(caller="writer", name="web__echo")) for replica in cluster.replicas] == [2, 2, 2]


@pytest.mark.parametrize("era", ERAS)
def test_notifications_progress_and_cancelling_cross_replicas(cluster, era):
    host, puppet = cluster.host(revision=era), cluster.puppets["session"]
    for _ in range(3):
        with host.listening("wicket.session+note://shared") as events:
            host.text("session__announce", method="notifications/resources/updated", params={"uri": "note://shared"})
            assert (
                next(e for e in events if "updated" in e["method"])["params"]["uri"] == "wicket.session+note://shared"
            )
        host.result(
            "tools/call", {"name": "session__progress", "arguments": {"steps": 3}, "_meta": {"progressToken": 1}}
        )
        began, stopped = len(puppet.calls("hang")), len(puppet.seen("(stopped)"))
        with host.abandoned(message := host.message("tools/call", {"name": "session__hang"})):
            eventually(lambda began=began: len(puppet.calls("hang")) > began)
            if era == SESSION:
                host.notify("notifications/cancelled", {"requestId": message["id"]})
        eventually(lambda stopped=stopped: len(puppet.seen("(stopped)")) > stopped)
    assert [note["params"]["progress"] for note in host.notifications] == [1, 2, 3] * 3


def test_a_session_is_its_callers_alone_and_stays_ended(cluster):
    host = cluster.host(revision=SESSION)
    given, ping = host.headers["Mcp-Session-Id"], host.message("ping")
    for headers in ({"Authorization": f"Bearer {key_of('other')}"}, {"Mcp-Session-Id": "another" + given}):
        assert {host.post(ping, headers=headers).status_code for _ in range(3)} == {404}
    assert host.http.delete(host.url, headers=host.headers).status_code == 200
    assert {host.post(ping).status_code for _ in range(3)} == {404}


def test_the_older_transport_works_through_any_replica(cluster):
    signed_in = httpx2.Client(headers={"Authorization": f"Bearer {key_of('admin')}"}, trust_env=False)
    with signed_in as http, http.stream("GET", cluster.url + "/sse") as stream:
        data = (line[6:] for line in stream.iter_lines() if line.startswith("data: "))
        address = cluster.url + "/sse" + next(data)
        for number in range(3):
            assert http.post(address, json={"jsonrpc": "2.0", "id": number, "method": "ping"}).status_code == 202
            assert json.loads(next(data))["id"] == number


def test_an_approval_given_at_one_replica_is_used_once_at_any(cluster):
    waiting = [replica.host("careful").begin("web__destroy", what="a") for replica in cluster.replicas]
    (request,) = eventually(lambda: cluster.get("/api/approvals").json())
    assert cluster.http("POST", f"/api/approvals/{request['id']}/approve").status_code == 200
    (again,) = eventually(lambda: cluster.get("/api/approvals").json())
    cluster.run("approvals", "deny", again["id"])
    assert Counter(bool(call.result().get("isError")) for call in waiting) == {False: 1, True: 2}
    assert len(cluster.puppets["web"].calls("destroy")) == 1


def test_a_confirmation_cannot_be_replayed_at_another_replica(cluster):
    params, capable = {"name": "session__destroy"}, {"elicitation": {}}
    asked = cluster.host("confirming", capabilities=capable).round("tools/call", params)["result"]
    params |= {"requestState": asked["requestState"], "inputResponses": {"confirm": {"action": "accept"}}}
    answers = [r.host("confirming", capabilities=capable).round("tools/call", params) for r in cluster.replicas]
    assert ["result" in answer for answer in answers] == [True, False, False]


def test_a_block_made_from_any_machine_holds_on_every_replica(cluster):
    hosts = [replica.host("reader") for replica in cluster.replicas]
    cluster.run("block", "caller", "reader")
    eventually(lambda: all(host.call("web__echo").get("isError") for host in hosts))
    cluster.run("unblock", "caller", "reader")
    eventually(lambda: not any(host.call("web__echo").get("isError") for host in hosts))
    assert [record["name"] for record in cluster.json("audit", "list", "--text", "reader") if record["type"] == "block"]


def test_limits_are_exact_with_redis(cluster):
    for caller, tool, allowed in (("admin", "metered__echo", 10), ("frugal", "web__echo", 4)):
        calls = [cluster.replicas[0].host(caller).begin(tool) for _ in range(8)]
        calls += [cluster.host(caller).begin(tool) for _ in range(12)]
        assert sum(not call.result().get("isError") for call in calls) == allowed
    web, hosts = cluster.puppets["web"], [replica.host() for replica in cluster.replicas]
    running = [host.begin("narrow__hang") for host in hosts[:2]]
    eventually(lambda: len(web.calls("hang")) == 2)
    assert all("Too many calls at once" in host.refusal("narrow__echo") for host in hosts)
    hosts[0].text("web__release")
    assert [text_of(call.result()) for call in running] == ["released"] * 2
    eventually(lambda: not hosts[2].call("narrow__echo").get("isError"))


def test_a_held_server_runs_on_its_replica_and_takes_writes_one_at_a_time(cluster):
    hosts, puppet = spread_callers(cluster), cluster.puppets["held"]
    folders = {json.loads(host.text("held__env"))["FILES"] for host in hosts}
    assert len(folders) == 1 and folders.pop().startswith(str(cluster.replicas[1].state))
    first = hosts[0].begin("held__hang_write")
    eventually(lambda: puppet.calls("hang_write"))
    queued = [host.begin("held__echo_write") for host in hosts[1:]]
    eventually(lambda: len(cluster.records("intent", name="held__echo_write")) == 2)
    assert all(host.text("held__echo") for host in hosts) and puppet.calls("echo_write") == []
    hosts[0].text("held__release")
    assert not any(call.result().get("isError") for call in (first, *queued))
    assert "exited with status 3" in hosts[2].refusal("held__crash_write")
    assert "only on the replica r1" in cluster.run("call", "-p", "admin", "held__echo", status=1).stdout


def test_one_dashboard_shows_and_verifies_every_replica(cluster):
    spread_callers(cluster)
    cluster.host(revision=SESSION).request("tools/call", {"name": "nul\0name"})
    with httpx2.Client(base_url=cluster.url, trust_env=False, follow_redirects=True) as browser:
        browser.post("/ui/sign-in", data={"key": key_of("admin")})
        for path in ("", "/servers", "/servers/session", "/audit", "/access", "/approvals", "/callers/user0") * 2:
            page = browser.get(f"/ui{path}")
            assert (page.status_code, page.url.path) == (200, f"/ui{path}")
        assert all(f"<b>r{number}</b>" in browser.get("/ui/servers").text for number in range(3))
        eventually(lambda: all(f'"user{n}"' in browser.get("/ui/audit/export").text for n in range(3)))
        csrf = re.search(r'name="csrf" value="([^"]+)', page.text)[1]
        assert "The journal is intact" in browser.post("/ui/verify", data={"csrf": csrf}).text
    eventually(lambda: cluster.get("/api/audit?text=nul").json()["records"][0:1])
    eventually(lambda: cluster.get("/api/servers/session").json()["connections"] >= 3)
    assert [status["name"] for status in cluster.json("status")] == ["r0", "r1", "r2"]
    alerts = (ROOT / "config/prometheus-alerts.yaml").read_text()
    assert [cluster.metric(name) for name in re.findall(r"wicket_cluster_\w+", alerts)] == [1, 1]


def test_drift_that_every_replica_sees_is_announced_once(cluster):
    cluster.puppets["web"].change_tool("big", description="Changed")
    cluster.host().text("web__announce", method="notifications/tools/list_changed")
    eventually(lambda: len(cluster.records("drift", server="web")) == 3)
    cluster.host("careful").begin("web__destroy", what="b")
    eventually(lambda: any(b'"b"' in json.dumps(item).encode() for item in cluster.get("/api/approvals").json()))
    cluster.each(lambda replica: replica.stop())
    assert sum(b"web differs" in body for _, body in cluster.hook.posts) == 1
    cluster.each(lambda replica: replica.start())
    cluster.until_whole()


def test_only_a_replica_can_use_the_channel_between_them(cluster, postgres):
    ((address,), *_) = postgres.query(cluster.database, "SELECT address FROM replicas")
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    for scheme in ("http", "https"):
        with pytest.raises(httpx2.TransportError):
            httpx2.get(f"{scheme}://{address}/replica/stopping", verify=context, trust_env=False)
    claimed = {"wicket-copy": "1", "wicket-client": "192.0.2.1"}
    assert {cluster.http("POST", "/mcp", None, claimed).status_code for _ in range(3)} == {401}
    assert {record["address"] for record in cluster.records("sign_in_failed")} == {"127.0.0.1"}
