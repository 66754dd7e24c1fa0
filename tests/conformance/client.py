"""The gateway as the client of the `auth/*` scenarios: it locks and calls, and logs in whenever it is told to.

It prints a port, and forks for each scenario that is sent there, which spares each the imports.
"""

import asyncio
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
from mcp.client import oauth

from gateway.cli.main import wicket
from gateway.config.loading import load
from gateway.environment import operator_name
from gateway.store.state import open_state
from gateway.upstreams.server import Upstream

MAX_LOGINS = 5


def run(*args):
    done = CliRunner().invoke(wicket, args)
    said = f"{done.output}{done.exception or ''}"
    return done.exit_code == 0, said


async def store_id_token(context):
    """The suite's identity provider has no login page, and hands over the ID token that a login would give."""
    setup = load(Path("wicket.yaml").absolute())
    upstream = Upstream("s", setup, open_state(setup.config), stateless=True)
    provider = {"issuer": context["idp_issuer"], "token_endpoint": context["idp_token_endpoint"]}
    tokens = oauth.Tokens(
        access_token="unused", authorization_server=provider, extra={"id_token": context["idp_id_token"]}
    )
    await upstream.credentials.login_of(operator_name())._provider._user.set_tokens(tokens)
    await upstream.close()


def play(url, scenario, context):
    auth = {"type": "shared_login", "private_networks": ["127.0.0.0/8", "::1/128"]}
    if scenario == "auth/basic-cimd":
        auth["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    if "client_id" in context:
        metadata = httpx2.URL(url).join("/.well-known/oauth-protected-resource/mcp")
        issuer = context.get("issuer") or httpx2.get(metadata, trust_env=False).json()["authorization_servers"][0]
        auth |= {"issuer": issuer, "client_id": context["client_id"], "client_secret": context.get("client_secret")}
    if scenario.startswith("auth/client-credentials"):
        auth["type"] = "client_credentials"
    if "private_key_pem" in context:
        auth["private_key_jwt"] = {"key": context["private_key_pem"], "algorithm": context["signing_algorithm"]}
    if "idp_issuer" in context:
        provider = {"issuer": context["idp_issuer"], "client_id": context["idp_client_id"]}
        auth |= {"type": "id_jag", "identity_provider": provider}
    config = {"servers": {"s": {"url": url, "prefix": "", "auth": auth}}, "personas": {"p": {"access": "destructive"}}}
    Path("wicket.yaml").write_text(json.dumps(config))
    if "idp_issuer" in context:
        asyncio.run(store_id_token(context))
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
