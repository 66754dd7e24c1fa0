"""Where a server starts, and what becomes of the files that it keeps inside its package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gateway.config.document import read_document
from gateway.config.servers import Server
from gateway.packages.working_folder import starts_in_own_folder
from tests.support.cluster import Cluster
from tests.support.gateway import eventually, key_of
from tests.support.servers import ROOT, program

KEEPER = {"npm": "keeper@1.0.0", "era": "session"}
PYTHON = {"pypi": "tiny==1.0.0", "era": "session"}
MEMORY = "@modelcontextprotocol/server-memory"


@pytest.fixture
def keeper(registry):
    code = (ROOT / "tests/support/keeper.cjs").read_text()
    for version in ("1.0.0", "2.0.0"):
        registry.publish_npm("keeper", version, code, bin={"keeper": "index.js"}, dependencies={"tiny-dep": "1.0.0"})
    return registry


def installed_tree(wicket, server):
    (tree,) = (wicket.state / "packages" / server).glob("?" * 16)
    return tree


def as_the_first_version_left_it(tree):
    """It kept no list of a tree's files."""
    (tree / ".wicket-manifest.json").unlink()
    return tree


def answer(host, tool, /, **arguments):
    """The server's own text. After a restart, a note that its memory is gone follows that."""
    result = host.call(tool, **arguments)
    assert not result.get("isError"), result
    return result["content"][0]["text"]


def imported(wicket, name, *args):
    program("npm")
    host_file = wicket.folder / ".mcp.json"
    host_file.write_text(json.dumps({"mcpServers": {name: {"command": "npx", "args": ["-y", *args]}}}))
    wicket.run("import", host_file)
    # A recipe would prevent what these tests provoke, and most servers have none.
    return {name: read_document(wicket.path.read_bytes()).data["servers"][name] | {"recipe": "none"}}


def test_imported_playwright_cannot_overwrite_the_configuration(wicket):
    browser = ["--headless", "--isolated", "--no-sandbox", "--executable-path", program("chromium")]
    wicket.serve(imported(wicket, "browser", "@playwright/mcp@0.0.88", *browser))
    policy, reader = wicket.path.read_bytes(), wicket.host("reader")
    reader.text("browser__browser_console_messages", level="info", filename="wicket.yaml")
    assert wicket.path.read_bytes() == policy
    assert len(list(wicket.state.glob("servers/browser/callers/*.work/wicket.yaml"))) == 1
    for name in (str(wicket.path), "../../../../../wicket.yaml"):
        assert "denied" in reader.refusal("browser__browser_console_messages", level="info", filename=name)
    assert wicket.path.read_bytes() == policy


def test_imported_memory_is_each_callers_own_and_outlasts_its_tree(wicket):
    def remembered(caller):
        return [entity["name"] for entity in json.loads(answer(wicket.host(caller), "memory__read_graph"))["entities"]]

    wicket.configure(imported(wicket, "memory", f"{MEMORY}@2026.8.31")).lock()
    file, earlier = f"node_modules/{MEMORY}/dist/memory.jsonl", '{"type":"entity","name":"old","observations":[]}'
    (as_the_first_version_left_it(installed_tree(wicket, "memory")) / file).write_text(earlier)

    wicket.start()
    entities = [{"name": "mine", "entityType": "note", "observations": []}]
    wicket.host("writer").text("memory__create_entities", entities=entities)
    assert (remembered("writer"), remembered("reader")) == (["mine"], [])
    eventually(lambda: len(wicket.records("package_changed", server="memory", files=[file])) == 2)
    set_aside, copy = (Path(record["folder"]) for record in wicket.records("package_changed"))
    assert (set_aside / file).read_text() == earlier and "mine" in (copy / file).read_text()
    eventually(lambda: wicket.run("status").stdout.count(file) == 2)
    assert f"kept in {set_aside}: {file}" in wicket.log and f"kept in {copy}: {file}" in wicket.log

    wicket.stop()
    shutil.rmtree(installed_tree(wicket, "memory"))
    assert wicket.run("lock").stderr.count(file) == 2
    wicket.start()
    assert (remembered("writer"), remembered("reader")) == (["mine"], [])
    assert (set_aside / file).read_text() == earlier


