"""Signing in, and logging in to servers, with the identity providers that teams really have."""

import asyncio
from contextlib import asynccontextmanager

import httpx2
import jwt
import pytest
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from gateway.config.credentials import Auth
from gateway.config.loading import load
from gateway.config.oidc import Issuer
from gateway.identity.browser_sign_in import BrowserSignIn
from gateway.identity.claims import TokenRefused, caller_from
from gateway.identity.provider import Provider, ProviderUnavailable
from gateway.store.state import StateDirectory
from gateway.upstreams.failures import CredentialFailure, NeedsLogin, Rejection
from gateway.upstreams.server import Upstream
from tests.support.hosts import STATELESS, RawHost
from tests.support.identity_provider import browser_of
from tests.support.vendors import KEY, Atlassian, Entra, Google, MultiTenantEntra, Vendor
from tests.test_upstream_credentials import browser, provider_link, submit

PEM = KEY.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()


def started(wicket, kind):
    vendor = kind()
    wicket.cleanup.callback(vendor.stop)
    return vendor


def entry(vendor, **auth):
    client = {"type": "shared_login", "issuer": vendor.issuer, "client_id": "wicket"}
    return {"url": f"{vendor.url}/mcp", "era": "session", "auth": client | auth}


def through(provider):
    client = {"issuer": provider.issuer, "client_id": "at-provider", "client_secret": "secret-at-the-provider"}
    return {"type": "id_jag", "identity_provider": client, "client_secret": "secret-at-the-server", "scopes": ["mcp"]}


@asynccontextmanager
async def login_to(wicket, vendor, **auth):
    wicket.configure({"s": entry(vendor, **auth)})
    upstream = Upstream("s", load(wicket.path), StateDirectory(wicket.state), stateless=True)
    try:
        yield upstream.credentials.login_of("ann")
    finally:
        await upstream.close()


async def log_in(login):
    """As `wicket login` does."""
    with browser_of("ann") as http:
        await login.in_browser(0, lambda url: asyncio.to_thread(http.get, url))
    return await login.token(None)


async def renewed(login, token):
    return await login.token_instead_of(token, Rejection(401, "Bearer"), None)


@pytest.fixture(scope="module")
def shared(module_wicket):
    wicket = module_wicket
    wicket.entra, wicket.keycloak, wicket.vendor = (started(wicket, kind) for kind in (Entra, Vendor, Vendor))
    usual = {"audience": "app", "personas": {"platform": "writer", "/ops": "admin", "/it/*-db": "admin", "*": "reader"}}
    dashboard = {"client_id": "app", "scopes": ["mcp", "offline_access"], "params": {"resource": ""}}
    oidc = [
        {"name": "entra", "issuer": wicket.entra.issuer, **usual, **dashboard},
        {"name": "keycloak", "issuer": wicket.keycloak.issuer, **usual, "advertise": False},
    ]
    wicket.vendor.issued.add("for-locking")
    return wicket.serve({"s": entry(wicket.vendor, **through(wicket.keycloak), lock_token="for-locking")}, oidc=oidc)


def listing(wicket, token):
    host = RawHost(f"{wicket.url}/mcp", token, STATELESS)
    wicket.cleanup.callback(host.close)
    return host.post(host.message("tools/list"))


@pytest.mark.parametrize("kind", [Vendor, Entra, Google])
async def test_a_login_uses_pkce_and_lasts(wicket, kind):
    async with login_to(wicket, vendor := started(wicket, kind)) as login:
        first = await log_in(login)
        assert await renewed(login, first) in vendor.issued - {first}
    assert vendor.asked[0]["code_challenge_method"] == "S256"


async def test_an_issuer_that_offers_only_plain_pkce_is_refused(wicket):
    (vendor := started(wicket, Vendor)).metadata["code_challenge_methods_supported"] = ["plain"]
    async with login_to(wicket, vendor) as login:
        with pytest.raises(CredentialFailure, match="S256"):
            await log_in(login)


async def test_the_operators_params_win(wicket):
    async with login_to(wicket, google := started(wicket, Google), params={"prompt": "", "hd": "example.com"}) as login:
        await log_in(login)
    assert [google.asked[0].get(name) for name in ("prompt", "hd", "access_type")] == [None, "example.com", "offline"]


