"""Stated limits, from just below to far above, with the gateway's memory capped.

Those that are tried with their subjects are not repeated: see test_http, test_supervision and test_questions.
"""

import itertools
import json
import resource
import socket
import sys
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.gateway import Gateway, eventually
from tests.support.hosts import ACCEPTED, FORM, SESSION, text_of
from tests.support.servers import program, tool

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux, to cap another process's memory")

MIB = 2**20
BATCHING = "2025-03-26"
FORMS = {"elicitation": {}}
QUESTION = {"method": "elicitation/create", "params": FORM}


def uncapped(puppet):
    """A child would inherit the gateway's cap."""
    return {"command": program("prlimit"), "args": ["--data=unlimited", *puppet.command]}


def capped(wicket, headroom):
    process = psutil.Process(wicket.process.pid)
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + headroom, resource.RLIM_INFINITY))
    return wicket


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    wicket = Gateway(tmp_path_factory.mktemp("small"))
    wicket.remote, wicket.watched = wicket.puppet("p", "session", "json"), wicket.puppet("watched", "session")
    servers = {
        "p": {**wicket.remote.entry, "isolation": "session"},
        "watched": uncapped(wicket.watched),
        "stdio": uncapped(wicket.puppet("stdio")),
        "json": wicket.puppet("json", "stateless", "json"),
    }
    limits = {
        "request_size": "4MiB", "reply_size": "4MiB", "sessions": 5, "connections_per_caller": 3,
        "health_interval": "100ms", "refresh_interval": "1500ms", "drain": "1s",
    }  # fmt: skip
    yield wicket.serve(servers, limits=limits)
    wicket.close()


@pytest.fixture
def tight(small):
    """Small limits, and memory for 64 of the largest messages."""
    yield capped(small, 256 * MIB)
    # So that one test's failure is not the next one's too.
    if small.process.poll() is not None or "MemoryError" in small.log:
        small.process.kill()
        small.process.wait()
        small.start()


def assert_unharmed(wicket):
    assert wicket.host("other").text("json__big", size=3 * MIB) == "x" * 3 * MIB
    assert "MemoryError" not in wicket.log


@contextmanager
def unread_connection(wicket):
    address = urlsplit(wicket.url)
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect((address.hostname, address.port))
        # A gateway that stops reading has done its job.
        connection.settimeout(1)
        yield connection


