"""A name's next holder gets nothing of the one before, and a new key changes nothing for its holder."""

import re

import httpx2
import jwt
import pytest
import yaml

from tests.support.gateway import Gateway, eventually, key_of, reloaded
from tests.support.hosts import SESSION, STATELESS, RawHost
from tests.support.identity_provider import IdentityProvider
from tests.support.servers import node_server

CAREFUL = {"careful": {"access": "destructive", "approve": ["web__destroy"]}}


def host_with(wicket, key, revision=STATELESS):
    host = RawHost(f"{wicket.url}/mcp", key, revision)
    wicket.cleanup.callback(host.close)
    return host


def own_folder(host):
    return re.search(r"/.*", host.text("files__list_allowed_directories"))[0]


def files_of(host):
    return host.text("files__list_directory", path=own_folder(host))


def me(wicket, key):
    return wicket.get("/api/me", None, headers={"Authorization": f"Bearer {key}"})


def with_a_holder_who_has_everything(wicket):
    """Files, an upstream token, a refusal with an approver's note, and a grant."""
    web = wicket.puppet("web", "stateless", "json")
    signing = {"auth": {"type": "user_token", "lock_token": "for-locking"}, "caller_header": {"key": "k" * 32}}
    servers = {"files": node_server("server-filesystem", "${caller_dir}"), "web": web.entry | signing}
    wicket.serve(servers, personas=CAREFUL, approvals={"wait": "10ms"})
    host = wicket.host("careful")
    host.text("files__write_file", path=f"{own_folder(host)}/diary", content="the first holder's")
    with httpx2.Client(base_url=wicket.url, trust_env=False, follow_redirects=True) as browser:
        page = browser.post("/ui/sign-in", data={"key": key_of("careful"), "next": "/ui/connections/web"})
        csrf = re.search(r'name="csrf" value="([^"]+)"', page.text)[1]
        browser.post("/ui/connect", data={"csrf": csrf, "server": "web", "token": "token-of-the-first"})
    for number, verdict, body in ((1, "deny", {"note": "a private note"}), (2, "approve", {"for": "1h"})):
        request = re.search(r"request (\w+)", host.refusal("web__destroy", number=number))[1]
        wicket.http("POST", f"/api/approvals/{request}/{verdict}", json=body).raise_for_status()
        if verdict == "deny":
            assert "a private note" in host.refusal("web__destroy", number=number)
    eventually(lambda: "a private note" in me(wicket, key_of("careful")).text)
    return web


def revoked_and_given_out_again(wicket):
    wicket.run("revoke", "careful")
    key = wicket.run("key", "careful", "--persona", "careful").stdout.strip()
    wicket.run("unblock", "caller", "careful")
    return key


def removed_and_added_across_a_restart(wicket):
    entry = wicket.config["callers"].pop("careful")
    reloaded(wicket)
    wicket.stop()
    wicket.config["callers"]["careful"] = entry | {"key": key_of("second")}
    wicket.save()
    wicket.start()
    return key_of("second")


def removed_and_added_while_the_file_is_refused(wicket):
    entry, wicket.config["nonsense"] = wicket.config["callers"].pop("careful"), True
    reloaded(wicket, outcome="refused")
    wicket.config["callers"]["careful"] = entry | {"key": key_of("second")}
    reloaded(wicket, outcome="refused")
    assert me(wicket, key_of("second")).status_code == 401
    del wicket.config["nonsense"]
    wicket.save()
    return key_of("second")


def removed_as_the_file_is_renamed(wicket):
    wicket.stop()
    entry, wicket.path = wicket.config["callers"].pop("careful"), wicket.path.rename(wicket.folder / "wicket.yml")
    wicket.env["WICKET_CONFIG"] = str(wicket.path)
    wicket.save()
    wicket.start()
    wicket.config["callers"]["careful"] = entry | {"key": key_of("second")}
    wicket.save()
    return key_of("second")


def replaced_on_another_machine(wicket):
    """The gateway sees one edit, in which the name never leaves the file."""
    wicket.stop()
    del wicket.config["callers"]["careful"]
    wicket.save()
    wicket.env["WICKET_STATE_DIR"] = "a-laptop"
    key = wicket.run("key", "careful", "--persona", "careful").stdout.strip()
    del wicket.env["WICKET_STATE_DIR"]
    wicket.start()
    return key


@pytest.mark.parametrize(
    "hand_over",
    [
        revoked_and_given_out_again,
        removed_and_added_across_a_restart,
        removed_and_added_while_the_file_is_refused,
        removed_as_the_file_is_renamed,
        replaced_on_another_machine,
    ],
)
def test_the_next_holder_of_a_name_inherits_nothing_and_nothing_is_deleted(wicket, hand_over):
    web = with_a_holder_who_has_everything(wicket)
    key = hand_over(wicket)
    eventually(lambda: me(wicket, key).status_code == 200)
    assert me(wicket, key).json()["refused"] == []
    host = host_with(wicket, key)
    assert "diary" not in files_of(host)
    assert "is not connected" in host.refusal("web__echo")
    for number in (1, 2):
        assert "needs a person's approval" in host.refusal("web__destroy", number=number)
    assert web.calls("destroy") == []
    (kept,) = wicket.state.glob("servers/files/former/careful.*/diary")
    assert kept.read_text() == "the first holder's" and len(wicket.records("new_holder", name="careful")) == 1

    host.text("files__write_file", path=f"{own_folder(host)}/notes", content="the second holder's")
    key = wicket.run("key", "careful", "--replace").stdout.strip()
    assert "notes" in files_of(host_with(wicket.restart(), key))


