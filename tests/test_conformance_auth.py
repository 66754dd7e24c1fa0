"""The official suite's required `auth/*` scenarios, and those of its grants, with the gateway as the client."""

import json
import subprocess
import sys

from ruamel.yaml import YAML

from tests.conformance import suite
from tests.support.servers import need

LAUNCHER = """
import json, os, socket, sys
scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
if scenario in {required}:
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{{}}"))
    player = socket.create_connection(("127.0.0.1", {port}))
    player.sendall(json.dumps([sys.argv[1], scenario, context]).encode() + b"\\n")
    player.recv(1)
"""
# Its list includes every one of the earlier revision's.
REVISION = "2026-07-28"
GRANTS = ["auth/client-credentials-basic", "auth/client-credentials-jwt", "auth/enterprise-managed-authorization"]


def test_required_auth_scenarios_pass(tmp_path):
    need(suite.unavailable())
    listed = YAML(typ="safe").load(suite.PACKAGE / "requirements" / f"{REVISION}.yaml")["client"]
    required, launcher = [name for name in listed if name.startswith("auth/")] + GRANTS, tmp_path / "launcher.py"
    command = [suite._node(), suite.PACKAGE / "dist/index.js", "client", "--requirements", REVISION, "-o", tmp_path]
    command += ["--command", f"{sys.executable} -S {launcher}", "--timeout", "120000"]
    player = [sys.executable, "-m", "tests.conformance.client"]
    with subprocess.Popen(player, cwd=suite.ROOT, stdout=subprocess.PIPE) as process:
        try:
            launcher.write_text(LAUNCHER.format(required=required, port=int(process.stdout.readline())))
            subprocess.run(command, capture_output=True, timeout=150)
        finally:
            process.kill()
    failures = {}
    for name in required:
        (path,) = tmp_path.glob(f"{name}-2???-*/checks.json")
        checks = json.loads(path.read_bytes())
        assert any(check["status"] == "SUCCESS" for check in checks), name
        if failed := [check["id"] for check in checks if check["status"] == "FAILURE"]:
            failures[name] = failed
    assert not failures
