"""Which recipe a server gets, what holds by itself, and what waits for `wicket lock`."""

import json
from pathlib import Path

import pytest

from gateway.catalog.lock import Lock, read_lock
from gateway.config.loading import parse
from gateway.config.problems import SetupError
from gateway.locking.recipes import proposed_recipes
from gateway.pipeline.in_force import PolicyInForce
from gateway.protocol.offer import Offer
from gateway.recipes import matching
from gateway.recipes.format import Match, ReviewedRecipe
from tests.support.gateway import PERSONAS
from tests.support.servers import tool

PLAYWRIGHT, MEMORY = "@playwright/mcp@0.0.88", "@modelcontextprotocol/server-memory@2026.8.31"
TOOLS = [tool(name, None) for name in ("browser_navigate", "browser_navigate_back", "browser_file_upload")]
TOOLS += [tool("browser_close"), tool("browser_snapshot")]
OFFER = Offer(name="s", version="1", protocol="", tools=TOOLS)


def setup_with(entry, folder=Path()):
    content = json.dumps({"servers": {"s": entry}, "personas": PERSONAS})
    return parse(content.encode(), folder / "wicket.yaml", credentials_for=())


def in_force(entry, **reviewed):
    recipes = {"s": ReviewedRecipe("playwright", reviewed)} if reviewed else {}
    return PolicyInForce(setup_with(entry), Lock(2, {"s": OFFER}, recipes))


def usable(in_force):
    policy = in_force.policy
    return {one.name.removeprefix("browser_"): one.tool_class for one in policy.catalog.tools if policy.users_of(one)}


def command(line):
    program, *args = line.split()
    return {"command": program, "args": args}


@pytest.mark.parametrize(
    ("entry", "recipe"),
    [
        ({"npm": PLAYWRIGHT}, "playwright"),
        ({"pypi": "MCP_Server.Git==1.0"}, "git"),
        (command(f"cmd /c npx -y {MEMORY}"), "memory"),
        ({"command": "sh", "args": ["-c", "uvx --from mcp-server-git==1.0 mcp-server-git"]}, "git"),
        (command(r"C:\bin\mcp-server-fetch.exe"), "fetch"),
        (command("python3.12 -m mcp_server_fetch"), "fetch"),
        (command("node node_modules/@modelcontextprotocol/server-filesystem/dist/index.js"), "filesystem"),
        ({"npm": "my-fork@1.0.0", "recipe": "memory"}, "memory"),
        ({"npm": PLAYWRIGHT, "recipe": "none"}, None),
        ({"npm": "mcp-server-git@1.0.0"}, None),
        (command("npx other@1.0.0 @playwright/mcp"), None),
    ],
)
def test_matching_by_package(entry, recipe):
    assert matching.recipe_of(setup_with(entry).config.servers["s"]) == recipe


@pytest.mark.parametrize(
    ("entry", "recipe"),
    [
        ({"url": "https://A.example.com/mcp/?key=1"}, "remote"),
        (command("npx mcp-remote@0.1.0 https://a.example.com/mcp"), "remote"),
        ({"url": "https://a.example.org/.example.com/mcp"}, None),
        ({"url": "https://a.example.com.example.org/mcp"}, None),
    ],
)
def test_matching_by_address(monkeypatch, entry, recipe):
    monkeypatch.setattr(matching, "matches", lambda: {"remote": Match(url=("https://*.example.com/mcp",))})
    assert matching.recipe_of(setup_with(entry).config.servers["s"]) == recipe


def test_a_misspelt_recipe_is_an_error():
    with pytest.raises(SetupError, match=r"servers\.s\.recipe: there is no recipe 'playwrite'\. Did you mean"):
        in_force({"npm": PLAYWRIGHT, "recipe": "playwrite"})


def test_only_restrictions_hold_before_a_review():
    unreviewed = in_force({"npm": PLAYWRIGHT})
    classes = {"navigate": "destructive", "navigate_back": "destructive", "close": "write", "snapshot": "read"}
    assert usable(unreviewed) == classes
    assert unreviewed.setup.config.servers["s"] == setup_with({"npm": PLAYWRIGHT}).config.servers["s"]
    assert unreviewed.policy.catalog.audit_args["s"] == ("url",)


