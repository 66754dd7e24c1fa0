"""Taking access away works, whatever else is wrong with the files, the loops or the disk."""

import json
import signal
import socket
from contextlib import contextmanager

import httpx2
import pytest
import yaml

from tests.support.full_disk import SmallDisk
from tests.support.gateway import eventually, key_of, reloaded
from tests.support.hosts import RawHost

SABOTEUR = """
from pathlib import Path
from gateway.hooks import Hook
from gateway.pipeline.reloading import Reloader

look = Reloader._fingerprint

def look_or_fail(self):
    if Path("broken").exists():
        raise ZeroDivisionError
    return look(self)

Reloader._fingerprint = look_or_fail

class Saboteur(Hook):
    pass
"""


def status_with(wicket, key):
    return wicket.get("/api/me", None, headers={"Authorization": f"Bearer {key}"}).status_code


def is_admitted(wicket, caller):
    return status_with(wicket, key_of(caller)) == 200


def as_yaml(wicket, last="personas"):
    config = dict(wicket.config)
    config[last] = config.pop(last)
    return yaml.safe_dump(config, sort_keys=False)


def is_refused_the_write(wicket):
    return wicket.host("careful").error("tools/call", {"name": "p__echo_write"})["code"] == -32602


def serve_with_a_deny_at_the_end(wicket):
    wicket.configure({"p": wicket.puppet()}, personas={"careful": {"access": "write", "deny": ["p__echo_write"]}})
    wicket.path.write_text(whole := as_yaml(wicket))
    wicket.lock().start()
    return whole


def test_a_root_that_cannot_be_used_fails_the_check_and_does_not_stop_reloading(wicket):
    wicket.serve({"p": wicket.puppet()})
    wicket.config["servers"]["p"]["roots"] = ["~docs/reports"]
    reloaded(wicket, outcome="refused")
    assert "servers.p.roots: cannot use '~docs/reports'" in wicket.run("check", status=1).stderr
    assert wicket.metric("wicket_config_in_force") == 0
    del wicket.config["servers"]["p"]["roots"], wicket.config["callers"]["writer"]
    reloaded(wicket)
    assert not is_admitted(wicket, "writer") and wicket.metric("wicket_config_in_force") == 1


def test_check_loads_the_certificates_and_keys_that_serving_would(wicket):
    (wicket.folder / "bad.pem").write_text("not a certificate")
    remote = wicket.puppet("p", "stateless", "json").entry
    wicket.configure({"p": remote}).lock()
    remote["caller_header"] = {"key": "k" * 32, "algorithm": "ES256"}
    wicket.config["oidc"] = {"issuer": "https://sso.example.com", "audience": "wicket", "ca": "bad.pem"}
    wicket.save()
    warnings = wicket.run("check").stderr
    assert "is not a key for ES256" in warnings and "oidc[0].ca" in warnings
    wicket.config["tls"] = {"cert": "bad.pem", "key": "bad.pem"}
    wicket.save()
    assert "for TLS" in wicket.run("check", status=1).stderr
    assert not wicket.state.joinpath("control.db").exists()


def test_a_failing_loop_shows_everywhere_and_is_retried(wicket):
    (wicket.folder / "saboteur.py").write_text(SABOTEUR)
    wicket.serve({}, hooks=["saboteur:Saboteur"])
    (wicket.folder / "broken").touch()
    eventually(lambda: wicket.get("/readyz", None).status_code == 503)
    assert wicket.metric("wicket_failing_loops") == 1
    eventually(lambda: "The loop for reloading is not working" in wicket.run("status").stdout)
    assert "its loop for reloading" in wicket.run("key", "writer", "--replace", status=1).stderr
    (wicket.folder / "broken").unlink()
    eventually(lambda: not is_admitted(wicket, "writer") and wicket.get("/readyz", None).status_code == 200)
    wicket.stop()
    assert wicket.log.count("The loop for reloading failed") == 1
    # The traceback in it is the one that this test caused.
    (wicket.folder / "serve.log").unlink()


def test_a_replaced_key_takes_effect_though_the_rest_of_the_file_is_refused(wicket):
    wicket.serve({"p": wicket.puppet()})
    wicket.config["servers"]["unlocked"] = wicket.puppet("unlocked").entry
    wicket.config["callers"]["newcomer"] = {"persona": "admin", "key": key_of("newcomer")}
    reloaded(wicket, outcome="refused")
    done = wicket.run("key", "writer", "--replace")
    assert "Applied by 1 running gateway" in done.stderr and "not locked" in done.stderr
    assert not is_admitted(wicket, "writer") and not is_admitted(wicket, "newcomer")
    assert RawHost(f"{wicket.url}/mcp", done.stdout.strip()).text("p__echo_write")


