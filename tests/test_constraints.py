"""Choosing the versions of packages: constraints, ranges and newer releases, through the real npm and uv."""

import json
import shutil
import subprocess

import pytest
from pydantic import ValidationError

from gateway.config.servers import Server
from tests.support.hosts import text_of
from tests.support.registry import HERE

JS, PY = {"npm": "tiny@1.0.0", "era": "session"}, {"pypi": "tiny==1.0.0", "era": "session"}


@pytest.fixture
def registry(registry):
    """Its servers load their dependency as they start."""
    manifest = {"bin": {"tiny": "index.js"}, "dependencies": {"tiny-dep": "^1.0.0"}}
    script = (HERE / "probe.cjs").read_text().replace("\n", "\nrequire('tiny-dep');\n", 1)
    registry.publish_npm("tiny", "1.0.0", script, **manifest)
    registry.publish_wheel("tiny", "1.0.0", "import tiny_dep\n" + (HERE / "probe.py").read_text(), ["tiny-dep>=1"])
    return registry


def test_a_constraint_cures_a_dependency_that_is_too_new(wicket, registry):
    registry.publish_npm("tiny-dep", "1.1.0", "require('./gone')")
    registry.publish_wheel("tiny-dep", "1.1.0", "from os import gone")
    # Python's traceback is among the server's last words, which `wicket.run` would take for the gateway's.
    wicket.configure({"js": JS, "py": PY})
    failed = subprocess.run([*wicket.command, "lock"], cwd=wicket.folder, env=wicket.env, capture_output=True)
    assert failed.stderr.count(b"with `constraints`") == 2

    held = {"js": JS | {"constraints": ["tiny-dep@~1.0"]}, "py": PY | {"constraints": ["tiny-dep<1.1", "unused<1"]}}
    wicket.configure(held).lock()
    trees = [server["tree"] for server in json.loads((wicket.folder / "wicket.lock").read_text())["servers"].values()]
    assert trees[0]["packages"]["tiny-dep"]["integrity"] and trees[1]["packages"]["tiny-dep"]["hashes"]
    assert "unused" not in trees[1]["packages"]

    assert "`constraints` differ" in wicket.configure(held | {"py": PY}).run("serve", status=1).stderr
    shutil.rmtree(wicket.state)
    host = wicket.configure(held).start().host()
    assert [text_of(host.call(f"{name}__dependency")) for name in held] == ["1.0.0", "1.0.0"]


@pytest.mark.parametrize(
    "server",
    [
        PY | {"constraints": ["--index-url=elsewhere"]},
        PY | {"constraints": ["dep @ https://example.com/dep.whl"]},
        PY | {"constraints": ["dep<2\nother"]},
        PY | {"constraints": ["dep"]},
        JS | {"constraints": ["dep@npm:other@1"]},
        JS | {"constraints": ["dep@1", "dep@2"]},
        JS | {"constraints": ["tiny@2"]},
        {"command": "tiny", "constraints": ["dep<2"]},
    ],
)
def test_a_constraint_is_a_range_for_one_dependency(server):
    with pytest.raises(ValidationError, match="constraint"):
        Server.model_validate(server)


def test_a_failure_for_want_of_install_scripts_names_the_setting(wicket, registry):
    registry.publish_npm("tiny-dep", "1.1.0", "require('./built')", scripts={"install": "touch built.js"})
    # This makes npm 11 insist on `allowScripts`, as npm 12 does.
    wicket.env["npm_config_strict_allow_scripts"] = "true"
    assert "set `install_scripts: true`" in wicket.configure({"js": JS}).run("lock", status=1).stderr
    wicket.configure({"js": JS | {"install_scripts": True}}).lock()


def test_the_highest_version_counts_in_whatever_order_they_were_published(wicket, registry):
    for version in ("1.10.0", "1.9.0"):
        registry.publish_npm("tiny", version, "")
    assert "tiny@1.10.0" in wicket.configure({"js": {"npm": "tiny@^1"}}).run("lock", status=1).stderr


def test_outdated_lists_newer_versions_only(wicket, registry):
    registry.publish_servers("1.10.0")
    servers = {
        "js": JS,
        "py": PY,
        "runner": {"command": "uvx", "args": ["tiny==1.9"]},
        "current": {"pypi": "tiny==1.10"},
        "ahead": {"npm": "tiny@2.0.0-rc.1"},
        "absent": {"npm": "absent@1.0.0"},
    }
    done = wicket.configure(servers).run("outdated", status=1)
    assert [line.split() for line in done.stdout.splitlines()[1:]] == [
        ["js", "tiny", "1.0.0", "1.10.0"],
        ["py", "tiny", "1.0.0", "1.10.0"],
        ["runner", "tiny", "1.9", "1.10.0"],
    ]
    assert "absent: npm failed" in done.stderr
    assert wicket.json("outdated", "current") == []
