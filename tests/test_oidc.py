"""Signing in with an identity provider."""

import asyncio
import json
import re
import sys
import time

import httpx2
import psutil
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from mcp import Client, StdioServerParameters
from mcp.client.oauth import BrowserAuth
from mcp.client.streamable_http import streamable_http_client

from gateway.config.loading import parse
from gateway.config.oidc import Issuer
from gateway.config.problems import SetupError
from gateway.identity.claims import LEEWAY_SECONDS, caller_from
from tests.support.cluster import free_port
from tests.support.gateway import eventually
from tests.support.hosts import ERAS, SESSION, STATELESS, RawHost, text_of
from tests.support.identity_provider import IdentityProvider, browser_of
from tests.support.servers import BIN, ROOT

PERSONAS = {"echoer": {"access": "write", "allow": ["p__echo*"]}, "sizer": {"allow": ["p__big"]}}


def serve_with_provider(wicket, **more):
    provider = wicket.provider = IdentityProvider(wicket.folder / "provider")
    wicket.cleanup.callback(provider.stop)
    listen = f"127.0.0.1:{free_port()}"
    dashboard = provider.register(
        f"http://{listen}/ui/oidc/sso/callback", token_endpoint_auth_method="client_secret_basic"
    )
    oidc = {
        "name": "sso",
        "issuer": provider.issuer,
        "audience": [f"http://{listen}/mcp", "wicket"],
        "scopes": ["mcp"],
        "claim": "realm.groups",
        "personas": {"staff": "reader", "ops-*": "admin", "echo": "echoer", "size": "sizer"},
        "roles": {"security": ["auditor"]},
        "client_id": dashboard["client_id"],
        "client_secret": dashboard["client_secret"],
    }
    wicket.server = wicket.puppet()
    return wicket.serve({"p": wicket.server}, personas=PERSONAS, listen=listen, oidc=[oidc, *more.values()])


@pytest.fixture(scope="module")
def shared(module_wicket):
    builds = module_wicket.builds = IdentityProvider(module_wicket.folder / "builds")
    module_wicket.cleanup.callback(builds.stop)
    workloads = {
        "name": "ci",
        "issuer": builds.issuer,
        "audience": "wicket",
        "claim": "sub",
        "personas": {"repo:ours/*": "writer"},
        "advertise": False,
    }
    return serve_with_provider(module_wicket, workloads=workloads)


def host_with(wicket, token, revision=STATELESS):
    host = RawHost(f"{wicket.url}/mcp", token, revision)
    wicket.cleanup.callback(host.close)
    return host


def listing(wicket, token):
    host = host_with(wicket, token)
    return host.post(host.message("tools/list"))


@pytest.mark.parametrize("era", ERAS)
async def test_the_sdk_signs_in_given_only_the_address(shared, era):
    following = []

    async def open_url(url):
        following.append(asyncio.create_task(asyncio.to_thread(browser_of("ada.staff").get, url)))

    async with httpx2.AsyncClient(auth=BrowserAuth("test", open_url=open_url), trust_env=False) as http:
        transport = streamable_http_client(f"{shared.url}/mcp", http_client=http)
        async with Client(transport, mode="auto" if era == STATELESS else "legacy") as client:
            assert (await client.call_tool("p__big", {"size": 2})).content[0].text == "xx"
    assert (shared.records()[-1]["caller"], shared.records()[-1]["persona"]) == ("sso:ada.staff", "reader")
    metadata = shared.get("/.well-known/oauth-protected-resource/mcp", None).json()
    assert metadata["authorization_servers"] == [shared.provider.issuer]


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"aud": "another"}, "wrong_audience"),
        ({"aud": None}, "invalid_token"),
        ({"iss": "http://127.0.0.1:9/realm"}, "wrong_issuer"),
        ({"algorithm": "HS256", "signed_by": "k" * 64}, "wrong_algorithm"),
        ({"algorithm": "none", "signed_by": ""}, "wrong_algorithm"),
        ({"algorithm": "RS512"}, "wrong_algorithm"),
        ({"signed_by": rsa.generate_private_key(65537, 2048)}, "wrong_signature"),
        ({"exp": 1}, "expired_token"),
        ({"exp": None}, "invalid_token"),
        ({"nbf": 2**33}, "invalid_token"),
        ({"sub": None}, "no_subject"),
    ],
)
def test_a_wrong_token_is_refused_with_a_challenge(shared, wrong, cause):
    response = listing(shared, shared.provider.token("eve", "ops-1", **wrong))
    assert response.status_code == 401
    assert 'error="invalid_token", resource_metadata="' in response.headers["www-authenticate"]
    assert shared.records("sign_in_failed")[-1]["cause"] == cause