@pytest.mark.parametrize("fault", ["nonsense: true\n", "limits: [\n", "  stray: {\n", "\tlimits: 1\n"])
def test_a_removed_key_stops_working_whatever_else_is_wrong_with_the_file(wicket, fault):
    wicket.serve({"p": (puppet := wicket.puppet())})
    running = wicket.host("writer").begin("p__hang")
    eventually(lambda: puppet.calls("hang"))
    removed = wicket.config["callers"].pop("writer")
    content = f"# writer: {removed}\n{as_yaml(wicket, last='callers')}{fault}"
    reloaded(wicket, lambda: wicket.path.write_text(content), "refused")
    assert not is_admitted(wicket, "writer") and is_admitted(wicket, "reader")
    assert "no longer holds" in json.dumps(running.result())
    reloaded(wicket, lambda: wicket.path.write_text(""), "refused")
    assert not is_admitted(wicket, "writer") and is_admitted(wicket, "reader")


def test_a_file_saved_by_windows_is_judged_like_any_other(wicket):
    def save(text):
        return lambda: wicket.path.write_text(text, encoding="utf-8-sig", newline="\r\n")

    whole = serve_with_a_deny_at_the_end(wicket)
    reloaded(wicket, save(whole))
    reloaded(wicket, save(whole[: whole.index("    deny")]), "refused")
    assert is_refused_the_write(wicket)
    reloaded(wicket, save(""), "refused")
    assert is_admitted(wicket, "writer")
    del wicket.config["callers"]["writer"]
    reloaded(wicket, save(f"{as_yaml(wicket)}limits: [\n"), "refused")
    assert not is_admitted(wicket, "writer") and is_admitted(wicket, "reader")


def test_a_refused_file_takes_away_roles_time_and_rank_and_grants_none(wicket):
    (wicket.folder / ".env").write_text(f"ROTATED={key_of('rotated')}\n")
    callers = {name: {"persona": "writer"} for name in ("demoted", "expired")}
    wicket.serve({"p": wicket.puppet()}, callers=callers | {"rotated": {"persona": "reader", "key": "${ROTATED}"}})
    callers = wicket.config["callers"]
    callers["other"]["roles"], callers["demoted"]["persona"], callers["expired"]["expires"] = [], "reader", "2020-01-01"
    callers["reader"] |= {"persona": "admin", "roles": ["auditor"]}
    wicket.config["nonsense"] = True
    reloaded(wicket, outcome="refused")
    assert [wicket.get("/api/status", name).status_code for name in ("other", "reader", "admin")] == [403, 403, 200]
    assert not is_admitted(wicket, "demoted") and not is_admitted(wicket, "expired")
    assert wicket.get("/api/me", "reader").json()["persona"] == "reader"
    reloaded(wicket, lambda: (wicket.folder / ".env").write_text(""), "refused")
    assert not is_admitted(wicket, "rotated")


def test_a_file_is_not_applied_while_it_is_open_for_writing(wicket):
    whole = serve_with_a_deny_at_the_end(wicket)
    with wicket.path.open("w") as file:
        file.write(
            "# An edit, so that this is not the start of the file in force.\n" + whole[: whole.index("    deny")]
        )
        file.flush()
        eventually(lambda: "open for writing" in (wicket.get("/api/status").json()["config_error"] or ""))
        assert is_refused_the_write(wicket)
        file.write(whole[whole.index("    deny") :])
    eventually(lambda: wicket.records("reload", outcome="ok"))
    assert is_refused_the_write(wicket)


@pytest.mark.parametrize("cut_before", ["    deny", "write\n$"])
def test_the_start_of_the_file_in_force_waits_for_sighup_if_it_allows_more(wicket, cut_before):
    whole = serve_with_a_deny_at_the_end(wicket)
    start = whole[: (whole + "$").index(cut_before)]
    reloaded(wicket, lambda: wicket.path.write_text(start), "refused")
    assert is_refused_the_write(wicket) and "send SIGHUP" in wicket.get("/api/status").json()["config_error"]
    reloaded(wicket, lambda: wicket.process.send_signal(signal.SIGHUP))
    assert wicket.host("careful").text("p__echo_write")


def test_removing_the_last_lines_applies_at_once_if_it_only_takes_away(wicket):
    wicket.configure({}).path.write_text(whole := as_yaml(wicket, last="callers"))
    wicket.lock().start()
    reloaded(wicket, lambda: wicket.path.write_text(whole[: whole.index("  other:")]))
    assert not is_admitted(wicket, "other")


def test_an_edit_made_while_the_gateway_starts_is_applied(wicket):
    wicket.configure({}, hooks=["editor:Editor"]).lock()
    del wicket.config["callers"]["writer"]
    (wicket.folder / "next.yaml").write_text(json.dumps(wicket.config))
    (wicket.folder / "editor.py").write_text(
        "import os\nfrom gateway.hooks import Hook as Editor\nos.replace('next.yaml', 'wicket.yaml')\n"
    )
    wicket.start()
    eventually(lambda: not is_admitted(wicket, "writer"))