@pytest.mark.parametrize("kind", ["shared_login", "client_credentials"])
async def test_the_resource_can_be_left_out_of_every_request(wicket, kind):
    (entra := started(wicket, Entra)).takes_resource = False
    auth = {"type": kind, "client_secret": "very-secret", "resource": "none", "scopes": ["mcp", "offline_access"]}
    async with login_to(wicket, entra, **auth) as login:
        first = await (log_in(login) if kind == "shared_login" else login.token(None))
        assert await renewed(login, first) in entra.issued - {first}


async def test_without_a_resource_the_server_cannot_add_the_scopes_of_another_api(wicket):
    for_more = Rejection(403, 'Bearer error="insufficient_scope", scope="Mail.Read"')
    async with login_to(wicket, entra := started(wicket, Entra), resource="none", scopes=["mcp"]) as login:
        await login.given_up(for_more)
        token = await log_in(login)
        assert entra.asked[0]["scope"] == "mcp"
        with pytest.raises(CredentialFailure, match=r"not granted: Mail\.Read"):
            await login.token_instead_of(token, for_more, None)


@pytest.mark.parametrize("kind", [Atlassian, MultiTenantEntra])
async def test_an_issuer_may_go_by_the_expected_name_and_no_other(wicket, kind):
    vendor = started(wicket, kind)
    for wrong in ({}, {"expected_issuer": f"{vendor.url}/another"}):
        async with login_to(wicket, vendor, **wrong) as login:
            with pytest.raises(CredentialFailure, match=r"different issuer.*`auth\.expected_issuer`"):
                await log_in(login)
    async with login_to(wicket, vendor, expected_issuer=vendor.calls_itself) as login:
        first = await log_in(login)
        assert await renewed(login, first) in vendor.issued - {first}
        vendor.response = {"iss": f"{vendor.url}/another"}
        with pytest.raises(CredentialFailure, match="iss is not"):
            await log_in(login)


@pytest.mark.parametrize("kind", ["shared_login", "client_credentials"])
@pytest.mark.parametrize("says_so", [True, False])
async def test_what_is_meant_for_the_expected_issuer_goes_to_no_other_host(wicket, kind, says_so):
    named, vendor = started(wicket, Vendor), started(wicket, Vendor)
    vendor.calls_itself, vendor.response = named.issuer if says_so else vendor.issuer, {"iss": named.issuer}
    async with login_to(wicket, vendor, type=kind, expected_issuer=named.issuer, private_key_jwt={"key": PEM}) as login:
        with pytest.raises(CredentialFailure, match="not on the host of"):
            await (log_in(login) if kind == "shared_login" else login.token(None))
    assert not vendor.forms


async def test_the_expected_issuers_tokens_are_revoked_at_no_other_host(wicket):
    vendor = started(wicket, Atlassian)
    vendor.metadata["revocation_endpoint"] = f"{started(wicket, Vendor).url}/token"
    async with login_to(wicket, vendor, expected_issuer=vendor.calls_itself) as login:
        with pytest.raises(CredentialFailure, match="not on the host of"):
            await log_in(login)


async def test_callers_are_not_let_in_from_every_tenant(wicket, caplog):
    with pytest.raises(ProviderUnavailable):
        await Provider(Issuer(issuer=started(wicket, MultiTenantEntra).issuer, audience="app")).fetch()
    assert "List each tenant" in caplog.text


@pytest.mark.parametrize("kind", ["shared_login", "client_credentials"])
async def test_a_private_key_signs_each_token_request(wicket, kind):
    vendor = started(wicket, Vendor)
    async with login_to(wicket, vendor, type=kind, private_key_jwt={"key": PEM, "key_id": "one"}) as login:
        await renewed(login, await (log_in(login) if kind == "shared_login" else login.token(None)))
    signed = [form["client_assertion"] for form in vendor.forms]
    claims = [jwt.decode(one, KEY.public_key(), ["RS256"], audience=vendor.issuer, issuer="wicket") for one in signed]
    assert len({one["jti"] for one in claims}) == 2 and jwt.get_unverified_header(signed[0])["kid"] == "one"


async def test_a_key_of_the_wrong_kind_is_named(wicket):
    signing = {"key": PEM, "algorithm": "ES256"}
    async with login_to(wicket, started(wicket, Vendor), type="client_credentials", private_key_jwt=signing) as login:
        with pytest.raises(CredentialFailure, match="not a private key for ES256"):
            await login.token(None)


def test_the_new_secrets_are_masked(wicket):
    vendor = started(wicket, Vendor)
    signing = {"private_key_jwt": {"key": PEM}}
    at_provider = {"issuer": vendor.issuer, "client_id": "wicket", **signing}
    for auth, secret in (
        (through(vendor), "secret-at-the-provider"),
        (signing, PEM.split("\n")[3]),
        ({"type": "id_jag", "identity_provider": at_provider}, PEM.split("\n")[3]),
    ):
        setup = load(wicket.configure({"s": entry(vendor, **auth)}).path)
        assert setup.secrets.mask(secret) == "[REDACTED:secret]" and secret not in repr(setup.config)