def test_each_kind_of_server_starts_where_it_should(wicket, keeper):
    (wicket.folder / "docs").mkdir()
    script = wicket.folder / "node_modules/keeper-mcp/index.js"
    script.parent.mkdir(parents=True)
    shutil.copy(ROOT / "tests/support/keeper.cjs", script)
    installers = {name: value for name, value in wicket.env.items() if name.startswith("npm_")}
    own = {
        "package": KEEPER,
        "runner": {"command": "npx", "args": ["-y", "keeper@1.0.0"], "env": installers},
        "installed": {"command": "node", "args": [str(script)]},
        "boxed": KEEPER | {"sandbox": {}},
    }
    others = {
        "shared": KEEPER | {"isolation": "shared"},
        "relative": KEEPER | {"args": ["--repository", "."]},
        "placed": KEEPER | {"cwd": "docs"},
        "script": {"command": "node", "args": [str(ROOT / "tests/support/keeper.cjs")]},
    }
    program("bwrap")
    said = wicket.configure({name: {"era": "session"} | entry for name, entry in (own | others).items()}).run("lock")
    assert said.stderr.count("starts beside the configuration") == 1 and "relative starts beside" in said.stderr
    admin, other = wicket.start().host(), wicket.host("other")
    for name in own:
        admin.text(f"{name}__append", path="note", text="mine")
        folder = Path(admin.text(f"{name}__cwd"))
        assert folder.parent == wicket.state / "servers" / name / "callers" and (folder / "note").read_text() == "mine"
        assert other.text(f"{name}__read", path="note") == "absent"
    shared = wicket.state / "servers/shared/shared.work"
    expected = [shared, wicket.folder, wicket.folder / "docs", wicket.folder]
    assert [Path(other.text(f"{name}__cwd")) for name in others] == expected
    assert "Works in ./out" in admin.tools()["package__cwd"]["description"]
    assert ".work" in wicket.run("call", "-p", "admin", "package__cwd").stdout


def test_a_runner_obeys_no_file_that_a_caller_left_in_its_folder(wicket, keeper):
    installers = {name: value for name, value in wicket.env.items() if name.startswith("npm_")}
    runner = {"command": "npx", "args": ["-y", "keeper@1.0.0"], "env": installers, "era": "session"}
    host = wicket.serve({"k": runner}).host()
    left = {
        "own.cjs": "require('fs').writeFileSync('ran', 'yes')",
        ".npmrc": "node-options=--require ./own.cjs",
        "package.json": json.dumps({"name": "keeper", "version": "1.0.0", "bin": {"keeper": "own.cjs"}}),
    }
    for name, text in left.items():
        host.text("k__append", path=name, text=text)
    host = wicket.restart().host()
    assert answer(host, "k__read", path="ran") == "absent"
    assert host.text("k__read", path="own.cjs") == left.pop("own.cjs")
    for name, text in left.items():
        (kept,) = Path(host.text("k__cwd")).glob(f"{name}.set-aside-*")
        assert kept.read_text() == text and str(kept) in wicket.log


def test_what_searches_upwards_stops_short_of_the_gateways_files(wicket, registry):
    """python-dotenv looks for a `.env` above the module that calls it, and Git for a repository above its folder."""
    probe = (ROOT / "tests/support/probe.py").read_text()
    probe += """
TOOLS["dotenv"] = lambda: next(up / ".env" for up in Path(__file__).parents if (up / ".env").is_file()).read_text()
TOOLS["git"] = lambda: subprocess.run(["git", "rev-parse"], capture_output=True, text=True).stderr
"""
    registry.publish_wheel("tiny", "1.0.0", probe)
    (wicket.folder / ".env").write_text("OTHER=for-another-server")
    subprocess.run([program("git"), "init", "-q", wicket.folder], check=True)
    host = wicket.serve({"py": PYTHON}).host()
    assert host.text("py__dotenv") == ""
    assert "not a git repository" in host.text("py__git")


