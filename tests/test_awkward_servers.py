"""Servers that a host could use directly, in spite of their handshake, their load balancer or their lists."""

import json
import sys
import time

import brotli
import pytest

from tests.support.front import front_of, on
from tests.support.gateway import eventually
from tests.support.hosts import SESSION
from tests.support.servers import tool

if sys.version_info < (3, 14):
    from backports import zstd
else:
    from compression import zstd

BROKEN = {"error": {"code": -32603, "message": "no prompts today"}}


def locked(wicket, server):
    return json.loads((wicket.folder / "wicket.lock").read_text())["servers"][server]


def names(wicket, server, kind="tools"):
    return [item["name"] for item in locked(wicket, server)[kind]]


def paged(pages):
    """`pages` gives, for each cursor, a tool's name and the next cursor, or else an HTTP status."""

    def meddle(message):
        if message.get("method") != "tools/list":
            return None
        page = pages[message["params"].get("cursor")]
        return page if isinstance(page, int) else {"result": {"tools": [tool(page[0])], "nextCursor": page[1]}}

    return meddle


@pytest.fixture(scope="module")
def gateway(module_wicket):
    wicket = module_wicket
    session, stateless = wicket.puppet("s", "session", "json"), wicket.puppet("m", "stateless", "json")

    def entry(*args, **options):
        return front_of(wicket, session, *args, **options).entry

    wicket.behind = {"sticky": session, "free": stateless}
    signed = {"caller_header": {"key": "k3y-" * 10}}
    wicket.configure(
        {
            "fault": entry(on("server/discover", 500)),
            "firewall": entry(on("server/discover", 403)),
            "signed": entry(on("server/discover", 403)) | signed,
            "silent": entry(on("server/discover", "silence")) | {"start_timeout": "6s"},
            "brotli": entry(encoding=("br", brotli.compress)),
            "zstd": entry(encoding=("zstd", zstd.compress)),
            "sticky": entry(is_sticky=True) | {"headers": {"Cookie": "tenant=blue"}},
            "free": front_of(wicket, stateless, is_sticky=True),
            "repeats": entry(paged({None: ("echo", "a"), "a": ("recall", "a")})),
            "cycles": entry(paged({None: ("echo", "a"), "a": ("recall", "b"), "b": ("env", "a")})),
            "breaks": entry(paged({None: ("echo", "a"), "a": 500})),
            "error": entry(on("prompts/list", BROKEN)),
            "crash": entry(on("prompts/list", 500)),
        }
    )
    wicket.said = wicket.run("lock", "--yes").stderr
    return wicket.start()


@pytest.mark.parametrize("server", ["fault", "firewall", "signed", "silent", "brotli", "zstd"])
def test_a_server_is_locked_and_called_whatever_it_makes_of_discovery_and_encodings(gateway, server):
    assert locked(gateway, server)["protocol"] == SESSION
    assert gateway.host().text(f"{server}__remember", value="x") == "kept"


def test_cookies_go_back_within_their_own_session_only(gateway):
    def cookie(caller, server):
        gateway.host(caller).text(f"{server}__echo")
        return gateway.behind[server].calls("echo")[-1]["headers"].get("Cookie")

    first, second, again = (cookie(caller, "sticky") for caller in ("admin", "other", "admin"))
    assert first == again != second
    assert first.startswith("tenant=blue; node=")
    assert first.count("node=") == second.count("node=") == 1
    assert [cookie("admin", "free"), cookie("other", "free")] == [None, None]


@pytest.mark.parametrize(
    ("server", "kind", "last"),
    [
        ("repeats", "tools", "recall"),
        ("cycles", "tools", "env"),
        ("breaks", "tools", "echo"),
        ("error", "prompts", "echo"),
        ("crash", "prompts", "echo"),
    ],
)
def test_what_could_be_listed_is_served_with_a_warning(gateway, server, kind, last):
    assert f"warning: {server}: not all its {kind} could be listed" in gateway.said
    assert "unread" not in locked(gateway, server)
    gateway.host().text(f"{server}__{last}")
    assert f"Not all {kind} of {server} could be listed" in gateway.log


def test_a_list_that_was_read_in_part_drops_nothing(wicket):
    front = front_of(wicket, wicket.puppet("p", "session", "json"))
    before = locked(wicket.configure({"p": front.entry | {"on_drift": "accept"}}).lock(), "p")
    front.meddle = lambda sent: on("prompts/list", BROKEN)(sent) or paged({None: ("echo", "a"), "a": 500})(sent)
    assert "not all its prompts could be listed (no prompts today)" in wicket.run("lock", "--yes").stderr
    assert locked(wicket, "p") == before

    host = wicket.start().host()
    host.text("p__echo")
    assert "p__recall" in host.tools()
    assert "does not offer it" in host.refusal("p__recall")
    front.meddle = lambda _: None
    assert host.text("p__recall") == "null"


def test_a_tool_that_registers_after_the_handshake_is_locked_and_can_be_the_first_call(wicket):
    began = []

    def meddle(message):
        if message.get("method") == "initialize":
            began.append(time.monotonic())
        return message.get("method") == "tools/list" and time.monotonic() < began[-1] + 1 and {"result": {"tools": []}}

    wicket.serve({"p": front_of(wicket, wicket.puppet("p", "session", "json"), meddle)})
    assert wicket.host().text("p__recall") == "null"


def test_a_tool_that_registers_after_a_call_can_be_reviewed_and_stays_locked(wicket):
    called = []

    def meddle(message):
        if message.get("method") == "initialize":
            called.clear()
        elif message.get("method") == "tools/call":
            called.append(message)
        tools = [tool("echo"), *([tool("recall")] if called else [])]
        return on("tools/list", {"result": {"tools": tools}})(message)

    front = front_of(wicket, wicket.puppet("p", "session", "json"), meddle)
    host = wicket.serve({"p": front}, limits={"refresh_interval": "1s"}).host()
    host.text("p__echo")
    eventually(lambda: wicket.records("drift"))
    wicket.stop()

    assert "+ tool recall" in wicket.run("lock", "--yes").stdout
    assert names(wicket, "p") == ["echo"]
    assert "seen by a gateway during use: recall" in wicket.run("lock", "--accept-new").stderr
    assert names(wicket.lock(), "p") == ["echo", "recall"]
    host = wicket.start().host()
    host.text("p__echo")
    assert host.text("p__recall") == "null"
    wicket.stop()
    assert names(wicket.lock("--tool", "recall"), "p") == ["echo"]


def test_no_lock_is_written_when_every_server_fails(wicket):
    puppet = wicket.puppet("p", "session", "json")
    servers = {
        "refuses": front_of(wicket, puppet, lambda _: 403),
        "down": front_of(wicket, puppet, lambda _: 500),
        "lists": front_of(wicket, puppet, lambda sent: BROKEN if sent["method"].endswith("/list") else None),
    }
    said = wicket.configure(servers).run("lock", status=1).stderr
    assert all(part in said for part in ("HTTP 403", "HTTP 500", "could not list its tools", "was not written"))
    assert "Wrote" not in said
    assert not (wicket.folder / "wicket.lock").exists()
