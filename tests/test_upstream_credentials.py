"""Upstream servers see each caller as themselves."""

import html
import re
import subprocess
import sys

import httpx2
import pytest

from tests.support.gateway import eventually, key_of, reloaded
from tests.support.hosts import ERAS, text_of
from tests.support.markers import unsealed
from tests.support.servers import BIN, ROOT


@pytest.fixture(scope="module")
def provider():
    with subprocess.Popen([sys.executable, "-m", "tests.support.protected"], cwd=ROOT, stdout=subprocess.PIPE) as run:
        with httpx2.Client(base_url=run.stdout.readline().decode().strip(), trust_env=False, timeout=30) as http:
            yield http
        run.kill()


@pytest.fixture(scope="module")
def gateway(module_wicket, provider):
    url = str(provider.base_url.join("/mcp"))
    servers = {
        "each": {"url": url, "auth": {"type": "user_login", "lock_token": "own-lock-1"}},
        "own": {"url": url, "era": "session", "auth": {"type": "user_token", "lock_token": "own-lock-1"}},
        "all": {"url": url, "auth": {"type": "shared_login"}},
    }
    gateway = module_wicket.configure(
        servers, callers={name: {"persona": "admin"} for name in ("ann", "bob", "cat", "dan", "eve", *ERAS)}
    )
    assert "wicket login all" in gateway.run("lock", "--yes", "all", status=1).stderr
    command = [BIN / "wicket", "login", "all", "--no-browser"]
    with subprocess.Popen(command, cwd=gateway.folder, env=gateway.env, stderr=subprocess.PIPE, text=True) as login:
        provider.get(login.stderr.readline().split()[-1], follow_redirects=True)
        assert login.wait(30) == 0
    return gateway.lock().start()


def browser(gateway, caller):
    http = httpx2.Client(base_url=gateway.url, trust_env=False, follow_redirects=True, timeout=30)
    gateway.cleanup.callback(http.close)
    http.post("/ui/sign-in", data={"key": key_of(caller), "next": "/ui/connections"})
    return http


def provider_link(page):
    return html.unescape(re.search(r'id="continue" href="([^"]+)"', page.text)[1])


def connect(gateway, provider, caller, link="/ui/connections/each"):
    provider.get("/control", params={"user": caller})
    http = browser(gateway, caller)
    assert "is connected" in http.get(provider_link(http.get(link))).text


def submit(http, path, **fields):
    csrf = re.search(r'name="csrf" value="([^"]+)"', http.get("/ui/connections").text)[1]
    return http.post(path, data={"csrf": csrf, "back": "/ui/connections", **fields})


def named(host, server, tool="whoami"):
    return next(name for name in host.tools() if name.startswith(server) and name.endswith(tool))


def test_two_users_are_two_identities_and_share_a_shared_login(gateway, provider):
    for caller in ("ann", "bob"):
        host = gateway.host(caller)
        connect(gateway, provider, caller, re.search(r"http\S+", host.refusal(named(host, "each")))[0])
        assert gateway.status_of("each")["state"] != "down"
    for caller in ("ann", "bob"):
        host = gateway.host(caller)
        assert (host.text(named(host, "each")), host.text(named(host, "all"))) == (caller, "operator")


@pytest.mark.parametrize("era", ERAS)
def test_a_call_goes_on_once_its_link_is_followed(gateway, provider, era):
    def follow(_, params):
        connect(gateway, provider, era, params["url"])
        return {"action": "accept"}

    host = gateway.host(era, era, capabilities={"elicitation": {"url": {}}}, answer=follow)
    assert host.text(named(host, "each")) == era


def test_an_expired_token_is_refreshed_once_and_never_shown(gateway, provider):
    connect(gateway, provider, "admin")
    host = gateway.host()
    assert unsealed(host.text(named(host, "each", "leak"))) == "[REDACTED:secret]"
    tool, before = named(host, "each"), provider.get("/control?expire").json()["refreshes"]
    assert {text_of(call.result()) for call in [host.begin(tool) for _ in range(12)]} == {"admin"}
    after = provider.get("/control").json()
    assert after["refreshes"] == before + 1
    kept = gateway.log.encode() + b"".join(path.read_bytes() for path in gateway.state.glob("control.db*"))
    assert not [token for token in after["tokens"] if token.encode() in kept]


def test_only_who_began_a_login_can_finish_it(gateway):
    link = provider_link(browser(gateway, "writer").get("/ui/connections/each"))
    other, host = browser(gateway, "other"), gateway.host("other")
    assert other.get(link).status_code == 400
    own_link = re.search(r"http\S+", host.refusal(named(host, "each")))[0]
    assert browser(gateway, "writer").get(own_link).status_code == 403


def test_an_own_token_is_used_until_disconnected_and_survives_a_new_key(gateway):
    http, host = browser(gateway, "ann"), gateway.host("ann")
    tool = named(host, "own")
    submit(http, "/ui/connect", server="own", token="wrong-token")
    assert "no longer accepts" in host.refusal(tool)
    assert gateway.status_of("own")["state"] != "down"
    submit(http, "/ui/connect", server="own", token="own-ann-1")
    assert host.text(tool) == "ann"
    gateway.stop()
    gateway.config["token_keys"] = ["0123456789abcdef" * 2]
    gateway.save()
    gateway.run("rekey")
    (gateway.state / "tokens.key").unlink()
    gateway.restart()
    assert host.text(tool).startswith("ann\n[Note from the gateway: own was started afresh")
    submit(browser(gateway, "ann"), "/ui/disconnect", server="own")
    assert "/ui/connections/own" in host.refusal(tool)


def test_a_login_deleted_by_another_process_stops_working(gateway):
    host = gateway.host()
    tool = named(host, "all")
    assert host.text(tool) == "operator"
    gateway.run("login", "all", "--forget")
    eventually(lambda: "wicket login all" in text_of(host.call(tool)), 5)


def test_an_outage_of_the_issuer_fails_calls_and_is_logged(gateway, provider):
    connect(gateway, provider, "eve")
    host = gateway.host("eve")
    tool = named(host, "each")
    assert host.text(tool) == "eve"
    provider.get("/control?expire&down")
    assert "authorization server cannot be used just now" in host.refusal(tool)
    assert "eve has no token for each: its authorization server" in gateway.log
    provider.get("/control")
    eventually(lambda: text_of(host.call(tool)) == "eve")


def test_revoking_ends_a_login_at_its_issuer_too(gateway, provider):
    connect(gateway, provider, "cat")
    assert "their tokens for 1 server" in gateway.run("revoke", "cat").stderr
    assert "cat" in provider.get("/control").json()["revoked"]


def test_a_login_outlasts_a_slip_but_passes_to_no_new_holder_of_the_name(gateway, provider):
    connect(gateway, provider, "dan")
    host = gateway.host("dan")
    tool, entry = named(host, "each"), gateway.config["callers"].pop("dan")
    assert host.text(tool) == "dan"
    reloaded(gateway)
    gateway.config["callers"]["dan"] = entry
    reloaded(gateway)
    assert gateway.host("dan").text(tool) == "dan"
    del gateway.config["callers"]["dan"]
    reloaded(gateway)
    gateway.config["callers"]["dan"] = entry | {"key": key_of("newcomer")}
    reloaded(gateway)
    assert "/ui/connections/each" in gateway.host("newcomer").refusal(tool)