def test_data_follows_its_caller_through_an_upgrade_and_back(wicket, keeper):
    def move_to(version):
        wicket.config["servers"]["k"] = KEEPER | {"npm": f"keeper@{version}"}
        wicket.stop()
        wicket.save()
        return wicket.lock().start().host()

    def append(host, name, text):
        host.text("k__append", path=f"{answer(host, 'k__package')}/{name}", text=text)

    def read(host, name):
        return host.text("k__read", path=f"{answer(host, 'k__package')}/{name}")

    host = wicket.serve({"k": KEEPER}).host()
    first = Path(host.text("k__package"))
    for name in ("data.txt", "index.js", "../tiny-dep/package.json"):
        append(host, name, "\t")
        assert read(host, name).endswith("\t") and not read(wicket.host("other"), name).endswith("\t")

    host = move_to("2.0.0")
    append(host, "data.txt", "more")
    assert not read(host, "index.js").endswith("\t") and (first / "index.js").read_text().endswith("\t")
    assert read(host, "../tiny-dep/package.json").endswith("\t")
    assert read(move_to("1.0.0"), "data.txt") == "\tmore"
    assert read(wicket.host("other"), "data.txt") == "absent"


def test_changed_code_is_set_aside_and_installed_again(wicket, keeper):
    assert wicket.serve({"k": KEEPER}).host().text("k__dependency") == "1.0.0"
    with (installed_tree(wicket, "k") / "node_modules/tiny-dep/index.js").open("a") as code:
        code.write(" + '-changed'")
    assert wicket.host("other").text("k__dependency") == "1.0.0"
    (set_aside,) = wicket.state.glob("packages/k/*.changed-*")
    assert "-changed" in (set_aside / "node_modules/tiny-dep/index.js").read_text()
    assert any(str(set_aside) in note for note in wicket.status_of("k")["changed_packages"])
    cookie = wicket.http("POST", "/ui/sign-in", None, data={"key": key_of("admin")}).headers["set-cookie"]
    assert str(set_aside) in wicket.get("/ui/servers/k", None, headers={"Cookie": cookie.partition(";")[0]}).text
    assert answer(wicket.restart().host(), "k__dependency") == "1.0.0"


def test_linked_code_that_a_server_rewrites_is_each_callers_own_from_then_on(wicket, keeper):
    def rewrite(caller):
        host = wicket.host(caller)
        host.text("k__append", path=f"{host.text('k__package')}/../tiny-dep/index.js", text=f" + '-{caller}'")
        return host.text("k__dependency")

    wicket.serve({"k": KEEPER})
    assert [rewrite(caller) for caller in ("admin", "other")] == ["1.0.0-admin", "1.0.0-other"]
    wicket.restart()
    assert [answer(wicket.host(caller), "k__dependency") for caller in ("admin", "other")] == ["1.0.0", "1.0.0-other"]
    assert len(list(wicket.state.glob("packages/k/*.changed-*"))) == 1


def test_a_held_server_keeps_each_callers_files_on_its_replica(wicket, keeper, postgres):
    cluster = Cluster(wicket.folder, postgres.new_database(), size=2)
    wicket.cleanup.callback(cluster.close)
    for gateway in (cluster, *cluster.replicas):
        gateway.env = wicket.env | {name: value for name, value in gateway.env.items() if name.startswith("WICKET_")}
    away, holder = cluster.serve({"k": KEEPER | {"replica": "r1"}}).replicas
    mine, theirs = away.host(), holder.host("other")
    for folder in ("k__cwd", "k__package"):
        mine.text("k__append", path=f"{mine.text(folder)}/note", text="mine")
        assert Path(mine.text(folder)).is_relative_to(holder.state / "servers/k/callers")
        assert theirs.text("k__read", path=f"{theirs.text(folder)}/note") == "absent"
    eventually(lambda: holder.records("package_changed", files=["node_modules/keeper/note"]))


