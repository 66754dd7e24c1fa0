"""Runs the official conformance suite, and the fixture server that it calls."""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ruamel.yaml import YAML

ROOT = Path(__file__).resolve().parents[2]
PACKAGE = ROOT / "tests/node/node_modules/@modelcontextprotocol/conformance"
REVISIONS = ("2025-11-25", "2026-07-28")
MIN_NODE = 22


@dataclass(frozen=True)
class Outcome:
    """One scenario's checks. Failures and warnings read `<check id>: <message>`."""

    scored: bool
    failures: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    # Ids of the checks that succeeded: a scenario also passes when its checks are skipped.
    succeeded: frozenset[str] = frozenset()

    @property
    def passed(self):
        return not self.failures


def unavailable():
    """Why the suite cannot run here, or None if it can."""
    if _node() is None:
        return f"the conformance suite needs Node {MIN_NODE} or later"
    if not PACKAGE.is_dir():
        return "the conformance suite is not installed: run `npm ci --prefix tests/node`"
    return None


def run_suite(url, revision, *, scenario_timeout=15, timeout=150):
    """Run every server scenario of one revision against `url`, and return {scenario: Outcome}."""
    if reason := unavailable():
        raise RuntimeError(reason)
    requirements = YAML(typ="safe").load(PACKAGE / "requirements" / f"{revision}.yaml")
    scored = requirements["server"]
    unscored = [entry["scenario"] for entry in requirements["not_scored"] if entry["leg"] == "server"]
    with tempfile.TemporaryDirectory() as directory:
        results = Path(directory)
        command = [_node(), PACKAGE / "dist/index.js", "server", "--url", url, "--requirements", revision]
        command += ["--output-dir", results, "--timeout", str(int(scenario_timeout * 1000))]
        # The exit status only repeats what the checks say.
        run = subprocess.run(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, encoding="utf-8", timeout=timeout
        )
        checks = _read_checks(results)
    if not checks:
        raise RuntimeError(f"The conformance suite ran no scenario:\n{run.stderr}")
    return {name: _outcome(name, checks.get(name), name in scored, run.stderr) for name in scored + unscored}


@contextmanager
def fixture_server(era="both", *, timeout=60):
    """Start the fixture server for an era (both, session or stateless) and yield its URL."""
    command = [sys.executable, "-m", "tests.conformance.server", "--port", "0", "--era", era]
    with (
        subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE, text=True) as process,
        ThreadPoolExecutor(1) as pool,
    ):
        try:
            url = pool.submit(process.stdout.readline).result(timeout).strip()
            if not url:
                raise RuntimeError(f"The fixture server exited with status {process.wait()} before it listened")
            yield url
        finally:
            # It keeps nothing, and a graceful stop would wait for open streams.
            process.kill()


@cache
def _node():
    for node in (shutil.which("node"), shutil.which("node", path=ROOT / ".cache/node/bin")):
        if node and int(re.match(r"v(\d+)", subprocess.check_output([node, "--version"], text=True))[1]) >= MIN_NODE:
            return node
    return None


def _read_checks(results):
    return {
        re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.+", path.parent.name)[1]: json.loads(path.read_bytes())
        for path in results.glob("*/checks.json")
    }


def _outcome(name, checks, scored, stderr):
    if not checks:
        # A scenario that throws leaves no file, only a line on stderr.
        thrown = re.search(rf"Failed to run scenario {re.escape(name)}: (.*)", stderr)
        return Outcome(scored, failures=(f"{name}: {thrown[1] if thrown else 'no checks were reported'}",))

    def messages(status):
        return tuple(
            f"{check['id']}: {check.get('errorMessage') or check.get('description')}"
            for check in checks
            if check["status"] == status
        )

    succeeded = frozenset(check["id"] for check in checks if check["status"] == "SUCCESS")
    return Outcome(scored, messages("FAILURE"), messages("WARNING"), succeeded)
