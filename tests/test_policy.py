"""Who sees and may call what, and under which names."""

import json
import re

import pytest

from tests.support.hosts import ERAS, SESSION, STATELESS, text_of
from tests.support.servers import tool

ODD_NAMES = ["a__b", "server:tool.v2", "server_tool_v2", "n" * 70, "n" * 69 + "m", "naïve"]
RICH = {
    "name": "rich",
    "title": "Rich",
    "annotations": {"readOnlyHint": "true", "novel": 1},
    "icons": [{"src": "data:image/png;base64,AA=="}],
    "inputSchema": {
        "type": "object",
        "oneOf": [{"required": ["a"]}, {"required": ["b"]}],
        "properties": {"a": {"$ref": "#/$defs/n"}, "b": {"type": "array", "items": {"$ref": "#/$defs/n"}}},
        "$defs": {"n": {"type": "integer", "maximum": 9007199254740993}},
    },
    "outputSchema": {"type": "object"},
    "_meta": {"x/y": None},
}
REMOTE_REF = tool("remote", inputSchema={"type": "object", "properties": {"a": {"$ref": "http://127.0.0.1:9/s.json"}}})


@pytest.fixture(scope="module")
def wicket(module_wicket):
    one = module_wicket.one = module_wicket.puppet(
        "one", more_tools=[*map(tool, ODD_NAMES), RICH, REMOTE_REF], page=7, instructions="Use one."
    )
    two = module_wicket.puppet("two", instructions="Use two.")
    servers = {
        "one": {
            **one.entry,
            "deny": ["crash*"],
            "classify": {"env": "destructive"},
            "resources": {"deny": "file:///etc/*"},
        },
        "two": {**two.entry, "prefix": "tix", "allow": ["echo*", "destroy"]},
        "off": {"command": "absent", "enabled": False},
    }
    personas = {
        "narrow": {"access": "write", "servers": ["two"], "allow": ["tix__echo*", "tix__destroy"], "deny": ["*_write"]},
        "quiet": {"prompts": {"deny": "one__*"}, "resources": {"allow": "note://open/*"}},
    }
    return module_wicket.serve(servers, personas=personas)


def test_listing_is_whole_on_one_page_and_starts_nothing(wicket):
    earlier = len(wicket.one.seen())
    listed = wicket.host("admin").result("tools/list")
    assert "nextCursor" not in listed
    assert sum(item["name"].startswith("one__") for item in listed["tools"]) == len(wicket.one.offer["tools"]) - 2
    assert len(wicket.one.seen()) == earlier


@pytest.mark.parametrize(
    ("caller", "expected"),
    [
        ("reader", {"tix__echo"}),
        ("writer", {"tix__echo", "tix__echo_write"}),
        ("admin", {"tix__echo", "tix__echo_write", "tix__destroy"}),
    ],
)
def test_access_follows_the_class(wicket, caller, expected):
    names = wicket.host(caller).tools().keys()
    assert {name for name in names if name.startswith("tix__")} == expected
    assert ("one__env" in names) == (caller == "admin")


def test_a_personas_allow_only_narrows_and_its_deny_wins(wicket):
    assert list(wicket.host("narrow").tools()) == ["tix__echo"]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(
    ("caller", "name", "rule"),
    [
        ("reader", "one__destroy", "personas.reader.access"),
        ("admin", "one__crash", "servers.one.deny"),
        ("admin", "tix__env", "servers.two.allow"),
        ("narrow", "one__echo", "personas.narrow.servers"),
        ("narrow", "tix__echo_write", "personas.narrow.deny"),
    ],
)
def test_a_hidden_tool_answers_as_one_that_does_not_exist(wicket, era, caller, name, rule):
    host = wicket.host(caller, era)
    hidden, absent = (host.error("tools/call", {"name": asked}) for asked in (name, "nothing"))
    assert hidden == {"code": -32602, "message": absent["message"].replace("nothing", name)}
    assert wicket.records(caller=caller, name=name, protocol=era)[0]["rule"] == rule


def test_odd_names_are_legal_unique_and_callable(wicket):
    host = wicket.host()
    by_upstream_name = {row["upstream_name"]: row["name"] for row in wicket.json("tools") if row["server"] == "one"}
    for name in ODD_NAMES:
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,50}", by_upstream_name[name])
        assert json.loads(host.text(by_upstream_name[name]))["params"]["name"] == name


@pytest.mark.parametrize("era", ERAS)
def test_only_the_name_of_a_definition_and_what_clients_refuse_change(wicket, era):
    assert wicket.host("reader", era).tools()["one__rich"] == {
        **RICH,
        "name": "one__rich",
        "annotations": {"readOnlyHint": True, "novel": 1},
    }


def test_wrong_arguments_name_the_field_and_never_reach_the_server(wicket):
    assert 'b[1]: the value is not of type "integer"' in wicket.host().refusal("one__rich", b=[1, "two"])
    assert not wicket.one.calls("rich")


def test_a_remote_reference_is_ignored(wicket):
    assert json.loads(wicket.host().text("one__remote", a=1))["params"]["arguments"] == {"a": 1}


def test_one_server_is_served_unprefixed_under_the_same_policy(wicket):
    host = wicket.host("narrow", path="/mcp/two")
    assert list(host.tools()) == ["echo"]
    assert json.loads(text_of(host.call("echo")))["params"]["name"] == "echo"
    assert host.error("tools/call", {"name": "echo_write"})["code"] == -32602
    assert host.result("resources/list")["resources"][0]["uri"] == "note://shared"
    statuses = {wicket.http("POST", f"/mcp/{server}", "narrow").status_code for server in ("one", "off", "none")}
    assert statuses == {404}


def test_instructions_are_merged_from_the_callers_own_servers(wicket):
    assert re.search(
        r"one__.*\nUse one\.\n\n.*tix__.*\nUse two\.", wicket.host(revision=SESSION).welcome["instructions"]
    )
    assert "Use one" not in wicket.host("narrow", STATELESS).result("server/discover")["instructions"]


def test_prompts_and_resources_have_lists_of_their_own(wicket):
    host = wicket.host("quiet")
    assert [prompt["name"] for prompt in host.result("prompts/list")["prompts"]] == ["tix__greet"]
    assert host.error("prompts/get", {"name": "one__greet"})["code"] == -32602
    assert host.result("resources/list")["resources"] == []
    assert host.result("resources/read", {"uri": "wicket.one+note://open/a"})["contents"]
    assert host.error("resources/read", {"uri": "wicket.one+note://open/../shared"})


@pytest.mark.parametrize(
    "uri", ["file:///etc/passwd", "file:///tmp/../etc/passwd", "file:///%65tc/passwd", "FILE:///etc/x"]
)
def test_a_denied_resource_is_denied_however_it_is_spelled(wicket, uri):
    assert wicket.host().error("resources/read", {"uri": f"wicket.one+{uri}"})["message"] == "Resource not found"


def test_a_caller_cannot_add_metric_labels(wicket):
    wicket.host().error("tools/call", {"name": "invented-name"})
    wicket.host().error("invented/method")
    assert "invented" not in wicket.get("/metrics").text
