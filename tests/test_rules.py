"""Rules over a call's arguments."""

import pytest

from gateway.config.expressions import path_under
from gateway.config.loading import parse
from gateway.config.problems import SetupError
from tests.support.servers import tool

SNAPSHOT = tool("snapshot", inputSchema={"type": "object", "properties": {"filename": {"type": "string"}}})


@pytest.fixture(scope="module")
def wicket(module_wicket):
    module_wicket.server = module_wicket.puppet(more_tools=[SNAPSHOT])
    rules = [
        {
            "tools": "p__echo_write",
            "when": '!path_under(args.path, "/srv/drafts")',
            "then": "deny",
            "reason": "Drafts only.",
        },
        {"tools": "p__echo_write", "when": 'args.path.endsWith(".sh")', "then": "approve"},
        {
            "tools": "p__snapshot",
            "when": 'class == "write" && caller.name == "ruled" && tool == "p__snapshot"',
            "then": "deny",
        },
        {"tools": "p__big", "when": "args.size", "then": "deny"},
    ]
    server = {
        **module_wicket.server.entry,
        "rules": [{"tools": "snapshot", "when": "has(args.filename)", "then": "write"}],
    }
    return module_wicket.serve(
        {"p": server}, personas={"ruled": {"access": "write", "rules": rules}}, approvals={"wait": "10ms"}
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"path": "/srv/drafts/../secret"}, "Drafts only."),
        ({"path": "/srv/drafts-2/a"}, "Drafts only."),
        ({"path": "/etc/run.sh"}, "Drafts only."),
        ({"path": "drafts/a"}, "absolute paths"),
        ({"path": 7}, "cannot judge"),
        ({}, "cannot judge"),
        ({"path": "/srv/drafts/a\0/../../b"}, "NUL"),
        ({"path": "/srv/drafts/a", "PATH": "/etc/passwd"}, "letter case"),
    ],
)
def test_a_rule_denies_and_so_does_its_error(wicket, arguments, said):
    earlier = len(wicket.server.calls("echo_write"))
    assert said in wicket.host("ruled").refusal("p__echo_write", **arguments)
    assert len(wicket.server.calls("echo_write")) == earlier
    assert (wicket.records()[-1]["decision"], wicket.records()[-1]["rule"]) == ("deny", "personas.ruled.rules.0")


def test_what_no_rule_objects_to_runs_and_a_rule_can_ask_for_approval(wicket):
    host = wicket.host("ruled")
    host.text("p__echo_write", path="/srv//drafts/a/../b")
    assert "needs a person's approval" in host.refusal("p__echo_write", path="/srv/drafts/run.sh")


def test_a_rule_that_gives_no_boolean_denies(wicket):
    assert "cannot judge" in wicket.host("ruled").refusal("p__big", size=0)


def test_a_rule_sets_the_class_that_access_and_other_rules_see(wicket):
    wicket.host("reader").text("p__snapshot")
    assert "class write" in wicket.host("reader").refusal("p__snapshot", filename="a.png")
    assert "letter case" in wicket.host("reader").refusal("p__snapshot", FileName="a.png")
    assert "a rule forbids" in wicket.host("ruled").refusal("p__snapshot", filename="a.png")
    wicket.host("writer").text("p__snapshot", filename="a.png")
    assert [record["class"] for record in wicket.records(name="p__snapshot", outcome="ok")] == ["read", "write"]


@pytest.mark.parametrize(
    ("when", "said"),
    [("arg.path == 1", "undeclared reference to 'arg"), ("args.a >", "Syntax error"), ("1 + 1", "true or false")],
)
def test_rules_are_compiled_at_load(tmp_path, when, said):
    with pytest.raises(SetupError, match=f"yaml:4: personas.a.rules.0..when: .*{said}"):
        parse(
            f"personas:\n  a:\n    rules:\n      - when: {when}\n        then: deny".encode(),
            tmp_path / "w.yaml",
            credentials_for=(),
        )


@pytest.mark.parametrize(
    ("path", "folder", "expected"),
    [
        ("/a", "/a/", True),
        ("//a/b", "/a", True),
        ("/a/b", "/", True),
        ("/a/..", "/a", False),
        ("C:\\A\\b", "c:/a", True),
        ("C:\\a\\..\\b", "C:\\a", False),
    ],
)
def test_path_under(path, folder, expected):
    assert path_under(path, folder) is expected
