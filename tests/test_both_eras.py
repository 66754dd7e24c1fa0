"""A server of both eras is spoken to in the one that lets its host's call work."""

import json
import subprocess
import sys
import threading

import pytest

from tests.support.front import front_of, on
from tests.support.hosts import ACCEPTED, FORM, SESSION, STATELESS
from tests.support.servers import ROOT

ASKABLE = {"elicitation": {}, "sampling": {}}
SAMPLED = {"role": "assistant", "model": "m", "content": {"type": "text", "text": "Hi"}}


def answer(method, _):
    return ACCEPTED if method == "elicitation/create" else SAMPLED


def sdk_server(wicket, transport):
    (folder := wicket.folder / transport).mkdir()
    args = [str(ROOT / "tests/support/both_eras.py"), str(folder), transport]
    if transport == "stdio":
        return {"command": sys.executable, "args": args, "sampling": True}
    process = wicket.cleanup.enter_context(subprocess.Popen([sys.executable, *args], stdout=subprocess.PIPE))
    wicket.cleanup.callback(process.kill)
    return {"url": f"http://127.0.0.1:{int(process.stdout.readline())}/mcp", "sampling": True}


@pytest.fixture(scope="module")
def gateway(module_wicket):
    wicket = module_wicket
    servers = {transport: sdk_server(wicket, transport) for transport in ("stdio", "http", "sessionless")}
    wicket.modern = wicket.puppet("modern")
    wicket.followed = wicket.puppet("followed")
    # One address with a puppet for each era behind it, whose `echo` differs between them.
    older = wicket.puppet("older", "session", "json")
    older.change_tool("echo", outputSchema={"type": "object"})
    tools = {"result": {"tools": wicket.modern.offer["tools"]}}
    greeting = {"supportedVersions": [STATELESS], "capabilities": {"tools": {}}, "serverInfo": {"version": "1.0.0"}}
    stateless = {"server/discover": {"result": greeting}, "tools/list": tools}
    stateless["tools/call"] = {"result": {"content": [{"type": "text", "text": STATELESS}]}}
    two_faced = front_of(wicket, older, lambda sent: STATELESS in json.dumps(sent) and stateless[sent["method"]])
    followed = wicket.followed.entry | {"on_drift": "accept"}
    return wicket.serve(servers | {"modern": wicket.modern, "followed": followed, "two": two_faced})


@pytest.mark.parametrize("server", ["stdio", "http"])
def test_a_session_host_is_asked_by_a_server_that_was_locked_as_stateless(gateway, server):
    assert json.loads((gateway.folder / "wicket.lock").read_text())["servers"][server]["protocol"] == STATELESS
    starts = gateway.folder / server / "starts"
    before = len(starts.read_text().split())
    host = gateway.host("writer", SESSION, capabilities=ASKABLE, answer=answer)
    assert (host.text(f"{server}__ask"), host.text(f"{server}__sample")) == ("Ada", "Hi")
    assert len(starts.read_text().split()) == before + (server == "stdio")
    assert gateway.records("drift") == []


def test_a_tool_that_returns_input_required_gets_the_stateless_era_and_no_write_is_repeated(gateway):
    host = gateway.host("other", SESSION, capabilities=ASKABLE, answer=answer)
    assert host.text("http__confirm") == "Ada"
    assert "Outcome unknown" in host.refusal("http__write")
    assert (gateway.folder / "http/writes").read_text().split() == [SESSION]
    assert host.text("http__write") == host.text("http__ask") == "Ada"
    assert "needs `era: stateless`" in host.refusal("stdio__confirm")


def test_hosts_that_need_no_session_keep_the_stateless_connection(gateway):
    askable = gateway.host("admin", SESSION, capabilities=ASKABLE)
    assert askable.text("http__era") == SESSION
    assert gateway.host("admin", SESSION).text("http__era") == STATELESS
    assert gateway.host("admin", STATELESS, capabilities=ASKABLE).text("http__era") == STATELESS
    assert askable.text("sessionless__era") == STATELESS


def test_a_process_that_refuses_a_session_is_kept_and_is_not_asked_again(gateway):
    host = gateway.host("admin", SESSION, capabilities=ASKABLE, answer=answer)
    assert json.loads(host.text("modern__ask", method="elicitation/create", params=FORM)) == [ACCEPTED]
    [refused] = gateway.modern.seen("initialize")
    for each in (host, gateway.host("admin")):
        assert each.call("modern__echo")["structuredContent"]["pid"] == refused["pid"]
    other = gateway.host("other", SESSION, capabilities=ASKABLE)
    assert other.call("modern__echo")["structuredContent"]["pid"] != refused["pid"]
    assert gateway.modern.seen("initialize") == [refused]


def test_a_server_whose_tools_differ_in_a_session_is_used_as_it_was_locked(gateway):
    assert gateway.host("admin", SESSION, capabilities=ASKABLE).text("two__echo") == STATELESS
    assert gateway.records("drift") == []


def test_a_followed_servers_list_change_is_passed_on_although_nothing_differs(gateway):
    host = gateway.host()
    with host.listening() as events:
        host.call("followed__announce", method="notifications/tools/list_changed")
        assert next(events)["method"] == "notifications/tools/list_changed"


def both_eras(wicket, name, meddle):
    """A stateless puppet, with a front that takes `initialize` for it. `meddle` comes first."""
    greeting = {"protocolVersion": SESSION, "capabilities": {"tools": {}}, "serverInfo": {"version": "1.0.0"}}
    session = {"initialize": {"result": greeting}, "notifications/initialized": 202}
    puppet = wicket.puppet(name, "stateless", "json")
    return front_of(wicket, puppet, lambda sent: meddle(sent) or session.get(sent.get("method")))


def test_neither_a_slow_start_nor_a_passing_fault_decides_the_era(wicket):
    awake, faults = threading.Event(), iter([502])

    def start_slowly(sent):
        if sent.get("method") == "initialize":
            awake.set()
        awake.wait()

    servers = {"slow": both_eras(wicket, "slow", start_slowly)}
    servers["shaky"] = both_eras(wicket, "shaky", lambda _: next(faults, None))
    locked = json.loads((wicket.configure(servers).lock().folder / "wicket.lock").read_text())["servers"]
    assert [locked[name]["protocol"] for name in servers] == [STATELESS, STATELESS]


def test_replicas_that_forget_a_session_at_once_are_spoken_to_without_one(wicket):
    modern = wicket.puppet("modern", "stateless", "json")
    front = front_of(wicket, modern)
    host = wicket.serve({"p": front}).host("admin", SESSION, capabilities=ASKABLE)
    # The front hands `initialize` to a replica that no later request reaches.
    older, address = wicket.puppet("older", "session", "json"), modern.entry["url"]

    def balance(sent):
        front.target = older.entry["url"] if sent.get("method") == "initialize" else address
        return on("notifications/initialized", 404)(sent)

    front.meddle = balance
    assert host.text("p__recall") == "null"
    assert len(older.seen("initialize")) == 1
