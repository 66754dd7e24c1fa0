"""The recipes of the reference servers and of Playwright, locked for real and called."""

import json
import subprocess

import pytest

from gateway.config.expressions import compile_condition
from gateway.policy.filters import compile_globs
from gateway.recipes.format import recipe_named
from tests.support.gateway import Gateway, eventually, reloaded
from tests.support.servers import program

RECIPES = {"files": "filesystem", "git": "git", "memory": "memory", "fetch": "fetch", "browser": "playwright"}


def entry_for(recipe):
    return {"npm" if recipe_named(recipe).match.npm else "pypi": recipe_named(recipe).tested}


@pytest.fixture(scope="module")
def wicket(module_wicket):
    """Each entry names its package and no recipe."""
    program("npm")
    repository = module_wicket.folder / "repo"
    for folder in (repository, module_wicket.folder / "other"):
        subprocess.run([program("git"), "init", "-q", folder], check=True)
    (repository / "note.txt").write_text("a note")
    servers = {name: entry_for(recipe) for name, recipe in RECIPES.items()}
    servers["git"]["args"] = ["--repository", str(repository)]
    return module_wicket.serve(servers)


def test_every_pattern_matches_in_the_tested_version(wicket):
    lock = json.loads((wicket.folder / "wicket.lock").read_text())
    assert {name: recipe["name"] for name, recipe in lock["recipes"].items()} == RECIPES
    for name, recipe in RECIPES.items():
        settings, tools = recipe_named(recipe).settings, lock["servers"][name]["tools"]
        for glob in (*settings.classify, *settings.deny, *(glob for rule in settings.rules for glob in rule.tools)):
            assert any(compile_globs([glob]).match(tool["name"]) for tool in tools), glob
        assert set(settings.audit_args) <= {key for tool in tools for key in tool["inputSchema"].get("properties", ())}
    assert wicket.json("check")["warnings"] == []


def test_filesystem(wicket):
    admin, other = wicket.host(), wicket.host("other")
    folder = admin.text("files__list_allowed_directories").splitlines()[-1]
    admin.text("files__write_file", path=f"{folder}/a.txt", content="mine")
    assert admin.text("files__read_text_file", path=f"{folder}/a.txt") == "mine"
    other.refusal("files__read_text_file", path=f"{folder}/a.txt")
    refusal = admin.refusal("files__read_multiple_files", paths=["a.txt", ".env.local"])
    assert "credentials are off limits. The rule is from the filesystem recipe." in refusal
    (record,) = eventually(lambda: wicket.records(rule="servers.files.recipe.filesystem.rules.0"))
    assert record["decision"] == "deny"
    assert wicket.records("intent", name="files__write_file")[0]["args"] == {"path": f"{folder}/a.txt"}
    for path in (".env.example", ".gitignore"):
        admin.text("files__write_file", path=path, content="ordinary")
    assert "Git runs" in admin.refusal("files__move_file", source="a.txt", destination=".git/config")
    assert {"files__edit_file", "files__write_file"} & wicket.host("writer").tools().keys() == {"files__edit_file"}


def test_git(wicket):
    writer, repository = wicket.host("writer"), str(wicket.folder / "repo")
    writer.text("git__git_add", repo_path=repository, files=["note.txt"])
    assert "new file:   note.txt" in writer.text("git__git_status", repo_path=repository)
    writer.refusal("git__git_status", repo_path=str(wicket.folder / "other"))
    assert "not an option" in writer.refusal("git__git_diff", repo_path=repository, target="--stat")
    assert not {"git__git_reset", "git__git_checkout"} & writer.tools().keys()


def test_memory(wicket):
    writer = wicket.host("writer")
    entities = [{"name": f"n{number}", "entityType": "note", "observations": []} for number in range(8)]
    for call in [writer.begin("memory__create_entities", entities=[entity]) for entity in entities]:
        call.result()
    assert len(json.loads(writer.text("memory__read_graph"))["entities"]) == 8
    assert json.loads(wicket.host("reader").text("memory__read_graph"))["entities"] == []
    assert "memory__delete_entities" not in writer.tools()
    assert len(list(wicket.state.glob("servers/memory/callers/*/memory.jsonl"))) == 1


def test_fetch(wicket):
    reader = wicket.host("reader")
    for url in (wicket.url, wicket.url.replace("127.0.0.1", "localhost")):
        assert "public domain name" in reader.refusal("fetch__fetch", url=url)
    assert not [prompt for prompt in reader.result("prompts/list")["prompts"] if prompt["name"].startswith("fetch")]


