"""Rules over a call's arguments."""

import pytest

from gateway.config.loading import parse
from gateway.config.paths import AmbiguousPath, path_under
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
        ("C:\\ÉTÉ\\b", "c:/été", True),
        ("D:\\a\\b", "C:\\a", False),
        ("/b/c", "C:\\a", False),
        ("\\\\nas\\share\\A\\b", "\\\\nas\\share\\a", True),
        ("\\\\nas\\other\\a", "\\\\nas\\share\\a", False),
        ("/a/Cafe\u0301 100%25 'b'./c\\d:e", "/a", True),
        ("/a/routes/$id.tsx", "/a", True),
        ("/a/routes/$id.tsx", "/a/private", False),
        ("/a/my notes/../b", "/a", True),
        ("/a/prive", "/a/privé", False),
        ("/a/Private2", "/a/private", False),
        ("/a/notes~1", "/a/private", False),
        ("/a/10:30", "/a/10:00", False),
        ("/proc/cpuinfo", "/a", False),
        ("/dev/shm/root/b", "/dev/shm", True),
    ],
)
def test_path_under(path, folder, expected):
    assert path_under(path, folder) is expected


@pytest.mark.parametrize(
    ("folder", "paths"),
    [
        ("/a/privé", ["/a/prive\u0301/b", "/a/PRIVÉ", "/a/pri\u200cvé", "/a/priv%C3%A9/b", "/a/pr\u0131vé"]),
        ("/a/prive\u0301", ["/a/privé/b"]),
        ("/a/secret", ["/a/secret ", '/a/secret"', "/a/secret./b", "/a\\secret\\b", "/a/secret::$INDEX_ALLOCATION/b"]),
        ("/a/secret", ["/a/SECRET~1/b", "/$HOME/b", "/a/sec${X}/b", "/b/$X/../../secret", "/a%2Fsecret"]),
        ("/a/secret", ["\\\\b/../secret", "C:/../secret", "C:\\a\\secret", "/System/Volumes/Data/a/secret"]),
        ("/a/secret", ["/proc/self/root/a/secret", "/proc/1/cwd/secret", "/dev/fd/../root/a/secret"]),
        ("/a/secret", ["/dev/shm/../fd/3/secret"]),
        ("/etc", ["/private/etc/passwd"]),
        ("/a", ["/a/.. ", "/a/%2e%2e/b", "/a/b\\..\\..\\c", "/a/.../../b", "/a/$EMPTY/../b"]),
        ("C:\\a\\secret", ["\\\\?\\C:\\a\\secret", "//?/c:/a/secret", "\\\\.\\C:\\a\\secret", "\\\\pc\\C$\\a\\secret"]),
        ("C:\\a\\secret", ["/a/secret", "/c/a/secret", "/mnt/c/a/secret", "C:\\a.\\secret ", "C:\\%HOMEPATH%\\secret"]),
        ("C:\\a\\secret", ["\\\\?\\Volume{1}\\a\\secret", "\\\\?\\UNC\\pc\\c$\\a\\secret", "//./C:/a/secret"]),
        ("\\\\nas\\share\\a", ["\\\\?\\UNC\\nas\\share\\a", "//nas/share/../a/b"]),
        ("C:\\k", ["C:\\\u212a\\b"]),
    ],
)
def test_a_path_that_servers_read_differently_is_neither_in_nor_out(folder, paths):
    for path in paths:
        with pytest.raises(AmbiguousPath):
            pytest.fail(f"{path!r} gave {path_under(path, folder)}")


@pytest.mark.parametrize("path", ["~/a", " /a", '"/a"', "file:///a", "\\a", "C:a", ""])
def test_a_path_that_is_not_absolute_is_an_error(path):
    with pytest.raises(ValueError, match="absolute"):
        path_under(path, "/a")