@pytest.mark.parametrize(
    ("auth", "said"),
    [
        ({"type": "user_login", "expected_issuer": "https://a.example"}, "needs `issuer`"),
        ({"type": "user_login", "resource": "none"}, "needs `scopes`"),
        ({"type": "user_login", "private_key_jwt": {"key": "k"}}, "`client_id` is missing"),
        ({"type": "user_login", "private_key_jwt": {"key": "k"}, "client_secret": "s"}, "Keep one"),
        ({"type": "id_jag", "issuer": "https://a.example", "client_id": "c"}, "needs `identity_provider`"),
    ],
)
def test_settings_that_cannot_work_are_refused(auth, said):
    with pytest.raises(ValueError, match=said):
        Auth(**auth)


def test_a_user_reaches_a_server_through_the_companys_provider(shared):
    provider, vendor, host, http = shared.keycloak, shared.vendor, shared.host("admin"), browser(shared, "admin")
    assert "/ui/connections/s" in host.refusal("s__hello")
    assert "is connected" in http.get(provider_link(http.get("/ui/connections/s"))).text
    assert host.text("s__hello") == "hello"
    exchange, (grant,) = provider.forms[-1], vendor.forms
    assert (exchange["audience"], exchange["resource"], exchange["scope"]) == (
        vendor.issuer,
        f"{vendor.url}/mcp",
        "mcp",
    )
    assert (exchange["client_secret"], grant["client_secret"]) == ("secret-at-the-provider", "secret-at-the-server")
    assert grant["assertion"] == "the-id-jag" and not vendor.asked
    assert "/ui/connections/s" in shared.host("other").refusal("s__hello")
    submit(http, "/ui/disconnect", server="s")
    assert "/ui/connections/s" in host.refusal("s__hello")


async def test_an_id_token_is_renewed_until_the_provider_ends_the_login(wicket):
    provider, vendor = started(wicket, Vendor), started(wicket, Vendor)
    provider.id_token_seconds = 0
    async with login_to(wicket, vendor, **through(provider)) as login:
        with pytest.raises(NeedsLogin):
            await log_in(login)
        provider.id_token_seconds = 600
        assert await login.token(None) in vendor.issued
        assert provider.forms[-2]["grant_type"] == "refresh_token"
    async with login_to(wicket, vendor, type="user_login", issuer=None, client_id=None) as login:
        with pytest.raises(NeedsLogin):
            await login.token(None)


async def test_only_an_id_jag_goes_to_the_servers_issuer(wicket):
    provider, vendor = started(wicket, Vendor), started(wicket, Vendor)
    async with login_to(wicket, vendor, **through(provider)) as login:
        token = await log_in(login)
        provider.grant = lambda _: {"access_token": "good-at-the-provider"}
        with pytest.raises(CredentialFailure, match="another kind of token"):
            await renewed(login, token)
    assert len(vendor.forms) == 1


async def test_the_bridge_signs_in_with_entra(shared, tmp_path, monkeypatch):
    monkeypatch.setattr("webbrowser.open", browser_of("ann").get)
    sign_in = BrowserSignIn(f"{shared.url}/mcp", tmp_path / "tokens", "hosts", None)
    assert listing(shared, await sign_in.token(await sign_in.token(None))).status_code == 200
    assert shared.entra.forms[-1]["grant_type"] == "refresh_token"


def test_the_dashboard_signs_in_with_entra(shared, monkeypatch):
    monkeypatch.setattr(shared.entra, "takes_resource", False)
    with httpx2.Client(follow_redirects=True, trust_env=False, timeout=30) as http:
        assert "entra:ann" in http.get(f"{shared.url}/ui/oidc/entra?next=/ui/connections").text


@pytest.mark.parametrize(
    ("vendor", "claims"),
    [
        ("entra", {"tid": "tenant", "ver": "2.0", "roles": ["platform"]}),
        ("entra", {}),
        ("keycloak", {"typ": "ID", "azp": "app"}),
        ("keycloak", {"token_use": "id"}),
        ("keycloak", {"at_hash": "x", "client_id": "app"}),
        ("keycloak", {"nonce": "x"}),
        ("keycloak", {"azp": "app"}),
    ],
)
def test_an_id_token_is_not_an_access_token(shared, vendor, claims):
    assert listing(shared, getattr(shared, vendor).sign(**claims)).status_code == 401
    assert shared.records("sign_in_failed")[-1]["cause"] == "id_token"
    lenient = Issuer(issuer="https://a.example", audience="app", allow_id_tokens=True, personas={"*": "reader"})
    assert caller_from(lenient, {"sub": "ann", "exp": 1, **claims}, None).persona == "reader"


