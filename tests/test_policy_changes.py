"""Asking what a policy decides, and what a change to it would do."""

import copy

import pytest

from tests.support.gateway import Gateway

RULE = {"tools": "p__echo_write", "when": '!path_under(args.path, "/drafts")', "then": "deny", "reason": "Drafts only."}
PERSONAS = {
    "ruled": {"access": "destructive", "deny": ["p__crash", "p__big"], "approve": ["destructive"], "rules": [RULE]}
}


@pytest.fixture(scope="module")
def used(module_wicket):
    module_wicket.serve({"p": {**module_wicket.puppet().entry, "audit_args": ["path"]}}, personas=PERSONAS)
    writer = module_wicket.host("writer")
    for path in ("/drafts/a", "/etc/a", "/etc/b"):
        writer.text("p__echo_write", path=path, body="unrecorded")
    writer.text("p__echo", body="unrecorded")
    writer.text("p__recall")
    module_wicket.host("reader").error("tools/call", {"name": "p__destroy"})
    module_wicket.stop()
    return module_wicket


@pytest.fixture
def changed(used, tmp_path):
    """The same state and lock, under a configuration that a test may change."""
    other = Gateway(tmp_path)
    other.config = copy.deepcopy(used.config) | {"state_dir": str(used.state)}
    (tmp_path / "wicket.lock").write_bytes((used.folder / "wicket.lock").read_bytes())
    return other


@pytest.mark.parametrize(
    ("asked", "decision", "line_holds"),
    [
        (["-p", "reader", "p__destroy"], "deny", '"access": "read"'),
        (["--caller", "ruled", "p__big"], "deny", '"p__big"'),
        (["-p", "ruled", "p__destroy"], "approve", '"destructive"'),
        (["-p", "ruled", "p__echo_write", "path=/drafts/a"], "allow", '"ruled"'),
    ],
)
def test_explain_names_the_line_that_decides(used, asked, decision, line_holds):
    answer = used.json("explain", *asked)
    assert answer["decision"] == decision
    assert line_holds in used.path.read_text().splitlines()[int(answer["place"].partition(":")[2]) - 1]


def test_explain_shows_rules_and_their_reasons(used):
    assert "deny when !path_under" in used.run("explain", "-p", "ruled", "p__echo_write").stdout
    assert (
        "personas.ruled.rules.0: Refused: Drafts only."
        in used.run("explain", "-p", "ruled", "p__echo_write", '{"path": "/etc"}').stdout
    )


def test_check_runs_the_policys_tests_and_reports_idle_patterns(changed):
    changed.config["personas"]["reader"]["deny"] = ["p__ecco"]
    changed.config["tests"] = [
        {"persona": "reader", "tool": "p__destroy", "expect": "deny"},
        {"caller": "ruled", "tool": "p__echo_write", "args": {"path": "/etc"}, "expect": "deny"},
    ]
    changed.save()
    passed = changed.run("check")
    assert "2 tests" in passed.stdout and "'p__ecco' matches nothing" in passed.stderr
    changed.config["tests"] += [
        {"persona": "writer", "tool": "p__echo_write", "expect": "deny"},
        {"persona": "reader", "tool": "p__destory", "expect": "deny"},
        {"persona": "ruled", "tool": "p__echo_write", "expect": "deny"},
    ]
    changed.save()
    errors = changed.json("check", status=1)["errors"]
    assert [
        said in error
        for said, error in zip(("expected deny, but allow", "Did you mean", "Add `args`"), errors, strict=True)
    ] == [True] * 3


def test_fixing_an_argument_that_no_tool_has_is_an_error(changed):
    changed.config["servers"]["p"]["tools"] = {"echo": {"args": {"repo": "ours"}}}
    changed.save()
    assert "no tool that matches 'echo' has this argument" in changed.run("check", status=1).stderr


def test_against_shows_who_gains_and_loses(used, changed):
    changed.save()
    assert "Nobody gains" in changed.run("check", "--against", used.path).stdout
    changed.config["personas"]["ruled"] |= {"deny": ["p__crash", "p__env"], "rules": []}
    changed.config["callers"]["reader"]["persona"] = "admin"
    changed.save()
    found = {
        (item["who"], item["change"], item["what"]) for item in changed.json("check", "--against", used.path)["changes"]
    }
    assert found == {
        ("persona ruled", "gains", "p__big"),
        ("persona ruled", "loses", "p__env"),
        ("persona ruled", "changes", "p__echo_write"),
        ("caller reader", "gains", "persona admin"),
        ("caller reader", "loses", "persona reader"),
    }
    assert (
        "| `persona ruled` | **gains** | `p__big` | `no access` | `read` |"
        in changed.run("check", "--against", used.path).stdout
    )


def test_replay_says_what_would_differ_and_what_it_cannot_tell(used, changed):
    assert used.json("audit", "replay") == {"same": 6, "different": [], "unknown": []}
    changed.config["personas"]["writer"]["rules"] = [
        RULE,
        {"tools": "p__echo", "when": 'args.body == ""', "then": "deny"},
    ]
    changed.config["personas"]["reader"]["access"] = "destructive"
    changed.save()
    replay = changed.json("audit", "replay")
    assert replay["same"] == 2
    assert [(row["tool"], row["was"], row["now"], row["calls"]) for row in replay["different"]] == [
        ("p__echo_write", "allow", "deny", 2),
        ("p__destroy", "deny", "allow", 1),
    ]
    assert [(row["tool"], "need body" in row["why"]) for row in replay["unknown"]] == [("p__echo", True)]


def test_a_suggested_allowlist_covers_what_was_used_and_nothing_else(used, changed):
    suggested = used.json("audit", "suggest", "--persona", "writer")
    changed.config["personas"]["writer"] = {"access": suggested["access"], "allow": suggested["allow"]}
    changed.save()
    assert [row["name"] for row in changed.json("tools", "-p", "writer")] == ["p__echo", "p__echo_write", "p__recall"]
    assert changed.json("audit", "replay")["different"] == []
    assert "none of its tools" in used.run("audit", "suggest", "-p", "reader", status=1).stderr


def test_a_renamed_tool_keeps_its_rules_and_its_history(changed):
    rule = {"when": 'tool == "p__echo_write"', "then": "deny"}
    changed.config["servers"]["p"] |= {"rules": [rule], "tools": {"echo_write": {"name": "save"}}}
    changed.save()
    assert changed.json("explain", "-p", "writer", "p__save", "{}")["decision"] == "deny"
    assert "p__save" in changed.json("audit", "suggest", "-p", "writer")["allow"]


def test_a_tool_that_takes_a_denied_ones_name_is_not_taken_for_it(changed):
    changed.config["servers"]["p"] |= {"deny": ["recall"], "tools": {"echo": {"name": "recall"}}}
    changed.save()
    assert [(row["tool"], row["now"]) for row in changed.json("audit", "replay")["different"]] == [
        ("p__recall", "deny")
    ]


def test_against_names_a_change_in_what_a_server_reaches(used, changed):
    changed.config["servers"]["p"]["env"] = {"ROOT": "/everything"}
    changed.save()
    table = changed.run("check", "--against", used.path).stdout
    assert "`users of p` | changes | `its env`" in table and "/everything" not in table
