"""Passing chosen headers of a host on to a server."""

import json

import httpx2
import pytest
from pydantic import ValidationError

from gateway.config.servers import Server
from gateway.protocol.revisions import LATEST_SESSION, STATELESS
from tests.support.cluster import Cluster
from tests.support.gateway import key_of
from tests.support.hosts import ACCEPTED, FORM

FORWARDING = {"forward_headers": ["X-Tenant", "X-Api-Key"], "headers": {"X-TENANT": "default"}}


@pytest.fixture(scope="module")
def gateway(module_wicket):
    made = module_wicket
    kinds = {"old": ("session", "sse"), "session": ("session", "json"), "stateless": ("stateless", "json")}
    made.puppets = {name: made.puppet(name, *kind) for name, kind in kinds.items()}
    servers = {name: puppet.entry | FORWARDING for name, puppet in made.puppets.items()}
    held = {"access": "destructive", "approve": ["destructive"]}
    return made.serve(
        servers | {"plain": made.puppets["stateless"].entry},
        personas={"held": held, "trusted": held | {"approved_by": "caller"}},
        approvals={"wait": "10ms"},
    )


def lowered(headers):
    return {name.lower(): value for name, value in headers.items()}


def sent_to(server, host, **arguments):
    return lowered(host.call(f"{server}__echo", **arguments)["structuredContent"]["headers"])


@pytest.mark.parametrize("revision", [STATELESS, LATEST_SESSION])
@pytest.mark.parametrize("server", ["old", "session", "stateless"])
def test_each_request_carries_its_own_hosts_value(gateway, server, revision):
    hosts = [
        ("a", gateway.host("admin", revision, headers={"X-Tenant": "a", "X-Other": "1", "Cookie": "c=1"})),
        ("b", gateway.host("admin", revision, headers={"X-Tenant": "b"})),
        ("c", gateway.host("other", revision, headers={"X-Tenant": "c"})),
        ("default", gateway.host("other", revision)),
    ]
    for tenant, call in [(tenant, host.pool.submit(sent_to, server, host)) for tenant, host in hosts * 5]:
        assert call.result()["x-tenant"] == tenant
        assert not call.result().keys() & {"authorization", "cookie", "x-other"}
    assert "x-tenant" not in sent_to("plain", hosts[0][1])


def test_a_servers_session_has_one_value_from_its_start(gateway):
    for tenant in "de":
        sent_to("session", gateway.host(headers={"X-Tenant": tenant}))
    puppet = gateway.puppets["session"]
    assert {"default", "d", "e"} <= {lowered(seen["headers"])["x-tenant"] for seen in puppet.seen("initialize")}
    sent = [lowered(seen["headers"]) for seen in puppet.seen()]
    pairs = {(headers["mcp-session-id"], headers["x-tenant"]) for headers in sent if "mcp-session-id" in headers}
    assert len(pairs) == len(dict(pairs))


def test_resources_listed_under_one_value_are_not_shown_under_another(gateway):
    for tenant in "fg":
        gateway.puppets["stateless"].change(resources=[{"uri": f"note://{tenant}", "name": tenant}])
        listed = gateway.host(path="/mcp/stateless", headers={"X-Tenant": tenant}).result("resources/list")
        assert [item["name"] for item in listed["resources"]] == [tenant]


def requested(gateway, host, what):
    assert "Repeat it later" in host.refusal("stateless__destroy", what=what)
    return gateway.records()[-1]["approval"]


def test_an_approval_and_its_grant_are_for_the_values_that_the_approver_saw(gateway):
    test, live, none = (gateway.host("held", headers=sent) for sent in ({"X-Tenant": "test"}, {"X-Tenant": "live"}, {}))
    approval = requested(gateway, test, "first")
    assert "header x-tenant: test" in gateway.run("approvals", "list").stdout
    gateway.http("POST", f"/api/approvals/{approval}/approve", json={"for": "10m"})
    assert approval not in {requested(gateway, host, "first") for host in (live, none)}
    for what in ("first", "second"):
        test.text("stateless__destroy", what=what)
    (grant,) = gateway.http("GET", "/api/grants").json()
    assert (grant["tool"], grant["headers"]) == ("stateless__destroy", {"x-tenant": "test"})
    with httpx2.Client(base_url=gateway.url, trust_env=False, timeout=30) as browser:
        browser.post("/ui/sign-in", data={"key": key_of("admin")})
        # Once for the grant, and once for the call that still waits.
        assert browser.get("/ui/approvals").text.count("x-tenant") == 2
    assert "shorter" in gateway.host("held", headers={"X-Tenant": "x" * 600}).refusal("stateless__destroy")


def test_values_that_are_masked_alike_are_still_told_apart(gateway):
    first, second = (gateway.host("held", headers={"X-Api-Key": key}) for key in ("opens-one", "opens-two"))
    gateway.http("POST", f"/api/approvals/{requested(gateway, first, 'key')}/approve", json={"for": "10m"})
    requested(gateway, second, "key")
    first.text("stateless__destroy", what="key")
    assert "opens-" not in gateway.run("approvals", "list", "--all").stdout + json.dumps(gateway.records())