def test_the_stricter_of_the_shipped_and_the_reviewed_recipe_holds():
    rule = {"tools": ["browser_close"], "then": "approve"}
    classify = {"browser_navigate": "read", "browser_close": "destructive"}
    earlier = {"classify": classify, "deny": ["*_snapshot"], "rules": [rule], "isolation": "shared"}
    reviewed = in_force({"npm": PLAYWRIGHT}, concurrent_writes=99, **earlier)
    assert usable(reviewed) == {"navigate": "write", "navigate_back": "destructive", "close": "destructive"}
    rules, _ = reviewed.policy.conditions_on("admin", reviewed.policy.tool_of("s", "browser_close"))
    assert [applied.rule.then for applied in rules] == ["deny", "deny", "approve"]
    server = reviewed.setup.config.servers["s"]
    assert (server.isolation, server.concurrent_writes) == ("caller", 8)


def test_the_operators_own_settings_win():
    own = {"classify": {"*": "read"}, "allow": ["*", "browser_file_upload"], "audit_args": [], "concurrent_writes": 1}
    own |= {"npm": PLAYWRIGHT, "env": {"A": "mine"}, "args": ["--outputDir=/out"]}
    given = {"args": ["--isolated", "--output-dir", "${caller_dir}"], "env": {"A": "a", "B": "b"}}
    reviewed = in_force(own, concurrent_writes=8, **given)
    server = reviewed.setup.config.servers["s"]
    assert list(usable(reviewed).values()) == ["read"] * len(TOOLS)
    assert (server.args, server.env) == (("--outputDir=/out", "--isolated"), {"A": "mine", "B": "b"})
    assert (server.concurrent_writes, reviewed.policy.catalog.audit_args["s"]) == (1, ())
    assert "file_upload" not in usable(in_force({"npm": PLAYWRIGHT, "allow": ["*"], "deny": ["other"]}))
    assert "file_upload" in usable(in_force({"npm": PLAYWRIGHT, "recipe": "none"}, deny=["*"]))


@pytest.mark.parametrize(
    ("entry", "is_locked", "added"),
    [
        ({"npm": PLAYWRIGHT}, False, ["--isolated", "--no-webmcp", "--output-dir", "${caller_dir}"]),
        ({"npm": PLAYWRIGHT}, True, ["--isolated", "--no-webmcp"]),
        (command(f"npx {PLAYWRIGHT}"), False, ["--isolated", "--no-webmcp"]),
        ({"command": "sh", "args": ["-c", f"npx {PLAYWRIGHT}"]}, False, []),
        ({"npm": "@playwright/mcp@0.0.30"}, False, []),
        ({"npm": PLAYWRIGHT, "args": ["--user-data-dir", "/profile"]}, False, []),
        ({"npm": "@modelcontextprotocol/server-filesystem@2026.8.31", "args": ["/docs"]}, False, []),
        ({"npm": MEMORY}, False, ["${caller_dir}/memory.jsonl"]),
        ({"npm": MEMORY, "isolation": "shared"}, False, ["${server_dir}/memory.jsonl"]),
        ({"npm": MEMORY, "sandbox": {"network": False}}, False, ["${caller_dir}/memory.jsonl"]),
        ({"npm": MEMORY}, True, []),
        (command(f"npx {MEMORY}"), False, []),
    ],
)
def test_arguments_and_folders_are_added_only_where_they_fit(tmp_path, entry, is_locked, added):
    proposed = proposed_recipes(setup_with(entry, tmp_path), Lock(1, {"s": OFFER} if is_locked else {}))["s"].parsed()
    assert [*proposed.args, *proposed.env.values()] == added


def test_a_folder_stays_where_it_was_first_put(tmp_path):
    env = {"MEMORY_FILE_PATH": "${caller_dir}/earlier.jsonl"}
    lock = Lock(2, {"s": OFFER}, {"s": ReviewedRecipe("memory", {"env": env})})
    assert proposed_recipes(setup_with({"npm": MEMORY}, tmp_path), lock)["s"].parsed().env == env


