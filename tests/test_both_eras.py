"""A server of both eras is spoken to in the one that lets its host's call work."""

import json
import subprocess
import sys

import pytest

from tests.support.front import front_of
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
