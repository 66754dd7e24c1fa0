"""The demo, from an installation outside the checkout."""

import os
import re
import shutil
import subprocess

import pytest

from tests.support.hosts import RawHost
from tests.support.servers import BIN, ROOT, program


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_works_once_installed(tmp_path, source):
    copy, git, uv = tmp_path / "source", program("git"), BIN / "uv"
    shutil.copytree(ROOT / "gateway", copy / "gateway")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        run(uv, "build", "--wheel", copy)
        (package,) = (copy / "dist").glob("*.whl")
    else:
        for step in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Copy"],
        ):
            run(git, *step, cwd=copy)
        package = f"git+{copy.as_uri()}"
    places = {
        "UV_TOOL_DIR": str(tmp_path / "tools"),
        "UV_TOOL_BIN_DIR": str(tmp_path / "bin"),
        "WICKET_LISTEN": "127.0.0.1:0",
    }
    env = os.environ | places
    run(uv, "tool", "install", "--python", BIN / "python", "--constraints", ROOT / "constraints.txt", package, env=env)

    (installed,) = (tmp_path / "tools").glob("*/lib/*/site-packages/gateway/recipes/data")
    assert sorted(os.listdir(installed)) == sorted(os.listdir(ROOT / "gateway/recipes/data"))

    with subprocess.Popen(
        [tmp_path / "bin/wicket", "demo"], cwd=tmp_path, env=env, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            printed = ""
            while "Ctrl+C" not in printed:
                line = demo.stdout.readline()
                assert line, printed
                printed += line
            url, keys = re.search(r"http\S+/mcp", printed)[0], dict(re.findall(r"(\w+) +(wkt_\S+)\n", printed))
            analyst, engineer = RawHost(url, keys["analyst"]), RawHost(url, keys["engineer"])
            assert {"tracker__search", "files__search", "deploy__check_deployment_policy"} <= analyst.tools().keys()
            assert "tracker__create_issue" not in analyst.tools()
            engineer.text("tracker__create_issue", title="From the test")
            assert "From the test" in analyst.text("tracker__search", query="from the test")
            assert "checkout.md" in analyst.text("files__search", query="pool")
        finally:
            demo.terminate()
    assert demo.returncode == 0