def is_caught(recipe, rule, **arguments):
    return compile_condition(recipe_named(recipe).settings.rules[rule].when)({"args": arguments})


def test_what_the_filesystem_rules_make_of_paths():
    ordinary = [".env.example", "app/.env.local.sample", ".ENV.template", ".gitignore", ".github/ci.yml", "a.env.py"]
    secret = [".env", "a/.ENV.local", ".env/.", ".env/a.example/..", ".env.example/../.env", ".env.example.bak"]
    secret += [r"C:\a\.env::$DATA", ".ssh/a.example", "~/.git-credentials", "~/.kube/config", ".pypirc", ".pgpass"]
    assert [path for path in ordinary + secret if is_caught("filesystem", 0, path=path)] == secret
    in_git = [".git", "a/.GIT/config", ".git::$INDEX_ALLOCATION/config"]
    assert [path for path in ordinary + in_git if is_caught("filesystem", 1, path=path)] == in_git


@pytest.mark.parametrize("key", ["target", "revision", "branch_name", "base_branch", "contains", "not_contains"])
def test_no_option_passes_as_a_branch(key):
    assert [is_caught("git", 0, **{key: value}) for value in ("--force", "a-b", None)] == [True, False, False]


def test_a_blank_page_is_no_local_file():
    assert [is_caught("playwright", 1, url=url) for url in ("about:blank", "about:blank.html")] == [False, True]


@pytest.mark.parametrize(("stage", "writes"), [("$out", True), ("$merge", True), ("$match", False)])
def test_a_stage_that_writes_is_seen_in_an_export_too(stage, writes):
    query, find = {"pipeline": [{"$limit": 1}, {stage: "copy"}]}, {"name": "find", "arguments": {}}
    assert is_caught("mongodb", 0, **query) == writes
    assert is_caught("mongodb", 0, exportTarget=[find], **query) == writes
    assert is_caught("mongodb", 0, exportTarget=[find, {"name": "aggregate", "arguments": query}]) == writes


def test_what_the_fetch_rules_make_of_addresses():
    public = ["https://example.com", "HTTP://a.example.org:8080/x?to=b.local", "https://local.example.com/@a"]
    private = ["http://10.0.0.1/", "http://[::1]/", "http://0x7f.0x1/", "http://2130706433", "http://wiki/"]
    private += ["http://a.internal:80", "http://a.LOCAL./", "http://example.com@wiki/", "file:///tmp/a"]
    denied = [url for url in public + private if any(is_caught("fetch", rule, url=url) for rule in (0, 1))]
    assert denied == private


def test_playwright(wicket):
    """Only refusals: every call that reaches this server starts a browser."""
    writer = wicket.host("writer")
    assert {"browser__browser_navigate", "browser__browser_click"} & writer.tools().keys() == {
        "browser__browser_navigate"
    }
    assert "browser__browser_run_code_unsafe" not in wicket.host().tools()
    assert "Leave out" in writer.refusal("browser__browser_snapshot", filename="page.txt")
    assert "http or https" in writer.refusal("browser__browser_navigate", url="file:///page.txt")


def test_a_server_that_keeps_nothing_in_memory_gets_no_note_of_losing_it(wicket):
    admin = wicket.host()
    admin.text("files__write_file", path="b.txt", content="kept")
    wicket.config["servers"]["files"]["env"] = {"TZ": "UTC"}
    reloaded(wicket)
    assert [block["text"] for block in admin.call("files__read_text_file", path="b.txt")["content"]] == ["kept"]


def test_data_that_a_server_already_keeps_is_not_left_behind(wicket, tmp_path):
    def remembered():
        return json.loads(gateway.host().call("memory__read_graph")["content"][0]["text"])["entities"]

    gateway = Gateway(tmp_path)
    try:
        packages = str(wicket.state / "packages")
        gateway.serve({"memory": entry_for("memory") | {"recipe": "none"}}, package_dir=packages)
        gateway.host().text("memory__create_entities", entities=[{"name": "a", "entityType": "b", "observations": []}])
        gateway.stop()
        del gateway.config["servers"]["memory"]["recipe"]
        gateway.save()
        assert "+ recipe memory" in gateway.run("lock", "--yes").stdout
        (tmp_path / "wicket.lock").unlink()
        gateway.lock().start()
        assert [entity["name"] for entity in remembered()] == ["a"]
    finally:
        gateway.close()