@pytest.mark.parametrize("tree", ["packages/s/0123456789abcdef", "servers/s/callers/a.packages/1-0123456789abcdef"])
def test_no_folder_is_chosen_over_data_that_no_gateway_has_reported_yet(tmp_path, tree):
    setup = setup_with({"npm": MEMORY}, tmp_path)
    (folder := setup.config.state_dir / tree).mkdir(parents=True)
    assert proposed_recipes(setup, Lock(1, {}))["s"].parsed().env
    (folder / "memory.jsonl").write_text("{}")
    assert not proposed_recipes(setup, Lock(1, {}))["s"].parsed().env


def test_callers_do_not_share_a_folder_once_the_server_is_no_longer_shared(tmp_path):
    recipes = proposed_recipes(setup_with({"npm": MEMORY, "isolation": "shared"}, tmp_path), Lock(1, {}))
    setup, lock = setup_with({"npm": MEMORY}, tmp_path), Lock(2, {"s": OFFER}, recipes)
    own = {"MEMORY_FILE_PATH": "${caller_dir}/memory.jsonl"}
    assert PolicyInForce(setup, lock).setup.config.servers["s"].env == own
    assert proposed_recipes(setup, lock)["s"].parsed().env == own


def test_lock_shows_what_a_recipe_widens_before_it_holds(wicket):
    def classes():
        return {row["upstream_name"]: (row["class"], row["classed_by_recipe"]) for row in wicket.json("tools")}

    puppet, path = wicket.puppet(tools=TOOLS), wicket.folder / "wicket.lock"
    wicket.configure({"s": puppet}).lock()
    earlier = path.read_text()
    assert json.loads(earlier).keys() == {"format", "servers"} and read_lock(path).format == 1
    wicket.configure({"s": puppet.entry | {"recipe": "playwright"}})

    unanswered = wicket.run("lock")
    assert "! tool browser_navigate: destructive -> write, gained by writer" in unanswered.stdout
    assert "+ concurrent_writes: 8" in unanswered.stdout and "warning" not in unanswered.stderr
    assert path.read_text() == earlier
    assert classes()["browser_navigate"] == ("destructive", None)
    assert "recipe playwright: servers.s.recipe.playwright.deny: the recipe denies" in (
        wicket.run("explain", "s__browser_file_upload", "-p", "admin").stdout
    )

    puppet.change(tools=[*TOOLS, tool("browser_navigate_far", None)])
    assert "+ tool browser_navigate_far [write, by recipe]" in wicket.run("lock", "--yes").stdout
    assert classes()["browser_navigate"] == ("write", "playwright")
    lock = read_lock(path)
    assert lock.format == 2 and "browser_navigate_far" not in lock.recipes["s"].settings["classify"]
    assert wicket.json("lock", "--yes", "--accept-new")["servers"]["s"]["recipe"] == []
    assert read_lock(path).recipes["s"].settings["classify"]["browser_navigate_far"] == "write"


def test_lock_proposes_classes_for_another_server_and_applies_none(wicket):
    names = ["getIssue", "jira_list_boards", "get_or_create", "search_and_replace", "run_query", "delete_list"]
    tools = [tool(name, None) for name in names] + [tool("get_token", {"readOnlyHint": False}), tool("list_all")]
    tools[0]["description"] = f"{'Long. ' * 30}\nIts last line."
    printed = wicket.configure({"s": wicket.puppet(tools=tools)}).run("lock", "--full").stdout
    proposed = [line.strip() for line in printed.splitlines() if line.endswith(": read")]
    assert proposed == ['"getIssue": read', '"jira_list_boards": read']
    assert "| Its last line." in printed
    assert [row["upstream_name"] for row in wicket.json("tools", "-p", "reader")] == ["list_all"]


def test_import_names_the_recipe_and_copies_nothing_of_it(wicket):
    (wicket.folder / ".mcp.json").write_text(json.dumps({"mcpServers": {"git": command("mcp-server-git")}}))
    assert "The git recipe applies to it." in wicket.run("import", ".mcp.json").stdout
    assert "git_checkout" not in wicket.path.read_text()