def test_several_personas_allow_what_any_one_does_and_none_is_refused(shared):
    host = host_with(shared, shared.provider.token("both", "echo", "size"))
    assert host.tools().keys() == {"p__echo", "p__echo_write", "p__big"}
    assert host.text("p__big", size=1) and host.text("p__echo_write")
    assert [
        listing(shared, shared.provider.token("visitor", *groups)).status_code for groups in ((), ("security",))
    ] == [403, 403]
    auditor = {"Authorization": f"Bearer {shared.provider.token('visitor', 'security')}"}
    assert shared.get("/api/status", None, headers=auditor).status_code == 200


def test_each_issuer_has_its_own_keys_and_names_and_no_subject_is_a_keys_caller(shared):
    host_with(shared, shared.builds.token("repo:ours/app")).text("p__echo_write")
    assert shared.records()[-1]["caller"] == "ci:repo:ours/app"
    assert listing(shared, shared.builds.token("repo:theirs/app")).status_code == 403
    assert listing(shared, shared.builds.token("x", "ops-1", iss=shared.provider.issuer)).status_code == 401
    shared.host("admin").text("p__remember", value="private")
    impostor = host_with(shared, token := shared.provider.token("admin", "ops-1"))
    assert impostor.text("p__recall") == "null"
    assert token not in json.dumps(shared.server.seen())


def test_expiry_ends_streams_and_a_session_carries_on_with_a_new_token(shared):
    brief = shared.provider.token("brief", "staff", exp=time.time() + 3 - LEEWAY_SECONDS)
    session, stateless = host_with(shared, brief, SESSION), host_with(shared, brief)
    with session.stream() as events, stateless.listening() as heard:
        assert list(events) == []
        assert "expired" in list(heard)[-1]["error"]["message"]
    assert session.post(session.message("ping")).status_code == 401
    session.headers["Authorization"] = f"Bearer {shared.provider.token('brief', 'size')}"
    assert list(session.tools()) == ["p__big"]


def test_the_dashboard_signs_in_only_the_browser_that_asked(shared):
    with browser_of("grace.staff.security") as browser:
        assert "Sign in with sso" in browser.get(f"{shared.url}/ui/audit").text
        page = browser.get(f"{shared.url}/ui/oidc/sso?next=/ui/audit")
        assert (page.url.path, "sso:grace.staff.security" in page.text) == ("/ui/audit", True)
        assert "code_challenge_method=S256" in page.history[0].headers["location"]
    with browser_of("eve.staff") as sender, browser_of("victim.staff") as victim:
        link = sender.get(f"{shared.url}/ui/oidc/sso", follow_redirects=False).headers["location"]
        assert "another browser" in victim.get(link).text
    with browser_of("nobody") as browser:
        assert browser.get(f"{shared.url}/ui/oidc/sso").status_code == 403


@pytest.mark.parametrize("is_registered", [False, True])
async def test_the_bridge_signs_in_once_and_stays_signed_in(shared, tmp_path, is_registered):
    opener = tmp_path / "open.py"
    opener.write_text(
        f"import sys\nsys.path.append({str(ROOT)!r})\nfrom tests.support.identity_provider import browser_of\n"
        "browser_of('lin.staff').get(sys.argv[1])"
    )
    env = shared.env | {
        "BROWSER": f"{sys.executable} {opener} %s",
        "HOME": str(tmp_path),
        "XDG_CONFIG_HOME": str(tmp_path),
    }
    args, port = ["stdio", "--url", f"{shared.url}/mcp"], free_port()
    if is_registered:
        client_id = shared.provider.register(f"http://127.0.0.1:{port}/callback")["client_id"]
        args += ["--client-id", client_id, "--callback-port", str(port)]
    earlier = len(shared.provider.said)
    for _ in range(2):
        async with Client(StdioServerParameters(command=str(BIN / "wicket"), args=args, env=env)) as client:
            assert not (await client.call_tool("p__echo", {})).is_error
    assert shared.records()[-1]["caller"] == "sso:lin.staff"
    grants = [line for line in shared.provider.said[earlier:] if line in ("authorization_code", "refresh_token")]
    assert grants == ["authorization_code"]


async def test_the_bridge_refreshes_a_token_that_is_refused(shared, tmp_path, monkeypatch):
    from gateway.identity.browser_sign_in import BrowserSignIn

    monkeypatch.setattr("webbrowser.open", browser_of("lin.staff").get)
    sign_in = BrowserSignIn(f"{shared.url}/mcp", tmp_path / "tokens", None, None)
    first = await sign_in.token(None)
    renewed = set(await asyncio.gather(*(sign_in.token(first) for _ in range(5))))
    assert len(renewed - {first}) == 1 and shared.provider.said[-2:] == ["authorization_code", "refresh_token"]
    assert listing(shared, renewed.pop()).status_code == 200


