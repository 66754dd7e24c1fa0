"""Values that are JSON only by its syntax, and code that throws: each call is still answered and recorded."""

import json

import pytest

from tests.support.gateway import Gateway, eventually
from tests.support.hosts import ERAS, SESSION
from tests.support.servers import tool

HOOK = """
import asyncio, json
from gateway.hooks import Denied, Hook

class Odd(Hook):
    async def before_call(self, call):
        match call.arguments.get("hook"):
            case "exit":
                raise SystemExit(1)
            case "cancel":
                raise asyncio.CancelledError
            case "deny":
                raise Denied("half a pair: \\ud83d")
            case "spoil":
                call.arguments["hook"] = "\\ud83d"

    async def after_call(self, call, outcome, result):
        with open("told", "a") as file:
            print(json.dumps(result and result.get("content")), file=file)
"""
BREAKER = """
from gateway.hooks import Hook
from gateway.pipeline.context import Context
from gateway.telemetry.metrics import Metrics

class Breaker(Hook):
    def __init__(self):
        Context.clean = Metrics.count_call = None
"""
ODD = {
    "latin-1": b'"caf\xe9"',
    "latin-1 key": b'{"caf\xe9": "data", "uri": "note://a"}',
    "half a pair": b'"\\ud83d"',
    "huge integer": b"9" * 5000,
    "long integer": b"9" * 400,
    "huge float": b"1e999",
    **{f"{depth} deep": b"[" * depth + b"]" * depth for depth in (300, 900, 960, 975, 985, 5000)},
}
PLACES = [
    b'{"content": [{"type": "text", "text": %b}]}',
    b'{"content": [%b], "isError": %b}',
    b'{"content": [], "structuredContent": {"a": %b}, "_meta": {"a": %b}}',
    b'{"content": [], "_meta": %b}',
    b'{"content": [{"type": "resource_link", "uri": %b, "name": %b}]}',
    b'{"content": [], "task": {"taskId": "1", "ttl": %b}}',
]


@pytest.fixture(scope="module")
def wicket(module_wicket):
    (module_wicket.folder / "mine.py").write_text(HOOK)
    puppet = module_wicket.puppet("p", "session")
    return module_wicket.serve({"p": {**puppet.entry, "audit_args": ["hook"]}}, hooks=["mine:Odd"])


def answer_to(host, name, arguments, **more):
    """As bytes, since Python's own parser refuses some of these values."""
    response = host.post(host.message("tools/call", {"name": name, "arguments": arguments, **more}))
    assert response.status_code == 200, response.content[:300]
    return response.content


def reply(host, raw, **more):
    return answer_to(host, "p__reply", {"raw": raw.hex(), "is_hex": True}, **more)


@pytest.mark.parametrize("era", [*ERAS, "2025-03-26"])
@pytest.mark.parametrize("name", ODD)
def test_an_odd_value_anywhere_in_a_result_is_answered_and_recorded(wicket, era, name):
    host = wicket.host(revision=era)
    for place in PLACES:
        answer = reply(host, place.replace(b"%b", ODD[name]), task={})
        assert b"he gateway failed" not in answer, place
    assert {record["call"] for record in wicket.records("intent")} <= {record["call"] for record in wicket.records()}
    assert not wicket.records("upstream_down")


def test_a_hook_gets_latin_1_text_with_a_replacement_character(wicket):
    assert b"na\xefve" in reply(wicket.host(), PLACES[0] % b'"na\xefve"')
    eventually(lambda: "na\\ufffdve" in (wicket.folder / "told").read_text())


def test_a_latin_1_key_beside_the_content_loses_no_result(wicket):
    assert b"kept" in reply(wicket.host(), b'{"content": [{"type": "text", "text": "kept"}], "caf\xe9": 1}')


@pytest.mark.parametrize("how", ["exit", "cancel", "deny", "spoil"])
def test_whatever_a_hook_throws_the_call_is_refused_and_recorded(wicket, how):
    assert wicket.host().refusal("p__echo", hook=how)
    assert wicket.records(args={"hook": how})[0]["outcome"] == "denied"


def test_odd_numbers_in_a_hosts_request_and_a_servers_error_reach_the_index(wicket):
    host, huge = wicket.host(revision=SESSION), 10**400
    error = host.request("tools/call", {"name": "p__fail", "arguments": {"error": {"code": huge}}}, id=huge)["error"]
    assert error["code"] == huge
    eventually(lambda: "p__fail" in wicket.get("/api/audit").text)


def test_a_call_is_recorded_when_counting_it_or_cleaning_its_error_fails(tmp_path):
    (tmp_path / "mine.py").write_text(BREAKER)
    wicket = Gateway(tmp_path)
    try:
        host = wicket.serve({"p": wicket.puppet()}, hooks=["mine:Breaker"]).host()
        assert "as it is" not in host.refusal("p__fail", error={"code": 1, "message": "as it is"})
        assert wicket.records(name="p__fail")[0]["outcome"] == "internal_error"
    finally:
        wicket.stop()
        wicket.cleanup.close()


def test_a_server_that_describes_its_tools_in_latin_1_can_be_used(tmp_path):
    wicket = Gateway(tmp_path)
    listed = json.dumps({"tools": [tool("echo", description="caf\udce9")]}, ensure_ascii=False)
    try:
        host = wicket.serve({"p": wicket.puppet("p", "session", raw={"tools/list": listed})}).host()
        assert host.tools()["p__echo"]["description"] == "caf\ufffd"
        assert host.text("p__echo")
    finally:
        wicket.close()
