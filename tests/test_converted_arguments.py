"""Arguments that come in the wrong form, as SDK servers take them."""

import json

import pytest

from tests.support.gateway import Gateway
from tests.support.hosts import ERAS, text_of
from tests.support.servers import tool

SCHEMA = {
    "type": "object",
    "additionalProperties": False,
    "properties": {
        "n": {"type": "integer"},
        "x": {"type": "number"},
        "force": {"type": "boolean"},
        "text": {"type": "string", "maxLength": 5},
        "maybe": {"anyOf": [{"$ref": "#/$defs/point"}, {"type": "null"}]},
        "list": {"type": "array", "items": {"type": "integer"}},
        "map": {"type": "object", "additionalProperties": {"type": "integer"}},
        "level": {"enum": [1, 2]},
        "version": {"const": 2},
        "either": {"type": ["string", "integer"]},
        "unclear": {"anyOf": [{"properties": {name: {"type": "integer"}}} for name in "ab"]},
    },
    "$defs": {"point": {"type": "object", "properties": {"y": {"type": "number"}}, "required": ["y"]}},
}
MIRRORED = {"type": "object", "properties": {"n": {"type": "integer", "x-mcp-header": "N"}}}
UNTYPED = {"type": "object", "properties": {"force": {"type": "bool"}, "n": {"type": "int"}, "x": {"type": "int"}}}
BARE = {"type": "object", "properties": {"force": "boolean", "n": "how many"}}
CAPITALISED = {"type": "object", "properties": {"force": "Boolean"}}
TOPLESS = {"properties": {"branch": {"type": ["string", "null"]}}}
HOOK = """
from gateway.hooks import Denied, Hook

class Thirteen(Hook):
    def before_call(self, call):
        if call.arguments.get("n") == 13:
            raise Denied("unlucky")
"""


@pytest.fixture(scope="module", params=[[], ["toolCallId"]], ids=["plain", "ignoring"])
def wicket(request, tmp_path_factory):
    wicket = Gateway(tmp_path_factory.mktemp("gateway"))
    tools = [tool(name, inputSchema=SCHEMA) for name in ("typed", "lax", "fixed")]
    tools += [
        tool("mirror", inputSchema=MIRRORED),
        tool("untyped", inputSchema=UNTYPED),
        tool("bare", inputSchema=BARE),
        tool("capitalised", inputSchema=CAPITALISED),
        tool("topless", inputSchema=TOPLESS),
    ]
    server = {
        **wicket.puppet(transport="json", tools=tools).entry,
        "audit_args": ["n", "force"],
        "tools": {"lax": {"check_args": False}, "fixed": {"args": {"n": 1}}},
        "rules": [
            {"when": "has(args.force) && args.force == true", "then": "deny", "reason": "No force."},
            {"when": "has(args.n) && args.n == 99", "then": "approve"},
            {"tools": ["topless"], "when": "has(args.branch) && args.branch.startsWith('main')", "then": "deny"},
        ],
    }
    (wicket.folder / "unlucky.py").write_text(HOOK)
    yield wicket.serve(
        {"p": server},
        personas={"seeker": {"catalog": "search"}},
        hooks=[{"use": "unlucky:Thirteen"}],
        ignore_args=request.param,
        approvals={"wait": "10ms"},
        tests=[{"persona": "admin", "tool": "p__typed", "args": {"force": "True", "x": None}, "expect": "deny"}],
    )
    wicket.close()


def forwarded(host, name, /, **arguments):
    return json.loads(host.text(name, **arguments))["params"]["arguments"]


@pytest.mark.parametrize(
    ("sent", "judged"),
    [
        ({"n": "10", "force": "false", "text": "10"}, {"n": 10, "force": False, "text": "10"}),
        ({"maybe": '{\n"y": "1.5"}', "list": '["1", 2]'}, {"maybe": {"y": 1.5}, "list": [1, 2]}),
        ({"n": None, "maybe": None, "either": "1"}, {"maybe": None, "either": "1"}),
        ({"level": "2", "version": "2", "map": {"7": "1"}}, {"level": 2, "version": 2, "map": {"7": 1}}),
    ],
)
def test_arguments_with_one_meaning_are_converted(wicket, sent, judged):
    for era in ERAS:
        assert forwarded(wicket.host(revision=era), "p__typed", **sent) == judged


@pytest.mark.parametrize(
    "sent",
    [
        {"n": "1.5"},
        {"n": "ten"},
        {"text": 10},
        {"list": [None]},
        {"map": {"a": None}},
        {"maybe": {"y": None}},
        {"map": '{"a": 1, "a": 2}'},
        {"maybe": '{"y": 1, "z": ' + "[" * 200 + "]" * 200 + "}"},
        {"unclear": {"a": "1", "b": "2"}},
    ],
)
def test_others_are_refused_and_the_record_names_the_setting(wicket, sent):
    assert "Invalid arguments" in wicket.host().refusal("p__typed", **sent)
    assert "`check_args: false`" in wicket.records()[-1]["reason"]