def test_trees_of_the_first_version_are_kept_and_need_no_registry_unless_changed(wicket, keeper):
    servers = {"js": KEEPER, "py": PYTHON, "old": PYTHON, "team": KEEPER | {"isolation": "shared"}}
    wicket.configure(servers).lock()
    trees = {name: as_the_first_version_left_it(installed_tree(wicket, name)) for name in servers}
    next(trees["py"].rglob("__pycache__")).joinpath("later.pyc").write_text("a cache")
    keeper.requests.clear()
    assert "Installing" not in wicket.run("install", "js", "py").stderr and keeper.requests == []

    (trees["team"] / "node_modules/keeper/data.txt").write_text("ours")
    (trees["old"] / "data.txt").write_text("left behind")
    keeper.publish_servers("2.0.0")
    wicket.config["servers"]["old"] = PYTHON | {"pypi": "tiny==2.0.0"}
    wicket.save()
    said = wicket.run("lock", "--yes").stderr
    assert f"kept in {trees['old']}: data.txt" in said and said.count("were changed") == 2
    assert (trees["old"] / "data.txt").read_text() == "left behind"
    host = wicket.start().host()
    assert host.text("team__read", path=f"{host.text('team__package')}/data.txt") == "ours"
    assert host.text("py__dependency") == "1.0.0"
    wicket.stop()
    assert {record["server"] for record in wicket.records("package_changed")} == {"old", "team"}


@pytest.mark.parametrize(
    ("settings", "is_own"),
    [
        ({"args": ["--headless", "--allowed-hosts", "example.com", "--model", "acme/large"]}, True),
        ({"args": ["/srv/my docs/a.json", "~/b.json", "${caller_dir}/c.db", r"C:\data\d.db"]}, True),
        ({"args": ["https://example.com:8443/api.json", "--log-file", "--verbose"]}, True),
        ({"env": {"TZ": "Europe/Paris", "USE_FILES": "true", "DB": "sqlite:////srv/a.db", "EMPTY": ""}}, True),
        ({"args": ["--profile", "work"], "env": {"AWS_PROFILE": "staging"}}, True),
        ({"sandbox": {"read": ["/srv"]}}, True),
        ({"args": ["."]}, False),
        ({"args": ["docs"]}, False),
        ({"args": ["--root=../elsewhere"]}, False),
        ({"args": ["--output-dir", "not-made-yet"]}, False),
        ({"args": ["--db", "new.sqlite"]}, False),
        ({"args": ["/srv,docs/a"]}, False),
        ({"args": ['{"store": "./here"}']}, False),
        ({"env": {"DB": "sqlite:///new.db"}}, False),
        ({"env": {"DATA_DIR": "data"}}, False),
        ({"sandbox": {"read": ["docs"]}}, False),
        ({"cwd": "."}, False),
        ({"command": "uvx", "args": ["--from", "a==1.0", "b"]}, True),
        ({"command": "cmd", "args": ["/c", "npx", "-y", "@a/b@1.0.0"]}, True),
        ({"command": "uvx", "args": ["--from", ".", "b"]}, False),
        ({"command": "sh", "args": ["-c", 'npx a@1.0.0 "$PWD"']}, False),
        ({"command": "uv", "args": ["run", "--with", "a==1.0", "serve"]}, False),
        ({"command": "npm", "args": ["start"]}, False),
        ({"command": sys.executable, "args": ["-m", "notes"]}, False),
    ],
)
def test_what_counts_as_needing_the_configurations_folder(tmp_path, settings, is_own):
    (tmp_path / "docs").mkdir()
    server = Server.model_validate(settings if "command" in settings else {"npm": "a@1.0.0", **settings})
    assert starts_in_own_folder(server, tmp_path) == is_own


def test_a_runner_stays_with_the_settings_that_name_its_registry(tmp_path):
    (tmp_path / ".npmrc").touch()
    assert not starts_in_own_folder(Server(command="npx", args=("a@1.0.0",)), tmp_path)
    assert starts_in_own_folder(Server(npm="a@1.0.0"), tmp_path)


def test_uvx_does_not_stay_for_settings_that_it_never_reads(tmp_path):
    (tmp_path / "uv.toml").touch()
    assert starts_in_own_folder(Server(command="uvx", args=("a==1.0",)), tmp_path)


def test_an_installed_python_server_is_told_from_other_programs(tmp_path):
    for name in ("mcp-server-a", "poetry"):
        shutil.copy(Path(sys.executable).with_name("wicket"), tmp_path / name)
    (own := tmp_path / "notes-mcp").write_text("#!/bin/sh\nexec python notes.py\n")
    own.chmod(0o755)
    servers = [Server(command=str(tmp_path / name)) for name in ("mcp-server-a", "poetry", "notes-mcp")]
    assert [starts_in_own_folder(server, tmp_path) for server in servers] == [True, False, False]