def test_the_record_says_the_values_that_its_server_was_sent(gateway):
    host = gateway.host(headers={"X-Tenant": b"caf\xe9 ghp_" + b"a1B2" * 9})
    host.call("stateless__echo")
    assert gateway.records()[-1]["headers"]["x-tenant"].startswith("caf\\xe9 [")
    host.call("plain__echo")
    assert "headers" not in gateway.records()[-1]


@pytest.mark.parametrize(
    ("caller", "tool"), [("trusted", "stateless__destroy"), ("admin", "stateless__ask"), ("admin", "session__ask")]
)
def test_a_call_is_not_continued_under_another_value(gateway, caller, tool):
    own, other = (gateway.host(caller, capabilities={"elicitation": {}}, headers={"X-Tenant": each}) for each in "jk")
    call = {"name": tool, "arguments": {} if caller == "trusted" else {"method": "elicitation/create", "params": FORM}}
    asked = own.round("tools/call", call)["result"]
    assert ("Header x-tenant: j" in json.dumps(asked)) == (caller == "trusted")
    call |= {"requestState": asked["requestState"], "inputResponses": dict.fromkeys(asked["inputRequests"], ACCEPTED)}
    assert "Invalid or expired" in other.round("tools/call", call)["error"]["message"]
    assert own.round("tools/call", call)["result"]["content"]


def test_a_task_is_not_found_under_another_value(gateway):
    tasks = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
    made = json.dumps({"resultType": "task", "taskId": "1", "status": "working"})
    gateway.puppets["stateless"].change(raw={"tasks/get": json.dumps({"taskId": "1", "status": "working"})})
    hosts = [gateway.host(capabilities=tasks, headers=sent) for sent in ({"X-Tenant": "l"}, {"X-Tenant": "m"}, {})]
    ids = [{"taskId": host.call("stateless__reply", raw=made)["taskId"]} for host in hosts]
    for host, own in zip(hosts, ids, strict=True):
        assert [task for task in ids if "result" in host.request("tasks/get", task)] == [own]
    elsewhere = {"taskId": hosts[0].call("plain__reply", raw=made)["taskId"]}
    assert hosts[1].result("tasks/get", elsewhere)["status"] == "working"


def test_a_callers_many_values_cost_only_their_own_connections(wicket):
    puppet = wicket.puppet("web", "session", "json")
    wicket.serve({"web": puppet.entry | FORWARDING}, limits={"connections": 4, "connections_per_caller": 2})
    other = wicket.host("other")
    session = sent_to("web", other)["mcp-session-id"]
    own = wicket.host(headers={"X-Tenant": "first"})
    own.call("web__destroy")
    for tenant in "nopqrs":
        assert len(wicket.host(headers={"X-Tenant": tenant}).call("web__echo")["content"]) == 1
    assert sent_to("web", other)["mcp-session-id"] == session
    assert "to make room" in own.call("web__echo")["content"][-1]["text"]


def test_a_hosts_session_cannot_change_its_value(gateway):
    host = gateway.host(revision=LATEST_SESSION, headers={"X-Tenant": "a"})
    refused = host.post(host.message("tools/call", {"name": "session__echo"}), headers={"X-Tenant": "b"})
    assert refused.status_code == 404 and "has changed" in refused.text


def test_a_host_on_the_older_transport_has_its_value_forwarded(gateway):
    signed_in = httpx2.Client(headers={"Authorization": f"Bearer {key_of('admin')}"}, trust_env=False)
    with signed_in as http, http.stream("GET", gateway.url + "/sse") as stream:
        data = (line[6:] for line in stream.iter_lines() if line.startswith("data: "))
        address = gateway.url + "/sse" + next(data)

        def ask(tenant, method, **params):
            message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            http.post(address, json=message, headers={"X-Tenant": tenant})
            return json.loads(next(data))

        ask("h", "initialize", protocolVersion=LATEST_SESSION)
        echoed = ask("h", "tools/call", name="stateless__echo")["result"]["structuredContent"]
        assert lowered(echoed["headers"])["x-tenant"] == "h"
        assert "has changed" in ask("i", "tools/call", name="stateless__echo")["error"]["message"]


def test_the_value_follows_a_request_to_another_replica(tmp_path, postgres):
    cluster = Cluster(tmp_path, postgres.new_database(), size=2)
    try:
        cluster.serve({"web": cluster.puppet("web", "stateless", "json").entry | FORWARDING})
        host = cluster.host(revision=LATEST_SESSION, headers={"X-Tenant": "a"})
        assert {sent_to("web", host)["x-tenant"] for _ in range(4)} == {"a"}
        cluster.home_of("admin").stop()
        assert sent_to("web", host)["x-tenant"] == "a"
    finally:
        cluster.close()


@pytest.mark.parametrize(
    "settings",
    [
        *(
            {"forward_headers": [name]}
            for name in ("Authorization", "Cookie", "Proxy-Authorization", "TE", "Mcp_Session_Id", "Host", "X-*")
        ),
        {"forward_headers": ["X-Key"], "auth": {"type": "user_token", "header": "x-key"}},
        {"forward_headers": ["X-Tenant"], "isolation": "shared"},
    ],
)
def test_what_must_not_be_forwarded_is_refused(settings):
    with pytest.raises(ValidationError, match=r"never forwarded|in full|sets the header|cannot share"):
        Server.model_validate({"url": "https://example.com/mcp", **settings})
