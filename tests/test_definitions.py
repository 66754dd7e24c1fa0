"""Definitions that are malformed, or that differ from one start to the next."""

import json
import subprocess

import pytest

from gateway.catalog.drift import compare
from gateway.policy.validation import ArgumentCheck
from gateway.protocol.offer import Offer
from tests.support.gateway import key_of
from tests.support.hosts import ERAS
from tests.support.servers import ROOT, program, tool


def having(**properties):
    return {"type": "object", "properties": properties}


def nested(depth):
    return having(a=nested(depth - 1)) if depth else {}


DRAFT_4 = "http://json-schema.org/draft-04/schema#"
# Each with a value that it must take.
UNUSABLE = {
    "exclusiveMinimum": ({"minimum": 0, "exclusiveMinimum": True}, 1),
    "required": ({"type": "string", "required": False}, "x"),
    "type": ({"type": "int"}, 1),
    "items": ({"items": [{"type": "string"}]}, ["x"]),
    "pattern": ({"pattern": r"^[\w-.]+$"}, "x"),
    "$ref": ({"$ref": "#/$defs/gone"}, 1),
    "oneOf": ({"oneOf": []}, 1),
}
BAD_OUTPUTS = [
    *(having(a=schema) for schema, _ in UNUSABLE.values()),
    *(having(a={"pattern": text}) for text in (r"a\-b", "(?i)a", "(?P<n>a)", "a]", "a++", r"\Aa", r"\p{Greek}")),
    *(having(a=schema) for schema in ({"enum": []}, {"nullable": True}, {"id": "a"}, {"$ref": "#/properties/a"})),
    {"$schema": DRAFT_4, "type": "object"},
    None,
]
GOOD_OUTPUT = having(a={"type": "string", "nullable": True, "pattern": r"^(?:[\w.\-]+|\d{2,}|[^a-z-])\.x*?$"}, id={})
MENDED = [
    tool("null", inputSchema=None),
    {"name": "absent"},
    tool("typeless", inputSchema={"properties": {"a": True, "b": None}, "required": False}),
    tool("listed", inputSchema={"type": "object", "properties": [], "$schema": 7}),
    tool("fields", {"readOnlyHint": "true", "title": 1}, description=None, icons=[{}], _meta=[], execution="x"),
    *(tool(f"output{number}", outputSchema=schema) for number, schema in enumerate(BAD_OUTPUTS)),
]
WITHHELD = [
    tool("text", inputSchema={"type": "string"}),
    tool("unnamed", inputSchema={"type": "object", "properties": [{"type": "string"}]}),
    tool("deep", inputSchema=nested(110)),
]
LOOSE = tool("loose", inputSchema=having(n={"maximum": 5}, **{key: schema for key, (schema, _) in UNUSABLE.items()}))
RULED = tool("ruled", inputSchema=having(force={"default": False}, page={"default": 1}))
SERVED = [*MENDED, LOOSE, RULED, tool("good_output", outputSchema=GOOD_OUTPUT)]
NAMES = {*(f"p__{item['name']}" for item in SERVED), "p__plain", "note://a", "b", "note://t/{x}"}


@pytest.fixture(scope="module")
def wicket(module_wicket):
    puppet = module_wicket.p = module_wicket.puppet(
        tools=[*SERVED, *WITHHELD],
        prompts=[
            {"name": "plain", "description": None, "arguments": ["a", {"name": "b", "required": "true"}]},
            {"name": "nameless", "arguments": [{"description": "?"}]},
        ],
        resources=[
            {"uri": "note://a", "size": "big", "mimeType": None},
            {"uri": "note://b", "name": "b", "annotations": {"priority": 7, "audience": "user", "lastModified": "May"}},
        ],
        resourceTemplates=[{"uriTemplate": "note://t/{x}", "title": 1}],
    )
    rules = [{"tools": ["ruled"], "when": "has(args.force) && args.force", "then": "deny"}]
    module_wicket.warnings = (
        module_wicket.configure({"p": {**puppet.entry, "rules": rules}}).run("lock", "--yes").stderr
    )
    return module_wicket.start()


@pytest.mark.anyio
@pytest.mark.parametrize("era", ERAS)
async def test_the_python_client_reads_every_list(wicket, era):
    async with wicket.client(revision=era) as client:
        listed = [
            *(await client.list_tools()).tools,
            *(await client.list_prompts()).prompts,
            *(await client.list_resources()).resources,
            *(await client.list_resource_templates()).resource_templates,
        ]
        assert {item.name for item in listed} == NAMES
        for item in MENDED:
            assert not (await client.call_tool(f"p__{item['name']}", {})).is_error