def test_key_rotation_and_an_outage(wicket):
    provider = serve_with_provider(wicket).provider
    old = provider.token("ada", "staff")
    assert listing(wicket, old).status_code == 200
    provider.stop()
    provider.add_key("second")
    new = provider.token("ada", "staff", key="second")
    assert [listing(wicket, token).status_code for token in (provider.token("bo", "staff"), new)] == [200, 503]
    del provider.keys["first"]
    provider.start()
    assert [listing(wicket, token).status_code for token in (new, old)] == [200, 401]

    provider.stop()
    wicket.restart()
    assert listing(wicket, new).status_code == 503
    assert wicket.host().text("p__big", size=1) == "x"


def test_a_key_can_expire(wicket):
    wicket.serve({}, callers={"old": {"persona": "reader", "expires": "2020-01-01"}})
    assert "expired" in wicket.get("/api/me", "old").json()["error"]
    key = wicket.run("key", "new", "-p", "reader", "--expires", "1h").stdout.strip()
    eventually(lambda: listing(wicket, key).status_code == 200)
    assert "expires" in wicket.path.read_text().partition("new")[2]


def test_revoking_offboards_someone(wicket):
    puppet = wicket.puppet()
    wicket.serve(
        {"p": puppet},
        personas={"leaver": {"access": "destructive", "approve": ["destructive"]}},
        approvals={"wait": "10ms"},
    )
    host = wicket.host("leaver")
    host.refusal("p__destroy")
    running = host.begin("p__hang")
    pid = eventually(lambda: puppet.calls("hang"))[0]["pid"]
    wicket.run("revoke", "leaver")
    assert "is blocked" in text_of(running.result())
    eventually(lambda: not psutil.pid_exists(pid) and host.post({}).status_code == 401)
    assert wicket.get("/api/approvals?all=true").json() == [] and wicket.records("revoke", name="leaver")
    assert "wicket unblock caller leaver" in wicket.run("key", "leaver", "--persona", "reader").stderr


def test_revoking_a_name_that_nobody_has_says_so(shared):
    assert "sso" in shared.run("revoke", "okta:ann", status=1).stderr
    assert "nobody has called under this name" in shared.run("revoke", "sso:ann@example.com").stderr


def test_a_pasted_token_opens_the_dashboard_only_while_it_lasts(shared):
    token = shared.provider.token("paster", "staff", exp=int(time.time()) - LEEWAY_SECONDS + 3)
    with httpx2.Client(base_url=shared.url, trust_env=False) as browser:
        browser.post("/ui/sign-in", data={"key": token})
        assert browser.get("/ui/connections").status_code == 200
        eventually(lambda: browser.get("/ui/connections").status_code == 303)


def test_a_token_without_the_scope_for_a_persona_is_told_what_to_ask_for(wicket):
    provider = IdentityProvider(wicket.folder / "provider")
    wicket.cleanup.callback(provider.stop)
    by_scope = {"claim": "scope", "scopes": ["mcp"], "personas": {"mcp": "reader"}}
    wicket.serve({"p": wicket.puppet()}, oidc={"issuer": provider.issuer, "audience": "wicket", **by_scope})
    assert listing(wicket, provider.token("ann", scope="openid mcp")).status_code == 200
    refused = listing(wicket, provider.token("ann", scope="openid"))
    assert refused.status_code == 403
    assert re.search('error="insufficient_scope", resource_metadata=.*scope="mcp"', refused.headers["www-authenticate"])


def test_behind_a_proxy_the_public_address_is_used(wicket):
    oidc = {"issuer": "http://127.0.0.1:9/realm", "audience": "api://wicket"}
    wicket.serve({}, public_url="https://mcp.example.com/", oidc=oidc)
    public = {"Host": "mcp.example.com", "Origin": "https://mcp.example.com"}
    challenge = wicket.http("POST", "/mcp", None, public).headers["www-authenticate"]
    assert "https://mcp.example.com/.well-known/oauth-protected-resource/mcp" in challenge
    assert wicket.get("/.well-known/oauth-protected-resource", None).json()["resource"] == "https://mcp.example.com/mcp"


def test_a_claim_may_be_nested_or_be_a_url():
    for claim, claims in (
        ("a.b.c", {"a": {"b.c": ["x"]}}),
        ("https://example.com/groups", {"https://example.com/groups": "x"}),
    ):
        issuer = Issuer(issuer="https://login.example.com", audience="a", claim=claim, personas={"x": "reader"})
        assert caller_from(issuer, {"sub": "s", "exp": 1, **claims}, None).persona == "reader"


@pytest.mark.parametrize(
    ("setting", "said"),
    [
        ("issuer: http://login.example.com", "must be https"),
        ("issuer: https://a.example\n  personas: {x: nope}", ":4: .*no persona 'nope'"),
        ("issuer: https://a.example\n  algorithms: HS256", "must be 'RS256'"),
    ],
)
def test_an_unsafe_issuer_is_a_configuration_error(tmp_path, setting, said):
    with pytest.raises(SetupError, match=said):
        parse(f"oidc:\n  audience: a\n  {setting}".encode(), tmp_path / "w.yaml", credentials_for=())
