"""`npm` and `pypi` servers, through the real npm and uv."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.packages.runners import find_runs
from tests.support.gateway import eventually
from tests.support.hosts import text_of
from tests.support.servers import program

SERVERS = {"js": {"npm": "tiny@1.0.0", "era": "session"}, "py": {"pypi": "tiny==1.0.0", "era": "session"}}


def lock_text(wicket):
    return (wicket.folder / "wicket.lock").read_text()


def as_on_a_new_machine(wicket):
    shutil.rmtree(wicket.state)
    shutil.rmtree(wicket.folder / "cache")


def dependencies(wicket):
    return [wicket.host().call(f"{name}__dependency")["content"][0]["text"] for name in SERVERS]


def test_the_locked_tree_runs_until_it_is_upgraded(wicket, registry):
    wicket.configure(SERVERS).lock()
    locked = lock_text(wicket)
    assert "127.0.0.1" not in locked
    windows_only = json.loads(locked)["servers"]["py"]["tree"]["packages"]["tiny-win"]
    assert "win32" in windows_only["marker"] and windows_only["hashes"]

    registry.publish_dependency("1.1.0")
    as_on_a_new_machine(wicket)
    assert "Installing tiny@1.0.0 for js" in wicket.run("lock", "--check").stderr
    wicket.lock().start()
    assert dependencies(wicket) == ["1.0.0", "1.0.0"]
    assert wicket.status_of("js")["drift"] == []

    wicket.run("lock", "--upgrade", "js", status=1)
    assert lock_text(wicket) == locked
    assert wicket.run("lock", "--upgrade", "--yes").stdout.count("~ tiny-dep 1.0.0 -> 1.1.0") == 2
    assert dependencies(wicket.restart()) == ["1.1.0", "1.1.0"]


@pytest.mark.parametrize("listed_hash", ["old", "new"])
def test_a_tampered_package_stops_its_own_server_only(wicket, registry, listed_hash):
    wicket.configure({**SERVERS, "p": wicket.puppet()}).lock()
    listings = {path: registry.files[path] for path in ("/tiny-dep", "/simple/tiny-dep/")}
    registry.publish_dependency("1.0.0", says="tampered")
    registry.files |= listings if listed_hash == "old" else {}
    as_on_a_new_machine(wicket)
    assert wicket.run("install", status=1).stderr.count("does not match its hash") == 2
    wicket.start()
    for name in SERVERS:
        eventually(lambda name=name: f"{name} cannot start: a package does not match the lock" in wicket.log)
        assert "tiny-dep" in wicket.status_of(name)["cause"]
    assert all("does not match the lock" in text for text in dependencies(wicket))
    assert not wicket.host().call("p__echo").get("isError")
    assert [path for path in wicket.state.glob("packages/*/*") if path.is_dir()] == []


def test_racing_installs_agree_and_then_need_no_registry(wicket, registry):
    wicket.configure(SERVERS).lock()
    as_on_a_new_machine(wicket)
    registry.requests.clear()
    with ThreadPoolExecutor() as pool:
        list(pool.map(wicket.run, ["install"] * 3))
    assert registry.requests.count("/tiny/-/tiny-1.0.0.tgz") == 1
    registry.requests.clear()
    assert dependencies(wicket.start()) == ["1.0.0", "1.0.0"]
    assert registry.requests == []


def test_serve_installs_in_the_background_outside_the_start_timeout(wicket, registry):
    wicket.configure({"py": SERVERS["py"]}).lock()
    as_on_a_new_machine(wicket)
    registry.requests.clear()
    registry.flowing.clear()
    wicket.configure({"py": SERVERS["py"] | {"start_timeout": "2s"}}).start()
    eventually(lambda: registry.requests)
    host = wicket.host()
    waiting = host.pool.submit(host.call, "py__dependency")
    with pytest.raises(TimeoutError):
        waiting.result(2.5)
    registry.flowing.set()
    assert text_of(waiting.result()) == "1.0.0"


def test_install_scripts_run_only_if_allowed_and_see_no_secret(wicket, registry):
    seen = wicket.folder / "seen"
    registry.publish_servers(scripts={"postinstall": f"env > {seen}"})
    wicket.env["TICKETS_TOKEN"] = "not-for-installers"
    assert "install scripts" in wicket.configure({"js": SERVERS["js"]}).run("lock").stdout
    assert not seen.exists()
    wicket.configure({"js": SERVERS["js"] | {"install_scripts": True, "env": {"T": "${TICKETS_TOKEN}"}}}).run("install")
    assert "not-for-installers" not in seen.read_text()


def test_a_package_that_differs_from_the_lock_is_refused(wicket, registry):
    wicket.configure({"py": SERVERS["py"]}).lock()
    wicket.configure({"py": SERVERS["py"] | {"bin": "tinny"}})
    assert "Did you mean 'tiny'" in wicket.run("install", status=1).stderr
    registry.requests.clear()
    wicket.configure({"py": {"pypi": "tiny==2.0.0"}})
    for command in (["serve"], ["install"], ["lock", "--check"]):
        assert "Run `wicket lock py`" in wicket.run(*command, status=1).stderr
    assert registry.requests == []


def test_what_is_not_pinned_is_refused_with_its_pinned_form(wicket, registry):
    servers = {
        "a": {"npm": "tiny"},
        "b": {"pypi": "tiny>=0.5"},
        "c": {"command": "npx", "args": ["-y", "tiny@latest", "/srv"]},
        "d": {"command": "uvx", "args": ["tiny"]},
        "e": {"command": "docker", "args": ["run", "-i", "--rm", "-e", "TOKEN", "acme/tiny:latest"]},
        "f": {"command": "uvx", "args": ["absent"]},
    }
    said = wicket.configure(servers).run("lock", status=1).stderr
    for form in ('`npm: "tiny@1.0.0"`', '`pypi: "tiny==1.0.0"`', '{npm: "tiny@1.0.0", args: ["/srv"]}',
                 "Write tiny==1.0.0", "acme/tiny@sha256:", "absent==VERSION"):  # fmt: skip
        assert form in said


@pytest.mark.parametrize(
    ("line", "loose"),
    [
        ("npx -y @a/b@1.2.3 --port 1", []),
        ("npx @a/b@^1.2.3", ["@a/b@^1.2.3"]),
        ("npx --registry http://mirror -p a@1 b", ["a@1"]),
        ("npx --no-install tsx server.ts", []),
        ("npx github:a/b", ["github:a/b"]),
        (r"cmd /c C:\node\npx.cmd -y a", ["a"]),
        ("npm exec --yes -- a", ["a"]),
        ("npm run start", []),
        ("env A=1 uvx --python 3.12 a@1.0", []),
        ("uvx --from a[x,y]==1.0 --with b,c==1 d", ["b"]),
        ("uvx a==1.*", ["a==1.*"]),
        ("uvx --from . a", []),
        (f"uvx --from git+https://example.com/a@{'a' * 40} a", []),
        ("uv --quiet tool run a@latest", ["a@latest"]),
        ("uv run server.py", []),
        ("uv --directory d run --extra e --with a[cli] --with b==1.0 a run server.py --with c", ["a[cli]"]),
        ("pipx run --spec a b", ["a"]),
        ("docker run -it --rm -v /a:/b --name n -eX=1 host:5000/a", ["host:5000/a"]),
        ("docker --context c run a:1.2.3 serve", []),
        (f"podman run --network=none a@sha256:{'0' * 64}", []),
        (["sh", "-c", "cd /srv&&npx a@1.0.0; exec uvx b"], ["b"]),
        ("python server.py npx a", []),
    ],
)
def test_runners_are_understood(line, loose):
    runs = find_runs(line.split() if isinstance(line, str) else line)
    assert [item.text for run in runs for item in (run.package, *run.extras) if not item.is_pinned] == loose


def test_published_servers_are_locked_and_run_in_a_sandbox(wicket):
    program("npm"), program("bwrap"), program("git")
    (wicket.folder / "docs").mkdir()
    (wicket.folder / "docs/note.txt").write_text("a note")
    sandbox = {"read": ["docs"], "memory": "256MiB", "processes": 4}
    servers = {
        "files": {"npm": "@modelcontextprotocol/server-filesystem@2026.8.31", "args": ["docs"], "sandbox": sandbox},
        "git": {"pypi": "mcp-server-git==2026.10.19", "sandbox": sandbox},
    }
    report = wicket.configure(servers).json("lock")["servers"]
    assert [server["warnings"] for server in report.values()] == [[], []]
    trees = json.dumps([server["tree"] for server in json.loads(lock_text(wicket))["servers"].values()])
    assert "://" not in trees
    path = wicket.folder / "docs/note.txt"
    assert "a note" in wicket.run("call", "-p", "reader", "files__read_text_file", f"path={path}").stdout