@pytest.mark.parametrize(
    ("vendor", "claims"),
    [
        ("entra", {"tid": "tenant", "ver": "2.0", "azp": "hosts", "scp": "mcp"}),
        ("entra", {"tid": "tenant", "ver": "2.0", "azp": "daemon", "roles": ["platform"]}),
        ("entra", {"tid": "tenant", "ver": "2.0", "azp": "app"}),
        ("entra", {"tid": "tenant", "ver": "1.0", "appid": "daemon"}),
        pytest.param("keycloak", {"tid": "tenant", "applicationId": "app"}, id="FusionAuth"),
        pytest.param("keycloak", {"azp": "1234", "email": "job@example.com"}, id="Google service account"),
        pytest.param("keycloak", {"azp": "daemon", "gty": "client-credentials"}, id="Auth0"),
        pytest.param("keycloak", {"ver": 1, "cid": "hosts", "scp": ["mcp"]}, id="Okta"),
        pytest.param("keycloak", {"token_use": "access", "client_id": "app"}, id="Cognito"),
        ("keycloak", {"typ": "Bearer", "nonce": "x"}),
        ("keycloak", {"repository": "example-org/app"}),
    ],
)
def test_access_tokens_of_people_and_workloads_pass(shared, vendor, claims):
    assert listing(shared, getattr(shared, vendor).sign(**claims)).status_code == 200


def test_a_token_for_the_hosts_client_needs_a_scope():
    issuer = Issuer(issuer="https://a.example", audience="hosts", host_client_id="hosts", personas={"*": "reader"})
    claims = {"sub": "ann", "exp": 1, "aud": "hosts"}
    with pytest.raises(TokenRefused, match="ID token"):
        caller_from(issuer, claims, None)
    assert caller_from(issuer, claims | {"scope": "mcp"}, None).persona == "reader"


@pytest.mark.parametrize(
    ("vendor", "claims", "cause", "said"),
    [
        ("keycloak", {"groups": ["/platform"]}, "group_path", "'/platform', but"),
        ("keycloak", {"groups": ["/eng/platform"]}, "group_path", "'/eng/platform', but"),
        ("keycloak", {"groups": ["ops"]}, "group_path", "names '/ops'"),
        ("keycloak", {"groups": ["orders-db"]}, "group_path", "names '/it/*-db'"),
        ("entra", {"_claim_names": {"groups": "src1"}}, "groups_left_out", "too many"),
        ("entra", {"hasgroups": True}, "groups_left_out", "too many"),
    ],
)
def test_unclear_groups_do_not_fall_to_the_persona_for_everyone(shared, vendor, claims, cause, said):
    refused = listing(shared, getattr(shared, vendor).sign(scp="mcp", **claims))
    assert refused.status_code == 403 and said in refused.text
    assert {"cause": cause, "caller": f"{vendor}:ann"}.items() <= shared.records("sign_in_failed")[-1].items()


@pytest.mark.parametrize(
    ("personas", "claims", "persona"),
    [
        ({"/platform": "writer"}, {"groups": ["/platform"]}, "reader+writer"),
        ({"/ops": "writer", "platform": "admin"}, {"groups": ["/ops", "/platform"]}, "reader+writer"),
        ({"platform": "writer"}, {"groups": ["/sales"]}, "reader"),
        ({"platform": "writer", "/sales/platform": "reader"}, {"groups": ["/sales/platform"]}, "reader"),
        ({"/eng/platform": "writer"}, {"groups": ["/sales/platform"]}, "reader"),
        ({"/eng/*": "writer"}, {"groups": ["offline_access"]}, "reader"),
        ({"/eng/admin": "writer"}, {"groups": ["/sales", "admin"]}, "reader"),
        ({}, {"hasgroups": True}, "reader"),
    ],
)
def test_a_group_grants_only_as_it_is_written(personas, claims, persona):
    issuer = Issuer(issuer="https://a.example", audience="app", personas=personas | {"*": "reader"})
    assert caller_from(issuer, {"sub": "ann", "exp": 1, **claims}, None).persona == persona
