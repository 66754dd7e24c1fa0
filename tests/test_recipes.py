"""The recipes, locked for real and called."""

import json
import subprocess

import pytest

from gateway.config.document import read_document
from gateway.config.expressions import compile_condition
from gateway.config.loading import load
from tests.support.servers import ROOT, program

RECIPES = ROOT / "config/recipes"


@pytest.fixture(scope="module")
def wicket(module_wicket):
    program("npm")
    repository = module_wicket.folder / "repo"
    for folder in (repository, module_wicket.folder / "other"):
        subprocess.run([program("git"), "init", "-q", folder], check=True)
    (repository / "note.txt").write_text("a note")
    (module_wicket.folder / ".env").write_text(f"GIT_REPOSITORY={repository}\n")
    recipes = [read_document(path.read_bytes()).data for path in RECIPES.glob("*.yaml")]
    return module_wicket.serve({name: server for recipe in recipes for name, server in recipe["servers"].items()})


def test_each_is_whole_and_every_pattern_matches(wicket):
    assert [len(load(path, credentials_for=()).config.personas) for path in RECIPES.glob("*.yaml")] == [3] * 5
    assert wicket.json("check")["warnings"] == []


def test_filesystem(wicket):
    admin, other = wicket.host(), wicket.host("other")
    folder = admin.text("files__list_allowed_directories").splitlines()[-1]
    admin.text("files__write_file", path=f"{folder}/a.txt", content="mine")
    assert admin.text("files__read_text_file", path=f"{folder}/a.txt") == "mine"
    other.refusal("files__read_text_file", path=f"{folder}/a.txt")
    assert "credentials" in admin.refusal("files__read_multiple_files", paths=["a.txt", ".env.local"])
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


def test_fetch(wicket):
    reader = wicket.host("reader")
    for url in (wicket.url, wicket.url.replace("127.0.0.1", "localhost")):
        assert "public domain name" in reader.refusal("fetch__fetch", url=url)
    assert not [prompt for prompt in reader.result("prompts/list")["prompts"] if prompt["name"].startswith("fetch")]


def test_what_the_fetch_rules_make_of_addresses():
    rules = load(RECIPES / "fetch.yaml").config.servers["fetch"].rules
    public = ["https://example.com", "HTTP://a.example.org:8080/x?to=b.local", "https://local.example.com/@a"]
    private = ["http://10.0.0.1/", "http://[::1]/", "http://0x7f.0x1/", "http://2130706433", "http://wiki/"]
    private += ["http://a.internal:80", "http://a.LOCAL./", "http://example.com@wiki/", "file:///tmp/a"]
    denied = [
        url for url in public + private if any(compile_condition(rule.when)({"args": {"url": url}}) for rule in rules)
    ]
    assert denied == private


def test_playwright(wicket):
    """Only refusals: every call that reaches this server starts a browser."""
    writer = wicket.host("writer")
    assert {"browser__browser_navigate", "browser__browser_click"} & writer.tools().keys() == {
        "browser__browser_navigate"
    }
    assert "browser__browser_run_code_unsafe" not in wicket.host().tools()
    assert "Leave out" in writer.refusal("browser__browser_snapshot", filename="page.txt")
    assert "http or https" in writer.refusal("browser__browser_navigate", url="about:blank")