def on_the_wire(host, message):
    body = json.dumps(message)
    headers = host.headers_for(message) | {"Host": "localhost", "Content-Length": len(body)}
    return "\r\n".join(
        ["POST /mcp HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items()), "", body]
    ).encode()


def call_of(host, name, **arguments):
    return host.message("tools/call", {"name": name, "arguments": arguments})


@pytest.fixture(scope="module")
def shared(module_wicket):
    wicket = module_wicket
    wicket.local = wicket.puppet("p", "session", more_tools=[tool("n" * 47), tool("n" * 5000)])
    remote, steps = wicket.puppet("remote", "session", "json"), {"when": "args.items.exists(n, n < 0)", "then": "deny"}
    servers = {
        "p": uncapped(wicket.local),
        "common": {**uncapped(wicket.local), "isolation": "shared"},
        "modern": wicket.puppet("modern", "stateless", "json"),
        "remote": {**remote.entry, "timeout": "10s"},
    }
    personas = {
        "held": {"access": "write", "approve": ["write"]},
        "confirming": {"access": "write", "approve": ["write"], "approved_by": "caller"},
        "ruled": {"rules": [steps]},
        "busy": {},
        "asked": {},
    }
    return capped(
        wicket.serve(servers, personas=personas, approvals={"wait": "1ms"}, limits={"drain": "1s"}), 768 * MIB
    )


def test_messages_larger_than_all_its_memory_are_refused(tight):
    host = tight.host()
    assert host.post(call_of(host, "json__echo"), itertools.repeat(b" " * MIB, 400)).status_code == 413
    for server in ("stdio", "json"):
        assert len(host.text(f"{server}__big", size=4 * MIB - 200)) == 4 * MIB - 200
    assert "limit of 4 MiB" in host.refusal("stdio__big", size=300 * MIB)
    assert_unharmed(tight)


def test_pipelined_requests_do_not_pile_up(tight):
    host = tight.host()
    requests = on_the_wire(host, host.message("server/discover")) * 1000
    with unread_connection(tight) as connection:
        with suppress(TimeoutError, ConnectionError):
            for _ in range(400 * MIB // len(requests)):
                connection.sendall(requests)
        assert_unharmed(tight)


def test_unread_replies_do_not_pile_up(tight):
    host = tight.host()
    request = on_the_wire(host, call_of(host, "json__big", size=4 * MIB - 200))
    with ExitStack() as held:
        for _ in range(120):
            connection = held.enter_context(unread_connection(tight))
            connection.settimeout(30)
            connection.sendall(request)
            with suppress(ConnectionError):
                connection.recv(1)
        assert_unharmed(tight)


def test_large_requests_in_flight_do_not_pile_up(tight):
    host = tight.host()
    request = on_the_wire(host, call_of(host, "json__hang", data="x" * (4 * MIB - 1000)))
    with ExitStack() as held:
        with suppress(TimeoutError):
            for _ in range(120):
                with suppress(ConnectionError):
                    held.enter_context(unread_connection(tight)).sendall(request)
        assert_unharmed(tight)


def test_nesting_headers_and_batches_are_taken_up_to_their_bounds(shared):
    host = shared.host(revision=BATCHING)
    nested = b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":%b}}' % (b"[" * 126 + b"]" * 126)
    assert host.post(None, nested).json()["result"] == {}
    assert host.post(host.message("ping"), headers={"Padding": "x" * 127 * 1024}).json()["result"] == {}
    assert len(host.post([host.message("ping") for _ in range(100)]).json()) == 100
    for size in (101, 100_000):
        assert "from 1 to 100" in host.post([host.message("ping")] * size).json()["error"]["message"]


def test_a_name_is_kept_up_to_the_limit_and_cut_past_it(shared):
    host = shared.host()
    names = [name for name in host.tools() if name.startswith("p__nnn")]
    assert ("p__" + "n" * 47 in names, list(map(len, names))) == (True, [50, 50])
    assert sorted(len(json.loads(host.text(name))["params"]["name"]) for name in names) == [47, 5000]


def test_requests_in_flight_are_capped_for_each_caller(shared):
    host = shared.host("busy", BATCHING)
    with ExitStack() as held:
        for _ in range(60):
            held.enter_context(host.abandoned([call_of(host, "common__hang") for _ in range(100)]))
        eventually(lambda: shared.metric("wicket_calls_total", persona="busy", outcome="overloaded") == 6000 - 4096)
        assert shared.metric("wicket_requests_in_flight") == 4096
        assert "4096 requests in flight" in host.refusal("common__echo")
        eventually(lambda: len(shared.local.calls("hang")) == 4096)
        shared.host("other").text("common__release")
        eventually(lambda: shared.metric("wicket_calls_total", persona="busy", outcome="ok") == 4096)
    assert host.text("common__big", size=1) == "x"


def test_sessions_and_connections_are_capped_and_idle_ones_make_room(tight):
    puppet = tight.remote
    *busy, fourth = (tight.host("writer", revision=SESSION) for _ in range(4))
    calls = [host.begin("p__hang") for host in busy]
    eventually(lambda: len(puppet.calls("hang")) == 3)
    assert "3 busy connections" in fourth.refusal("p__echo")
    hello = fourth.message("initialize", {"protocolVersion": SESSION, "capabilities": {}})
    assert {fourth.post(hello).status_code for _ in range(200)} == {200}
    assert tight.metric("wicket_sessions") == 5
    other, last = (tight.host("other", SESSION) for _ in range(2))
    with other.stream(), last.stream():
        assert other.post(hello).status_code == 429
        other.text("p__release")
    assert [text_of(call.result()) for call in calls] == ["released"] * 3


def test_an_idle_connection_is_checked_and_compared_with_the_lock_again(tight):
    puppet, host = tight.watched, tight.host()
    host.text("watched__echo")
    puppet.change_tool("echo", annotations={})
    eventually(lambda: puppet.seen("ping") and tight.records("drift"))
    assert "awaits review" in host.refusal("watched__echo")


def test_a_session_keeps_its_last_small_notifications_and_its_newest_streams(shared):
    host, updated = shared.host(revision=SESSION), "notifications/resources/updated"
    host.result("resources/subscribe", {"uri": "wicket.p+note://a"})
    for name in (*range(40), "x" * 1024):
        host.text("p__announce", method=updated, params={"uri": f"note://a/{name}"})
    with ExitStack() as held:
        streams = [held.enter_context(host.stream()) for _ in range(20)]
        assert [event["params"]["uri"] for event in streams[0]] == [f"wicket.p+note://a/{n}" for n in range(24, 40)]
        assert [list(stream) for stream in streams[1:16]] == [[]] * 15
        host.text("p__announce", method=updated, params={"uri": "note://a/last"})
        assert next(streams[-1])["params"]["uri"].endswith("last")


def test_a_host_holds_a_thousand_subscriptions(shared):
    host = shared.host(revision=BATCHING)
    requests = [host.message("resources/subscribe", {"uri": f"wicket.common+note://{n}"}) for n in range(1500)]
    replies = [reply for start in range(0, 1500, 100) for reply in host.post(requests[start : start + 100]).json()]
    assert ["result" in reply for reply in replies] == [True] * 1000 + [False] * 500
    wanted = {"resourceSubscriptions": [f"wicket.common+note://{n}" for n in range(100_000)]}
    assert "at most 1000" in shared.host().error("subscriptions/listen", {"notifications": wanted})["message"]
    host.http.delete(host.url, headers=host.headers)


def test_calls_that_wait_for_a_callers_answers_are_capped(shared):
    host, params = shared.host("asked", capabilities=FORMS), {"name": "remote__ask", "arguments": QUESTION}

    def calls(count):
        return host.pool.map(lambda _: host.round("tools/call", params)["result"], range(count))

    for result in calls(256):
        assert result["resultType"] == "input_required", result
    assert all("256 calls already wait" in text_of(result) for result in calls(100))


def test_a_call_takes_32_rounds(shared):
    host = shared.host(revision=SESSION, capabilities=FORMS, answer=lambda *_: ACCEPTED)
    assert len(json.loads(host.text("modern__ask", **QUESTION, times=31))) == 31
    assert "did not finish in 32 rounds" in host.refusal("modern__ask", **QUESTION, times=10**9)


def test_requests_for_a_server_that_has_stopped_reading_are_capped(shared):
    host = shared.host("writer")
    server = psutil.Process(host.call("p__echo")["structuredContent"]["pid"])
    server.suspend()
    try:
        calls = []
        # One is in the pipe, and 32 fill the queue.
        for number in range(1, 34):
            calls.append(host.begin("p__hang", data="x" * 2 * MIB))
            eventually(lambda number=number: len(shared.records("intent", caller="writer", name="p__hang")) == number)
        for _ in range(10):
            assert "stopped reading" in host.refusal("p__echo", data="x" * 2 * MIB)
        assert not any(call.done() for call in calls)
    finally:
        server.kill()
    assert "MemoryError" not in shared.log


def test_a_rule_takes_ten_thousand_steps(shared):
    host = shared.host("ruled")
    assert host.text("modern__echo", items=[1] * 9_999)
    assert "rule" in host.refusal("modern__echo", items=[1] * 200_000)


def test_what_waits_for_approval_is_bounded(shared):
    host = shared.host("held")
    assert "waits as request" in host.refusal("modern__echo_write", data="x" * 255 * 1024)
    assert "arguments are over" in host.refusal("modern__echo_write", data="x" * 2 * MIB)
    refusals = [host.refusal("modern__echo_write", number=number) for number in range(100)]
    assert ["waits as request" in text for text in refusals] == [True] * 49 + [False] * 51
    assert "50 calls of this caller" in refusals[-1]


def test_a_caller_confirms_only_what_fits_a_form(shared):
    host = shared.host("confirming", capabilities=FORMS, answer=lambda *_: ACCEPTED)
    assert host.text("modern__echo_write", data="x" * 8000)
    assert "waits as request" in host.refusal("modern__echo_write", data="x" * 100_000)