def test_the_typescript_clients_read_every_list(wicket):
    command = [program("node"), ROOT / "tests/node/lists.js", f"{wicket.url}/mcp", key_of("admin")]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    assert list(map(set, json.loads(done.stdout))) == [NAMES] * 3


def test_lock_names_what_is_mended_withheld_and_ignored(wicket):
    for item in MENDED:
        assert f"the tool {item['name']} has a form that clients refuse" in wicket.warnings
    for name in ("tool text", "tool unnamed", "tool deep", "prompt nameless"):
        assert f"the {name} is withheld" in wicket.warnings
    for keyword in UNUSABLE:
        assert f"properties.{keyword}.{keyword}" in wicket.warnings
    assert "good_output" not in wicket.warnings
    assert wicket.host().tools()["p__good_output"]["outputSchema"] == GOOD_OUTPUT
    assert "Unknown tool" in wicket.host().error("tools/call", {"name": "p__text"})["message"]


def test_the_rest_of_a_schema_is_enforced(wicket):
    host = wicket.host()
    assert host.text("p__loose", **{keyword: value for keyword, (_, value) in UNUSABLE.items()})
    for arguments in ({"n": 6}, {"exclusiveMinimum": -1}, {"required": 1}):
        assert "Invalid arguments" in host.refusal("p__loose", **arguments)


@pytest.mark.parametrize(
    "schema",
    [
        having(a={"not": {"pattern": "("}}),
        having(a={"oneOf": [{"$ref": "#/$defs/loose"}, {"type": "string"}]}) | {"$defs": {"loose": {"type": "int"}}},
        having(a={"if": {"type": "int"}, "then": False}),
        {"patternProperties": {"(": {}}, "additionalProperties": False},
        {"allOf": [{"$ref": "other.json"}], "unevaluatedProperties": False},
        having(a={"$ref": "#/components/a"}) | {"components": {"a": {"type": "str"}}},
        {"$schema": "urn:unknown"},
    ],
)
def test_ignoring_a_keyword_refuses_nothing_more(schema):
    check = ArgumentCheck(schema | {"required": ["a"]})
    assert check.ignored
    assert check.objection({"a": "x"}) is None
    assert check.objection({})


@pytest.mark.parametrize(
    ("before", "after", "changes"),
    [
        ({"enum": ["a", 1]}, {"enum": [1, "a"]}, []),
        ({"type": ["string", "null"]}, {"type": ["null", "string"]}, []),
        ({"anyOf": [{"required": ["a", "b"]}, {}]}, {"anyOf": [{}, {"required": ["b", "a"]}]}, []),
        ({"dependentRequired": {"title": ["a", "b"]}}, {"dependentRequired": {"title": ["b", "a"]}}, []),
        ({"default": "status,labels"}, {"default": "labels,status"}, []),
        ({"default": "status"}, {"default": "labels"}, ["prose"]),
        ({"example": 1}, {"examples": [2]}, ["prose"]),
        (having(enum={"default": 1}), having(enum={"default": 2}), ["prose"]),
        ({"enum": ["a"]}, {"enum": ["a", "b"]}, ["contract"]),
        ({"const": [1, 2]}, {"const": [2, 1]}, ["contract"]),
        ({"enum": [{"default": 1}]}, {"enum": [{"default": 2}]}, ["contract"]),
        ({"prefixItems": [{}, {"type": "null"}]}, {"prefixItems": [{"type": "null"}, {}]}, ["contract"]),
        *(
            (having(**{name: {"type": "string"}}), having(**{name: {"type": "number"}}), ["contract"])
            for name in ("default", "enum", "title", "description", "example")
        ),
    ],
)
def test_what_counts_as_a_change(before, after, changes):
    locked, live = (
        Offer(name="s", version="1", protocol=ERAS[0], tools=[tool("t", inputSchema=having(a=schema))])
        for schema in (before, after)
    )
    assert [change.what for change in compare(locked, live)] == changes


def test_calls_go_on_after_a_default_changes(wicket):
    wicket.p.change_tool("loose", inputSchema=LOOSE["inputSchema"] | {"default": {"n": 1}})
    assert wicket.host("other").text("p__loose", n=1)
    assert wicket.status_of("p")["drift"] == ["tool loose changed its wording"]


def test_a_changed_default_that_a_rule_depends_on_awaits_review(wicket):
    wicket.p.change_tool("ruled", inputSchema=having(force={"default": False}, page={"default": 2}))
    assert wicket.host("reader").text("p__ruled")
    wicket.p.change_tool("ruled", inputSchema=having(force={"default": True}, page={"default": 2}))
    assert "review" in wicket.host("writer").refusal("p__ruled")
    assert "tool ruled changed a default that a rule depends on" in wicket.status_of("p")["drift"]
