"""Passing chosen headers of a host on to a server."""

import json

import httpx2
import pytest
from pydantic import ValidationError

from gateway.config.servers import Server
from gateway.protocol.revisions import LATEST_SESSION, STATELESS
from tests.support.cluster import Cluster
from tests.support.gateway import key_of

FORWARDING = {"forward_headers": ["X-Tenant"], "headers": {"X-TENANT": "default"}}


@pytest.fixture(scope="module")
def gateway(module_wicket):
    made = module_wicket
    kinds = {"old": ("session", "sse"), "session": ("session", "json"), "stateless": ("stateless", "json")}
    made.puppets = {name: made.puppet(name, *kind) for name, kind in kinds.items()}
    servers = {name: puppet.entry | FORWARDING for name, puppet in made.puppets.items()}
    return made.serve(servers | {"plain": made.puppets["stateless"].entry})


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