def test_digits_and_valid_arguments_are_kept(wicket):
    host, digits = wicket.host(), "0.12345678901234567890120"
    message = host.message("tools/call", {"name": "p__typed", "arguments": "HERE"})
    for sent, wanted in (
        (f'{{"x": "{digits}", "maybe": {{"y" : 1.10}}}}', f'{{"x":{digits},"maybe":{{"y" : 1.10}}}}'),
        ('{ "x" : 1.10e0 }', '{ "x" : 1.10e0 }'),
    ):
        assert wanted in text_of(host.post(message, json.dumps(message).replace('"HERE"', sent)).json()["result"])


def test_rules_hooks_records_and_approvals_see_what_is_forwarded(wicket):
    host = wicket.host()
    for name in ("p__typed", "p__lax", "p__untyped"):
        assert "No force." in host.refusal(name, force="true")
    assert "unlucky" in host.refusal("p__typed", n="13")
    assert host.refusal("p__typed", n="99", x=None) == host.refusal("p__typed", n=99)
    converted, plain = wicket.records()[-2:]
    assert converted["args"] == {"n": 99}
    assert (converted["args_digest"], converted["approval"]) == (plain["args_digest"], plain["approval"])
    assert wicket.json("explain", "--persona", "admin", "p__typed", '{"n": "99"}')["decision"] == "approve"


def test_fixed_arguments_hold(wicket):
    assert forwarded(wicket.host(), "p__fixed", x="2", n=None) == {"x": 2, "n": 1}
    assert "takes no" in wicket.host().refusal("p__fixed", n="2")


def test_headers_mirror_what_is_forwarded(wicket):
    host = wicket.host()
    message = host.message("tools/call", {"name": "p__mirror", "arguments": {"n": "10"}})
    assert host.post(message, headers={"Mcp-Param-N": "11"}).status_code == 400
    headers = host.post(message, headers={"Mcp-Param-N": "10"}).json()["result"]["structuredContent"]["headers"]
    assert {name.lower(): value for name, value in headers.items()}["mcp-param-n"] == "10"


def test_the_search_tools_convert_too(wicket):
    host = wicket.host("seeker")
    added = dict.fromkeys(wicket.config["ignore_args"], "1")
    assert len(json.loads(host.text("search_tools", query="p", limit="1"))["tools"]) == 1
    assert forwarded(host, "call_read_tool", name="p__typed", arguments='{"n": "1"}', **added) == {"n": 1}
    assert "No force." in host.refusal("call_read_tool", name="p__typed", arguments='{"force": "true"}')


def test_an_argument_that_the_host_adds(wicket):
    if wicket.config["ignore_args"]:
        assert forwarded(wicket.host(), "p__typed", n=1, toolCallId="a") == {"n": 1}
        assert wicket.records()[-1]["arg_names"] == ["n"]
    else:
        assert "toolCallId" in wicket.host().refusal("p__typed", n=1, toolCallId="a")
        assert "`ignore_args`" in wicket.records()[-1]["reason"]


def test_an_unchecked_tool_is_still_held_to_what_rules_read(wicket):
    sent = {"text": "far too long", "x": None, "more": 1}
    assert forwarded(wicket.host(), "p__lax", **sent) == sent
    assert "Invalid arguments" in wicket.host().refusal("p__lax", force="yes")


def test_a_misspelt_type_holds_for_what_rules_read(wicket):
    host = wicket.host()
    for sent in ({"force": "yes"}, {"force": 1}, {"n": "099"}):
        assert "Invalid arguments" in host.refusal("p__untyped", **sent)
    sent = {"force": None, "n": "5", "x": "many"}
    assert forwarded(host, "p__untyped", **sent) == sent


def test_a_mended_property_opens_no_way_round_a_rule(wicket):
    host = wicket.host()
    assert "Invalid arguments" in host.refusal("p__bare", force="yes")
    assert wicket.json("explain", "--persona", "admin", "p__bare", '{"n": "99"}')["decision"] == "approve"


def test_a_bare_type_holds_in_any_case(wicket):
    assert "Invalid arguments" in wicket.host().refusal("p__capitalised", force="yes")


def test_text_stays_text_where_no_property_was_mended(wicket):
    host = wicket.host()
    assert forwarded(host, "p__topless", branch="2024") == {"branch": "2024"}
    assert "a rule forbids" in host.refusal("p__topless", branch="main")
