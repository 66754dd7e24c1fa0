"""Servers under the real bubblewrap."""

import socket
import sys

import psutil
import pytest

from tests.support.gateway import eventually
from tests.support.hosts import text_of
from tests.support.servers import ROOT, program


def probe(language="python", **sandbox):
    program("bwrap")
    command, script = (sys.executable, "probe.py") if language == "python" else (program("node"), "probe.cjs")
    return {"command": command, "args": [str(ROOT / "tests/support" / script)], "era": "session", "sandbox": sandbox}


@pytest.fixture(scope="module")
def boxed(module_wicket):
    folder = module_wicket.folder
    for name in ("docs", "drafts", "private"):
        (folder / name).mkdir()
        (folder / name / "note").write_text(f"in {name}")
    (folder / ".env").write_text("A=1")
    (folder / "private/token").write_text("a-token-in-a-file")
    servers = {
        "narrow": probe(read=["docs"], write=["drafts", "${caller_dir}"]) | {"env": {"OWN": "${caller_dir}"}},
        "wide": probe(write=[".."], network=True) | {"env": {"T": "${file:private/token}"}},
        "python": probe(memory="100MiB", processes=3),
        "forks": probe(processes=3),
        "node": probe("node", memory="100MiB", processes=1),
    }
    return module_wicket.serve(servers)


def ask(wicket, tool, **arguments):
    arguments = {name: str(wicket.folder / value) if name == "path" else value for name, value in arguments.items()}
    return text_of(wicket.host().call(tool, **arguments))


def test_only_the_named_paths_are_there(boxed):
    assert ask(boxed, "narrow__read", path="docs/note") == "in docs"
    assert "Read-only" in ask(boxed, "narrow__write", path="docs/note")
    assert "No such file" in ask(boxed, "narrow__read", path="private/note")
    ask(boxed, "narrow__write", path="outside")
    assert not (boxed.folder / "outside").exists()
    ask(boxed, "narrow__write", path="drafts/new")
    ask(boxed, "narrow__write", path=ask(boxed, "narrow__env", name="OWN") + "/kept")
    assert (boxed.folder / "drafts/new").exists()
    assert (boxed.state / "servers/narrow/callers/admin/kept").exists()


def test_the_network_is_there_only_if_granted(boxed):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert "refused" in ask(boxed, "narrow__connect", port=port)
        assert ask(boxed, "wide__connect", port=port) == "None"


def test_the_gateway_is_out_of_sight_inside_a_granted_folder(boxed):
    assert ask(boxed, "wide__read", path="private/note") == "in private"
    # Replacing a file drops any mount over it.
    boxed.save()
    journal = boxed.journal_files()[0]
    for path in ("wicket.yaml", "wicket.lock", ".env", "private/token", journal):
        assert "No such file" in ask(boxed, "wide__read", path=path)
        assert "refused" in ask(boxed, "wide__write", path=path)
    assert "refused" in ask(boxed, "wide__rename", path=boxed.folder)
    assert ask(boxed, "wide__write", path="drafts/wide") == "7"
    assert ask(boxed, "wide__processes") == "2"


@pytest.mark.parametrize("server", ["python", "node"])
def test_a_server_over_its_memory_is_stopped(boxed, server):
    assert ask(boxed, f"{server}__allocate", mib=20) in ("None", "1")
    ask(boxed, f"{server}__allocate", mib=150)
    eventually(lambda: "sandbox.memory" in (boxed.status_of(server)["cause"] or ""))


def test_a_server_with_too_many_processes_is_stopped(boxed):
    assert ask(boxed, "forks__spawn", count=2) == "None"
    ask(boxed, "forks__spawn", count=1)
    eventually(lambda: "sandbox.processes" in (boxed.status_of("forks")["cause"] or ""))


def test_it_dies_with_the_gateway(wicket):
    ask(wicket.serve({"s": probe()}), "s__spawn", count=1)
    children = psutil.Process(wicket.process.pid).children(recursive=True)
    assert "sleep" in [child.name() for child in children]
    wicket.process.kill()
    wicket.process.wait()

    def is_gone(child):
        try:
            return child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    eventually(lambda: all(map(is_gone, children)))


def test_a_grant_that_cannot_be_kept_safe_is_refused(wicket):
    (wicket.folder / "work").mkdir()
    (wicket.folder / "work/link").symlink_to(wicket.folder)
    servers = {"a": probe(read="absent"), "b": probe(read=".wicket"), "c": probe(read="work/link", write="work")}
    report = wicket.configure(servers).json("lock", status=1)["servers"]
    for name, cause in (("a", "does not exist"), ("b", "belongs to the gateway"), ("c", "could change")):
        assert cause in report[name]["error"]


def test_without_a_sandbox_the_server_does_not_start(wicket):
    puppet = wicket.puppet()
    wicket.configure({"p": puppet.entry | {"sandbox": {"write": [str(puppet.folder)]}}})
    wicket.env["PATH"] = str(wicket.folder)
    assert "Install bubblewrap" in wicket.run("lock", status=1).stderr
    broken = wicket.folder / "bwrap"
    broken.write_text("#!/bin/sh\necho 'bwrap: No permissions to create new namespace' >&2\nexit 1\n")
    broken.chmod(0o755)
    assert "its sandbox could not be set up" in wicket.run("lock", status=1).stderr
    assert puppet.seen() == []
