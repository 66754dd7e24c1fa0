"""Tokens that need no person, the caller header, and where OAuth requests may go."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

import httpx2
import jwt
import pytest
import trustme
from mcp.client.oauth import OAuthError

from gateway.config.credentials import Auth
from gateway.config.loading import load
from gateway.ports import Caller
from gateway.store.state import StateDirectory
from gateway.upstreams.credentials.egress import GuardedTransport
from gateway.upstreams.failures import CredentialFailure
from gateway.upstreams.route import Route
from gateway.upstreams.server import Upstream

KEY = "0123456789abcdef" * 2


class Issuer(BaseHTTPRequestHandler):
    def do_GET(self):
        url = self.server.url
        known = {"/.well-known/oauth-authorization-server": {"issuer": url, "token_endpoint": f"{url}/token"}}
        self.answer(known.get(self.path))

    def do_POST(self):
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        self.server.forms += [form] if self.path == "/token" else []
        self.answer({"access_token": "issued", "token_type": "Bearer"} if self.path == "/token" else None)

    def answer(self, body):
        self.send_response(200 if body else 404)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


@pytest.fixture
def issuer(tmp_path):
    """It wants a client certificate."""
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1", "localhost").configure_cert(tls)
    authority.configure_trust(tls)
    tls.verify_mode = ssl.CERT_REQUIRED
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("wicket").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    with ThreadingHTTPServer(("127.0.0.1", 0), Issuer) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url, server.forms = f"https://127.0.0.1:{server.server_port}", []
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield server
        server.shutdown()


def upstream_of(wicket, issuer, kind):
    auth = {"type": kind, "issuer": issuer.url, "client_id": "wicket", "client_secret": "very-secret"}
    tls = {"ca": "ca.pem", "cert": "own.pem"}
    wicket.configure({"s": {"url": f"{issuer.url}/mcp", "auth": auth, "tls": tls, "caller_header": {"key": KEY}}})
    return Upstream("s", load(wicket.path), StateDirectory(wicket.state), stateless=True)


async def token_for(upstream, name, host_token):
    caller = Caller(name, "reader", token=host_token)
    return await upstream.credentials.identity_of(caller).token(caller)


async def test_client_credentials_are_shared_and_the_header_names_each_caller(wicket, issuer):
    upstream = upstream_of(wicket, issuer, "client_credentials")
    for name in ("ann", "bob"):
        identity = upstream.credentials.identity_of(caller := Caller(name, "reader"))
        headers = identity.headers(await identity.token(caller), caller)
        assert headers["Authorization"] == "Bearer issued"
        assert jwt.decode(headers["Wicket-Caller"], KEY, ["HS256"], audience=f"{issuer.url}/mcp")["sub"] == name
    assert [form["grant_type"] for form in issuer.forms] == ["client_credentials"]
    await upstream.close()


async def test_a_token_is_exchanged_only_at_its_own_issuer(wicket, issuer):
    upstream = upstream_of(wicket, issuer, "token_exchange")
    own, foreign = (jwt.encode({"iss": url}, KEY) for url in (issuer.url, "another"))
    assert await token_for(upstream, "id:ann", own) == "issued"
    for token, why in ((foreign, "signed in at"), (None, "a key cannot be exchanged")):
        with pytest.raises(CredentialFailure, match=why):
            await token_for(upstream, "bob", token)
    assert [form["subject_token"] for form in issuer.forms] == [own]
    await upstream.close()


async def test_each_token_of_a_caller_is_exchanged_once_and_none_after_revoking(wicket, issuer):
    upstream = upstream_of(wicket, issuer, "token_exchange")
    wide, narrow, late = (jwt.encode({"iss": issuer.url, "scope": scope}, KEY) for scope in ("all", "some", "more"))
    identity = upstream.credentials.identity_of(Caller("local:ann", "reader"))
    for token in (wide, narrow, wide, narrow):
        await identity.token(Caller("local:ann", "reader", token=token))
    assert [form["subject_token"] for form in issuer.forms] == [wide, narrow]
    assert "their tokens for 1 server" in wicket.run("revoke", "local:ann").stderr
    with pytest.raises(CredentialFailure):
        await token_for(upstream, "local:ann", late)
    assert "their tokens for 0 servers" in wicket.run("revoke", "local:ann").stderr
    await upstream.close()


def test_what_one_user_is_offered_is_never_adopted_for_all(wicket):
    wicket.configure({"s": {"url": "https://example.com/mcp", "auth": {"type": "user_login"}, "on_drift": "accept"}})
    assert "what the server tells one caller" in wicket.run("check", status=1).stderr


async def test_a_name_that_resolves_to_a_private_address_is_refused(issuer):
    transport = GuardedTransport(issuer.url, Auth(type="user_login"), Route())
    async with httpx2.AsyncClient(transport=transport) as http:
        with pytest.raises(OAuthError, match="private address"):
            await http.get(f"https://localhost:{issuer.server_port}/")
