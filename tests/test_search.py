"""`catalog: search`, and overrides of single tools."""

import json
from contextlib import closing

import pytest

from benchmarks.search import five_servers, listed_bytes, missed, requests
from tests.support.gateway import Gateway
from tests.support.hosts import ACCEPTED, ERAS, FORM, text_of
from tests.support.servers import program, tool

SCHEMA = {
    "type": "object",
    "properties": {"repo": {"type": "string"}, "depth": {"type": "integer"}, "q": {"type": "string"}},
    "required": ["repo", "q"],
}
TOOLS = [
    tool(
        "readWeather", description="Get the forecast for a city.", inputSchema={"type": "object", "required": ["city"]}
    ),
    tool("eraseWeather", None, description="Delete a stored forecast."),
    tool("grep", description="Original.", inputSchema=SCHEMA),
]


@pytest.fixture(scope="module")
def wicket(module_wicket):
    puppet = module_wicket.server = module_wicket.puppet(more_tools=TOOLS)
    server = {
        **puppet.entry,
        "tools": {
            "g*": {"args": {"repo": "007", "depth": 1}},
            "grep": {"name": "find_code", "description": "Search our code.", "args": {"depth": 3}},
        },
        "rules": [
            {"tools": "big", "when": "args.size > 5", "then": "write"},
            {"tools": "grep", "when": 'args.repo != "007"', "then": "deny"},
        ],
    }
    personas = {
        "seeker": {"catalog": "search", "listed": ["p__echo"]},
        "mighty": {"catalog": "search", "access": "destructive"},
        "wary": {"deny": ["p__grep"]},
    }
    return module_wicket.serve(
        {"p": server, "bare": {**module_wicket.puppet("bare", more_tools=[tool("search_tools")]).entry, "prefix": ""}},
        personas=personas,
    )


def found(host, query):
    return json.loads(host.text("search_tools", query=query))["tools"]


def test_one_honestly_annotated_call_tool_for_each_class_that_may_be_used(wicket):
    assert list(wicket.host("seeker").tools()) == ["search_tools", "call_read_tool", "p__echo"]
    hints = {
        name: tuple(item["annotations"].get(hint) for hint in ("readOnlyHint", "destructiveHint"))
        for name, item in wicket.host("mighty").tools().items()
    }
    assert hints == {
        "search_tools": (True, None),
        "call_read_tool": (True, False),
        "call_write_tool": (False, False),
        "call_destructive_tool": (False, True),
    }
    assert "readWeather" in wicket.host("seeker", path="/mcp/p").tools()


@pytest.mark.parametrize("era", ERAS)
def test_search_gives_whole_definitions_of_only_what_may_be_called(wicket, era):
    first, *others = found(wicket.host("seeker", era), "what is the weather forecast?")
    assert first == {**TOOLS[0], "name": "p__readWeather", "call_with": "call_read_tool"}
    assert "p__eraseWeather" not in json.dumps([others, found(wicket.host("seeker", era), "p__eraseWeather")])
    assert found(wicket.host("mighty", era), "remove a forecast")[0]["call_with"] == "call_destructive_tool"


@pytest.mark.parametrize("query", ['"', "NEAR(zzz", "zzz: * -", "", "\0", "zzz " * 50_000, "天気"], ids=range(7))
def test_a_query_stays_text(wicket, query):
    assert found(wicket.host("seeker"), query) == []


@pytest.mark.parametrize("era", ERAS)
def test_a_wrapped_call_takes_the_ordinary_pipeline(wicket, era):
    host = wicket.host("mighty", era, capabilities={"elicitation": {}}, answer=lambda *_: ACCEPTED)
    sent = json.loads(host.text("call_read_tool", name="p__readWeather", arguments={"city": 9007199254740993}))[
        "params"
    ]
    assert (sent["name"], sent["arguments"]) == ("readWeather", {"city": 9007199254740993})
    assert (wicket.records()[-1]["name"], wicket.records()[-1]["via"]) == ("p__readWeather", "call_read_tool")
    assert '"city" is a required property' in host.refusal("call_read_tool", name="p__readWeather")
    assert "`arguments`" in host.refusal("call_read_tool", name="p__readWeather", city="Oslo")
    assert "Ada" in host.text(
        "call_write_tool", name="p__ask_write", arguments={"method": "elicitation/create", "params": FORM}
    )


def test_a_call_tool_cannot_carry_a_worse_class_than_it_declares(wicket):
    host = wicket.host("mighty")
    assert "call_destructive_tool" in host.refusal("call_write_tool", name="p__eraseWeather")
    assert "call_write_tool" in host.refusal("call_read_tool", name="p__big", arguments={"size": 6})
    assert not wicket.server.calls("eraseWeather") and not wicket.server.calls("big")
    hidden, absent = (
        wicket.host("seeker").refusal("call_read_tool", name=name) for name in ("p__eraseWeather", "p__none")
    )
    assert hidden == absent.replace("p__none", "p__eraseWeather")


def test_a_tool_can_be_renamed_described_and_given_fixed_arguments(wicket):
    host = wicket.host("reader")
    shown = host.tools()["p__find_code"]
    assert "p__grep" not in host.tools() and "p__find_code" not in wicket.host("wary").tools()
    assert (shown["description"], shown["inputSchema"]) == (
        "Search our code.",
        {"type": "object", "properties": {"q": {"type": "string"}}, "required": ["q"]},
    )
    sent = json.loads(text_of(host.call("p__find_code", q="x")))["params"]
    assert (sent["name"], sent["arguments"]) == ("grep", {"q": "x", "repo": "007", "depth": 3})
    assert all("takes no" in host.refusal("p__find_code", q="x", **{name: "theirs"}) for name in ("repo", "Repo"))
    assert found(wicket.host("seeker"), "our code")[0]["name"] == "p__find_code"


def test_fixed_arguments_are_replayed_and_checked_offline(wicket):
    host = wicket.host("writer")
    host.text("p__find_code", q="x")
    host.refusal("p__find_code", q="x", repo="theirs")
    replay = wicket.json("audit", "replay", "--caller", "writer")
    assert (replay["different"], [row for row in replay["unknown"] if "fixed" in row["why"]]) == ([], [])
    proposed = json.loads(wicket.path.read_text())
    (wicket.folder / "next.lock").write_bytes((wicket.folder / "wicket.lock").read_bytes())
    for fixed, command, status, said in (
        ({"q": "y"}, ["audit", "replay"], 0, "q is fixed"),
        ({"depth": "deep"}, ["check"], 1, "grep refuses its fixed arguments: depth"),
    ):
        proposed["servers"]["p"]["tools"]["grep"]["args"] = fixed
        (wicket.folder / "next.yaml").write_text(json.dumps(proposed))
        done = wicket.run(*command, "-c", "next.yaml", status=status)
        assert said in done.stdout + done.stderr


def test_five_published_servers_cost_a_tenth_and_stay_findable(tmp_path):
    program("npm")
    in_force = five_servers(tmp_path)
    assert listed_bytes(in_force, "search") < listed_bytes(in_force, "full") / 10
    assert len(missed(in_force.policy.catalog, "tuning")) <= len(requests("tuning")) / 10


def test_a_denied_tools_name_can_be_given_to_another(tmp_path):
    with closing(Gateway(tmp_path)) as other:
        other.serve({"p": {**other.puppet().entry, "deny": ["recall"], "tools": {"echo": {"name": "recall"}}}})
        for path, name in (("/mcp", "p__recall"), ("/mcp/p", "recall")):
            assert json.loads(other.host(path=path).text(name))["params"]["name"] == "echo"