def test_a_new_key_or_a_slip_keeps_everything(wicket):
    with_a_holder_who_has_everything(wicket)
    entry = wicket.config["callers"].pop("careful")
    reloaded(wicket)
    wicket.stop()
    for key in (key_of("careful"), key_of("rotated")):
        wicket.config["callers"]["careful"] = entry | {"key": key}
        wicket.save()
        wicket.start().stop()
    host = host_with(wicket.start(), key := wicket.run("key", "careful", "--replace").stdout.strip())
    assert "diary" in files_of(host) and "a private note" in me(wicket, key).text
    headers = host.call("web__destroy", number=3)["structuredContent"]["headers"]
    assert "Authorization" in headers and wicket.records("new_holder") == []


@pytest.mark.parametrize("slip", ["too-short", "${NOT_IN_DOT_ENV_YET}", '"unclosed'])
def test_a_slip_while_a_key_is_changed_by_hand_does_not_make_a_new_holder(wicket, slip):
    wicket.configure({"files": node_server("server-filesystem", "${caller_dir}")})
    wicket.path.write_text(whole := yaml.safe_dump(wicket.config))
    host = wicket.lock().start().host("admin")
    host.text("files__write_file", path=f"{own_folder(host)}/diary", content="mine")
    reloaded(wicket, lambda: wicket.path.write_text(whole.replace(key_of("admin"), slip)), "refused")
    assert me(wicket, key_of("admin")).status_code == 401
    # A change of blocks makes the gateway look again at who has left.
    wicket.run("block", "caller", "reader")
    reloaded(wicket, lambda: wicket.path.write_text(whole.replace(key_of("admin"), key_of("rotated"))))
    assert "diary" in files_of(wicket.host("rotated"))


def test_a_server_and_a_session_can_tell_one_holder_from_the_next(wicket):
    web = wicket.puppet("web", "stateless", "json")
    wicket.serve({"web": web.entry | {"caller_header": {"key": "k" * 32}}, "p": wicket.puppet()})
    first = wicket.host("writer", SESSION)
    first.text("web__echo")
    first.text("p__remember", value="the first holder's")
    wicket.config["callers"]["writer"] |= {"key": key_of("second"), "id": "second"}
    reloaded(wicket)
    second = wicket.host("second", SESSION)
    second.text("web__echo")
    signed = (call["headers"]["Wicket-Caller"] for call in web.calls("echo"))
    subjects = [jwt.decode(token, options={"verify_signature": False})["sub"] for token in signed]
    assert subjects[0] == "writer" and re.fullmatch(r"writer~\w{12}", subjects[1])
    assert second.text("p__recall") == "null"
    first.headers["Authorization"] = second.headers["Authorization"]
    assert first.post(first.message("ping")).status_code == 404


def test_revoking_ends_the_identity_of_someone_who_signs_in(wicket):
    provider = IdentityProvider(wicket.folder / "provider")
    wicket.cleanup.callback(provider.stop)
    oidc = {"issuer": provider.issuer, "name": "sso", "audience": "wicket", "claim": "realm.groups"}
    oidc["personas"] = {"staff": "admin"}
    wicket.serve({"files": node_server("server-filesystem", "${caller_dir}")}, oidc=oidc)
    host = host_with(wicket, token := provider.token("ann", "staff"))
    host.text("files__write_file", path=f"{own_folder(host)}/diary", content="the first holder's")
    wicket.run("revoke", "sso:ann")
    wicket.run("unblock", "caller", "sso:ann")
    eventually(lambda: me(wicket, token).status_code == 200)
    assert "diary" not in files_of(host) and list(wicket.state.glob("servers/files/former/*/diary"))

    # A file that is refused still takes an issuer's grant away.
    wicket.config["nonsense"], oidc["personas"] = True, {}
    reloaded(wicket, outcome="refused")
    assert me(wicket, token).status_code == 403


def test_two_files_on_one_state_directory_leave_each_others_callers_alone(wicket):
    wicket.configure({"files": node_server("server-filesystem", "${caller_dir}")}).lock()
    # As an earlier version left it, with no record of who holds the name.
    (folder := wicket.state / "servers/files/callers/visitor").mkdir(parents=True)
    (folder / "diary").touch()
    wicket.start()
    first = host_with(wicket, wicket.run("key", "twin", "--persona", "admin").stdout.strip())
    eventually(lambda: wicket.records("reload", outcome="ok"))
    first.text("files__write_file", path=f"{own_folder(first)}/notes", content="")

    (other := Gateway(wicket.folder / "other")).folder.mkdir()
    wicket.cleanup.callback(other.close)
    other.path = wicket.folder / "other.yaml"
    other.env["WICKET_CONFIG"] = str(other.path)
    other.configure(wicket.config["servers"], callers={"visitor": {"persona": "admin"}}).lock()
    twin = other.run("key", "twin", "--persona", "admin").stdout.strip()
    assert "diary" in files_of(other.start().host("visitor"))
    assert "notes" not in files_of(host_with(other, twin)) and "notes" in files_of(first)
    said = wicket.run("key", "reader", "--replace").stderr
    assert "Applied by 1 running" in said and "reads other.yaml, whose keys are unchanged" in said
    assert not list(wicket.state.glob("servers/files/former"))


def test_a_key_replaced_in_a_copy_of_the_file_is_not_called_applied(wicket):
    wicket.serve({})
    (wicket.folder / "copy.yaml").write_bytes(wicket.path.read_bytes())
    said = wicket.run("key", "reader", "--replace", "--config", "copy.yaml", status=1).stderr
    assert "Not applied" in said and me(wicket, key_of("reader")).status_code == 200