def test_an_expired_approver_loses_the_dashboard_their_streams_and_the_commands(wicket):
    wicket.serve({})
    with httpx2.Client(base_url=wicket.url, trust_env=False, timeout=30) as browser:
        browser.post("/ui/sign-in", data={"key": key_of("other")})
        assert browser.get("/ui/approvals").status_code == 200
        with browser.stream("GET", "/sse", headers={"Authorization": f"Bearer {key_of('other')}"}) as stream:
            wicket.config["callers"]["other"]["expires"] = "2020-01-01"
            reloaded(wicket)
            assert b"endpoint" in stream.read()
        assert browser.get("/ui/approvals").status_code == 303
        assert "sign-in" in browser.post("/ui/block", data={"kind": "caller", "name": "reader"}).headers["location"]
    wicket.env["WICKET_KEY"] = key_of("other")
    assert "not the valid key" in wicket.run("block", "caller", "reader", status=1).stderr
    assert wicket.get("/api/blocks").json() == []


@pytest.mark.parametrize("path", ["/mcp", "/api/blocks"])
def test_a_request_whose_body_comes_after_its_key_is_removed_is_refused(wicket, path):
    wicket.serve({})
    body = json.dumps({"kind": "caller", "name": "reader"})
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key_of('other')}\r\n"
    with socket.create_connection(("127.0.0.1", int(wicket.url.rpartition(":")[2])), timeout=30) as connection:
        connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body[:1]}".encode())
        del wicket.config["callers"]["other"]
        reloaded(wicket)
        connection.sendall(body[1:].encode())
        assert connection.recv(12) == b"HTTP/1.1 401"


@contextmanager
def frozen(wicket):
    wicket.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        wicket.process.send_signal(signal.SIGCONT)


def test_a_command_that_ends_access_says_whether_it_was_applied(wicket):
    wicket.configure({"p": wicket.puppet()}).lock()
    assert "No gateway is running" in wicket.run("block", "caller", "reader").stderr
    wicket.start()
    assert "Applied by 1 running gateway" in wicket.run("block", "caller", "writer").stderr
    assert "is blocked" in wicket.host("writer").refusal("p__echo_write")
    with frozen(wicket):
        assert f"(pid {wicket.process.pid}): it has not" in wicket.run("revoke", "other", status=1).stderr


def test_a_block_stored_where_the_gateway_does_not_look_is_not_called_applied(wicket):
    wicket.serve({})
    wicket.env |= {"WICKET_LISTEN": wicket.url.partition("//")[2], "WICKET_STATE_DIR": "elsewhere"}
    assert "another `state_dir`" in wicket.run("block", "caller", "writer", status=1).stderr


def test_a_block_is_not_called_applied_when_an_error_hides_the_state_directory(wicket):
    wicket.serve({}, state_dir="elsewhere")
    wicket.config["state-dir"] = wicket.config.pop("state_dir")
    wicket.save()
    assert "Cannot tell" in wicket.run("block", "caller", "writer", status=1).stderr


def test_revoking_works_though_the_file_has_errors(wicket):
    wicket.serve({})
    wicket.config["nonsense"] = True
    wicket.save()
    assert "Applied by 1" in wicket.run("revoke", "writer").stderr
    assert key_of("writer") not in wicket.path.read_text() and status_with(wicket, key_of("writer")) == 401


def test_revoking_on_a_full_disk_still_ends_the_key(wicket):
    disk = SmallDisk(wicket)
    # The configuration is on that disk too.
    wicket.configure({}).lock().path.write_text(as_yaml(wicket))
    for name in ("wicket.yaml", "wicket.lock"):
        (wicket.state.parent / name).write_bytes((wicket.folder / name).read_bytes())
    wicket.env["WICKET_CONFIG"] = "disk/wicket.yaml"
    wicket.start()
    with disk.full():
        done = wicket.run("revoke", "writer", status=1)
        assert "Could not block them" in done.stderr and "Their key is removed" in done.stderr
        assert "Applied by 1 running gateway" in done.stderr and status_with(wicket, key_of("writer")) == 401
    del wicket.config["callers"]["writer"]
    assert yaml.safe_load((wicket.state.parent / "wicket.yaml").read_text()) == wicket.config
    assert "writer is blocked" in wicket.run("revoke", "writer").stderr


def test_revoking_while_postgresql_is_down_still_ends_the_key_and_the_identity(wicket, postgres):
    wicket.serve({"p": wicket.puppet()}, cluster={"database": postgres.new_database()})
    postgres.stop()
    try:
        done = wicket.run("revoke", "writer", status=1)
        assert "Could not" in done.stderr and "Their key is removed" in done.stderr and "Cannot tell" in done.stderr
        eventually(lambda: status_with(wicket, key_of("writer")) == 401)
        wicket.config["callers"]["writer"]["key"] = key_of("second")
        reloaded(wicket)
        assert wicket.host("second").text("p__echo")
    finally:
        postgres.start()
    (arrival,) = wicket.records("new_holder", name="writer")
    holders = "SELECT id FROM principals WHERE name = 'writer' AND ended IS NULL"
    eventually(lambda: postgres.query(wicket.config["cluster"]["database"], holders) == [(arrival["id"],)])


def test_check_finds_a_lost_key_that_would_stop_the_gateway_from_starting(wicket):
    wicket.serve({}).stop()
    (wicket.state / "audit.key").unlink()
    assert "audit.key was deleted" in wicket.run("check", status=1).stderr
