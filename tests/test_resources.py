"""Which server a URI leads to."""

import json

import pytest

from tests.support.servers import tool

APP = tool(
    "app", _meta={"ui": {"resourceUri": "ui://app/main", "visibility": ["app"]}, "ui/resourceUri": "ui://app/main"}
)


@pytest.fixture(scope="module")
def wicket(module_wicket):
    resources = [{"uri": "note://shared", "name": "shared"}, {"uri": "note://only-a", "name": "own"}]
    module_wicket.a = module_wicket.puppet("a", more_tools=[APP], resources=resources)
    module_wicket.b = module_wicket.puppet(
        "b", "session", resourceTemplates=[{"uriTemplate": "row://{id}", "name": "row"}]
    )
    servers = {
        "a": module_wicket.a,
        "b": module_wicket.b,
        "bare": {**module_wicket.puppet("bare", resources=[]).entry, "prefix": ""},
    }
    personas = {"both": {"servers": ["a", "b"]}, "onlyb": {"servers": ["b"]}}
    return module_wicket.serve(servers, personas=personas)


def read(host, uri):
    return host.result("resources/read", {"uri": uri})["contents"][0]["text"]


def test_two_servers_may_offer_one_uri(wicket):
    host = wicket.host("both")
    uris = [item["uri"] for item in host.result("resources/list")["resources"] if item["name"] == "shared"]
    assert [read(host, uri) for uri in uris] == ["a: note://shared", "b: note://shared"]


def test_a_servers_own_spelling_resolves_only_when_it_is_unambiguous(wicket):
    assert read(wicket.host("both"), "note://only-a") == "a: note://only-a"
    assert "Several servers" in wicket.host("both").error("resources/read", {"uri": "note://shared"})["message"]
    assert read(wicket.host("onlyb"), "note://shared") == "b: note://shared"


def test_a_template_leads_to_its_owner(wicket):
    host = wicket.host("both")
    (template,) = host.result("resources/templates/list")["resourceTemplates"]
    assert [read(host, uri) for uri in (template["uriTemplate"].replace("{id}", "7"), "row://7")] == ["b: row://7"] * 2


def test_a_uri_is_never_tried_on_a_server_that_does_not_own_it(wicket):
    assert wicket.host("both").error("resources/read", {"uri": "note://nobodys"})
    assert wicket.host("onlyb").error("resources/read", {"uri": "wicket.a+note://nobodys"})
    assert "nobodys" not in json.dumps(wicket.a.seen() + wicket.b.seen())


@pytest.mark.parametrize(("name", "owner"), [("b__reply", "b"), ("reply", "bare")])
def test_links_and_embedded_resources_can_be_read_back(wicket, name, owner):
    content = [
        {"type": "resource_link", "uri": f"note://{owner}-linked", "name": "l"},
        {"type": "resource", "resource": {"uri": f"note://{owner}-embedded", "text": "see note://x"}},
        {"type": "resource_link", "uri": f"https://example.com/{owner}", "name": "w"},
    ]
    host = wicket.host()
    link, embedded, web = returned = host.call(name, raw=json.dumps({"content": content}))["content"]
    assert (returned == content) == (owner == "bare")
    assert (web, embedded["resource"]["text"]) == (content[2], "see note://x")
    texts = [read(host, uri) for uri in (link["uri"], embedded["resource"]["uri"], web["uri"])]
    assert texts == [f"{owner}: note://{owner}-linked", f"{owner}: note://{owner}-embedded", f"{owner}: {web['uri']}"]


def test_an_app_keeps_its_scheme_and_is_readable(wicket):
    ui = {"io.modelcontextprotocol/ui": {"mimeTypes": ["text/html;profile=mcp-app"]}}
    host = wicket.host("both", capabilities={"extensions": ui})
    meta = host.tools()["a__app"]["_meta"]
    assert meta["ui"]["resourceUri"].startswith("ui://") and meta["ui"]["visibility"] == ["app"]
    assert read(host, meta["ui"]["resourceUri"]) == read(host, meta["ui/resourceUri"]) == "a: ui://app/main"
    assert host.call("a__app")["structuredContent"]["client"]["extensions"] == ui
