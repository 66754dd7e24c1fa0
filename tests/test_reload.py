"""Changing the configuration and the lock under a running gateway."""

import json
import signal
import threading

import pytest

from tests.support.gateway import eventually, key_of, reloaded
from tests.support.hosts import ERAS, SESSION, text_of


def pid_of(host, server):
    return host.call(f"{server}__echo")["structuredContent"]["pid"]


@pytest.mark.parametrize("era", ERAS)
def test_a_new_server_is_listed_and_callable_at_once_and_others_are_left_running(wicket, era):
    host = wicket.serve({"a": wicket.puppet("a")}).host("reader", era)
    pid = pid_of(host, "a")
    wicket.config["servers"]["b"] = wicket.puppet("b").entry
    with host.listening() as events:
        reloaded(wicket, outcome="refused")
        assert "not locked" in wicket.get("/api/status").json()["config_error"]
        wicket.lock()
        assert next(events)["method"] == "notifications/tools/list_changed"
    assert "b__echo" in host.tools() and pid_of(host, "b") and pid_of(host, "a") == pid


def test_a_bad_file_leaves_the_old_policy_serving_and_says_so(wicket):
    host = wicket.serve({"p": wicket.puppet()}).host()
    reloaded(wicket, lambda: wicket.path.write_text("personas: ["), "refused")
    host.text("p__echo")
    assert "not valid YAML" in wicket.log and wicket.metric("wicket_config_in_force") == 0
    eventually(lambda: "Not applied: wicket.yaml:1" in wicket.run("status").stdout)
    reloaded(wicket, lambda: wicket.path.write_text(""), "refused")
    host.text("p__echo")
    reloaded(wicket)
    assert wicket.metric("wicket_config_in_force") == 1
    wicket.config["listen"] = "127.0.0.1:1"
    reloaded(wicket)
    assert "Restart the gateway" in wicket.get("/api/status").json()["config_error"]


def test_a_replaced_key_and_a_changed_persona_reach_open_sessions(wicket):
    puppet = wicket.puppet()
    wicket.serve({"p": puppet})
    demoted, revoked = wicket.host("writer", SESSION), wicket.host("other", SESSION)
    running = revoked.begin("p__hang")
    eventually(lambda: puppet.calls("hang"))
    with revoked.stream() as ended, demoted.stream() as events:
        wicket.config["callers"]["writer"]["persona"] = "reader"
        wicket.config["callers"]["other"]["key"] = key_of("new")
        reloaded(wicket)
        assert list(ended) == []
        assert next(events)["method"] == "notifications/tools/list_changed"
    assert "no longer holds" in text_of(running.result())
    assert revoked.post(revoked.message("ping")).status_code == 401
    assert demoted.error("tools/call", {"name": "p__echo_write"})["code"] == -32602


def test_a_changed_server_finishes_its_calls_and_keeps_its_subscribers(wicket):
    puppet = wicket.puppet("p", "stateless", "json")
    host = wicket.serve({"p": puppet}).host()
    running = host.begin("p__hang_write")
    with host.listening("wicket.p+note://a") as events:
        eventually(lambda: puppet.calls("hang_write"))
        wicket.config["servers"]["p"]["headers"] = {"X-New": "1"}
        reloaded(wicket)
        assert host.call("p__echo")["structuredContent"]["headers"]["X-New"] == "1"
        host.text("p__release")
        assert text_of(running.result()) == "released"
        eventually(
            lambda: any(
                "X-New" in seen["headers"] and "note://a" in json.dumps(seen)
                for seen in puppet.seen("subscriptions/listen")
            )
        )
        host.text("p__announce", method="notifications/resources/updated", params={"uri": "note://a"})
        assert next(events)["params"]["uri"] == "wicket.p+note://a"


def test_locking_again_ends_the_wait_for_review(wicket):
    puppet = wicket.puppet()
    wicket.configure({"p": puppet}).lock()
    puppet.change_tool("echo", inputSchema={"type": "object", "required": []})
    host = wicket.start().host()
    assert "awaits review" in host.refusal("p__echo")
    reloaded(wicket, wicket.lock)
    host.text("p__echo")
    assert wicket.status_of("p")["drift"] == []


def test_a_swapped_symlink_and_sighup_reload(wicket):
    wicket.configure({}).lock()
    for version in ("v1", "v2"):
        (wicket.folder / version).mkdir()
        (wicket.folder / version / "wicket.yaml").write_text(f"{wicket.path.read_text()}\n# {version}")
    wicket.path.unlink()
    wicket.path.symlink_to("data/wicket.yaml")
    (wicket.folder / "data").symlink_to("v1")
    (wicket.folder / "next").symlink_to("v2")
    wicket.start()
    reloaded(wicket, lambda: (wicket.folder / "next").replace(wicket.folder / "data"))
    reloaded(wicket, lambda: wicket.process.send_signal(signal.SIGHUP))
    assert len({record["config"] for record in wicket.records("reload")}) == 1


def test_fifty_reloads_under_load_fail_no_call(wicket):
    wicket.serve({"steady": wicket.puppet("steady"), "changing": wicket.puppet("changing", "session")})
    done, host = threading.Event(), wicket.host(revision=SESSION)

    def keep_calling(name):
        count = 0
        while not done.wait(0.01):
            count += bool(host.text(name))
        return count

    load = [
        host.pool.submit(keep_calling, f"{server}__{name}")
        for server in ("steady", "changing")
        for name in ("echo", "echo_write")
    ]
    try:
        for number in range(50):
            wicket.config["servers"]["changing"]["env"] = {"ROUND": str(number // 2)}
            wicket.config["personas"]["reader"]["deny"] = [f"nothing{number}"]
            wicket.save()
            eventually(lambda: wicket.log.count("Reloaded") > number)  # noqa: B023
    finally:
        done.set()
    assert all(worker.result() > 50 for worker in load)
