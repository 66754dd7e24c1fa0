"""The gateway as the client of the `auth/*` scenarios: it locks and calls, and logs in whenever it is told to.

It prints a port, and forks for each scenario that is sent there, which spares each the imports.
"""

import gc
import importlib
import json
import socketserver
import tempfile
import webbrowser
from contextlib import chdir
from pathlib import Path

import httpx2
from click.testing import CliRunner

from gateway.cli.main import wicket

MAX_LOGINS = 5


def run(*args):
    done = CliRunner().invoke(wicket, args)
    said = f"{done.output}{done.exception or ''}"
    return done.exit_code == 0, said


def play(url, scenario, context):
    auth = {"type": "shared_login", "private_networks": ["127.0.0.0/8", "::1/128"]}
    if scenario == "auth/basic-cimd":
        auth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    if "client_id" in context:
        metadata = httpx2.URL(url).join("/.well-known/oauth-protected-resource/mcp")
        issuer = context.get("issuer") or httpx2.get(metadata, trust_env=False).json()["authorization_servers"][0]
        auth |= {"issuer": issuer, "client_id": context["client_id"], "client_secret": context["client_secret"]}
    config = {"servers": {"s": {"url": url, "prefix": "", "auth": auth}}, "personas": {"p": {"access": "destructive"}}}
    Path("wicket.yaml").write_text(json.dumps(config))
    webbrowser.open = lambda address: httpx2.get(address, follow_redirects=True, trust_env=False)
    for command in (("lock", "--yes"), ("call", "test-tool")):
        for _ in range(MAX_LOGINS):
            is_done, said = run(*command)
            if is_done:
                break
            if "wicket login" not in said or not run("login", "s")[0]:
                return


class Player(socketserver.StreamRequestHandler):
    def handle(self):
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            play(*json.loads(self.rfile.readline()))


if __name__ == "__main__":
    for module in ("cli.calling", "cli.lock_review", "upstreams.credentials.oauth", "store.approvals", "store.blocks"):
        importlib.import_module(f"gateway.{module}")
    importlib.import_module("sqlalchemy.dialects.sqlite")
    with socketserver.ForkingTCPServer(("127.0.0.1", 0), Player) as server:
        # The suite starts every scenario at once, which would starve other tests.
        server.max_children = 2
        server.socket.listen(64)
        gc.freeze()
        print(server.server_address[1], flush=True)
        server.serve_forever()
