"""Servers that crash, hang, forget and flood; isolation between callers; stopping."""

import json
import shlex
import signal

import psutil
import pytest

from tests.support.gateway import eventually
from tests.support.hosts import SESSION, text_of
from tests.support.servers import WRITE, tool


def pid_of(host, server="p"):
    return host.call(f"{server}__echo")["structuredContent"]["pid"]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("transport", ["stdio", "json"])
def test_a_caller_sees_nothing_of_anothers_state_unless_it_is_shared(wicket, transport):
    entry = wicket.puppet("p", "session", transport).entry
    wicket.serve({kind: {**entry, "isolation": kind} for kind in ("caller", "session", "shared")})
    first, again, other = (wicket.host(caller, SESSION) for caller in ("admin", "admin", "other"))
    for kind, expected in {"caller": ["page", "null"], "session": ["null", "null"], "shared": ["page", "page"]}.items():
        first.text(f"{kind}__remember", value="page")
        assert [host.text(f"{kind}__recall") for host in (again, other)] == expected


@pytest.mark.parametrize("dialect", [("session", "stdio"), ("stateless", "json")])
def test_a_write_that_may_have_run_is_never_sent_again_and_a_read_is(wicket, dialect):
    puppet = wicket.puppet("p", *dialect)
    host = wicket.serve({"p": {**puppet.entry, "owner": "the platform team"}}).host()
    refusal = host.refusal("p__crash_write")
    assert "Outcome unknown" in refusal and "the platform team" in refusal
    assert len(puppet.calls("crash_write")) == 1
    assert wicket.records(name="p__crash_write")[0]["outcome"] == "unknown"
    assert host.text("p__big", size=1) == "x"
    assert "safe to try again" in host.refusal("p__crash")
    assert len(puppet.calls("crash")) == 2


def test_a_server_that_forgets_its_sessions_works_at_the_next_call(wicket):
    puppet = wicket.puppet("p", "session", "json")
    host = wicket.serve({"p": puppet}).host()
    host.text("p__forget")
    host.text("p__echo_write")
    assert len(puppet.calls("echo_write")) == 1
    assert wicket.records("upstream_restart", server="p")


def test_one_500_costs_one_call(wicket):
    host = wicket.serve({"p": wicket.puppet("p", "stateless", "json")}).host()
    assert "HTTP 500" in host.refusal("p__status", code=500)
    assert "p__echo" in host.tools()
    assert host.text("p__big", size=1) == "x"


def test_a_dead_or_hanging_server_holds_up_no_other(wicket):
    dead, hung, well = wicket.puppet("dead", "stateless", "json"), wicket.puppet("hung"), wicket.puppet("well")
    wicket.configure({"dead": dead, "hung": hung, "well": well}, limits={"listing": "2s"}).lock()
    dead.stop()
    hung.change(hangs=["resources/list"])
    host = wicket.start().host()
    assert {"dead__echo", "hung__echo", "well__echo"} <= host.tools().keys()
    assert host.text("well__big", size=1) == "x"
    assert [item["uri"] for item in host.result("resources/list")["resources"]] == ["wicket.well+note://shared"]
    assert "did not run" in host.refusal("dead__echo_write")
    assert wicket.metric("wicket_upstream_up", server="dead") == 0
    assert wicket.get("/readyz").status_code == 200
    dead.start()
    eventually(lambda: not host.call("dead__echo").get("isError"))
    assert wicket.metric("wicket_upstream_up", server="dead") == 1


def test_a_server_that_keeps_failing_is_not_started_for_every_call(wicket):
    puppet = wicket.puppet()
    host = wicket.serve({"p": puppet}).host()
    (puppet.folder / "offer.json").unlink()
    eventually(lambda: "tried again in" in host.refusal("p__echo"))
    started = wicket.log.count("FileNotFoundError")
    assert "tried again in" in host.refusal("p__echo")
    assert wicket.log.count("FileNotFoundError") == started
    wicket.stop()
    (wicket.folder / "serve.log").unlink()


def test_a_deadline_ends_the_call_on_both_sides(wicket):
    puppet = wicket.puppet()
    host = wicket.serve({"p": {**puppet.entry, "timeout": "1s"}}).host()
    assert "within 1 s" in host.refusal("p__hang")
    eventually(lambda: puppet.seen("(stopped)"))
    assert wicket.records(name="p__hang")[0]["outcome"] == "timeout"


@pytest.mark.parametrize("era", ["session", "stateless"])
def test_a_subscription_outlives_a_restart(wicket, era):
    host = wicket.serve({"p": wicket.puppet("p", era)}).host()
    with host.listening("wicket.p+note://a") as events:
        psutil.Process(pid_of(host)).kill()
        assert next(events)["params"]["uri"] == "wicket.p+note://a"
        host.text("p__announce", method="notifications/resources/updated", params={"uri": "note://a/new"})
        assert any(event["params"].get("uri") == "wicket.p+note://a/new" for event in events)


def test_writes_to_a_stdio_server_take_turns_across_its_processes(wicket):
    puppet = wicket.puppet()
    wicket.serve({"p": puppet})
    first, second = wicket.host("admin"), wicket.host("other")
    holding = first.begin("p__hang_write")
    eventually(lambda: puppet.calls("hang_write"))
    waiting = second.begin("p__echo_write")
    eventually(lambda: wicket.records("intent", name="p__echo_write"))
    second.text("p__echo")
    assert not puppet.calls("echo_write")
    first.text("p__release")
    assert (text_of(holding.result()), "isError" in waiting.result()) == ("released", False)


def test_processes_are_capped_and_stopped_when_idle(wicket):
    puppet = wicket.puppet()
    wicket.serve({"p": puppet}, limits={"connections": 1, "connection_idle": "2s"})
    first, second = wicket.host("admin"), wicket.host("other")
    busy = first.begin("p__hang")
    pid = eventually(lambda: puppet.calls("hang"))[0]["pid"]
    assert "the most allowed" in second.refusal("p__echo")
    first.text("p__release")
    busy.result()
    successor = pid_of(second)
    eventually(lambda: is_gone(pid) and is_gone(successor))


@pytest.mark.parametrize("transport", ["stdio", "json", "sse"])
def test_a_large_reply_is_delivered_and_one_past_the_limit_is_explained(wicket, transport):
    host = wicket.serve({"p": wicket.puppet("p", "session", transport)}, limits={"reply_size": "12MiB"}).host()
    assert len(host.text("p__big", size=10_000_000)) == 10_000_000
    assert "limit of 12 MiB" in host.refusal("p__big", size=13_000_000)
    assert host.text("p__big", size=1) == "x"


def test_a_child_gets_a_minimal_environment_and_its_noise_is_logged_without_secrets(wicket):
    secret = "hunter2-hunter2"
    puppet = wicket.puppet(banner=f"Welcome! Using {secret}", instructions=f"Token {secret}")
    wicket.env |= {"THE_TOKEN": secret, "UNRELATED": "1"}
    host = wicket.serve({"p": {**puppet.entry, "env": {"API_TOKEN": "${THE_TOKEN}", "DATA": "${caller_dir}"}}}).host()
    environment = json.loads(host.text("p__env"))
    assert "API_TOKEN" in environment and "UNRELATED" not in environment
    assert environment["DATA"].endswith("admin")
    assert "skipped: Welcome!" in wicket.log
    written = [wicket.folder / "wicket.lock", wicket.folder / "serve.log", *wicket.journal_files()]
    assert not [path for path in written if secret in path.read_text()]


def test_stopping_drains_calls_and_ends_whole_process_trees(wicket):
    remote, local = wicket.puppet("remote", "stateless", "json"), wicket.puppet("local")
    wrapper = {"command": "sh", "args": ["-c", f"sleep 600 & {shlex.join(local.command)}; wait"]}
    host = wicket.serve({"remote": remote, "local": wrapper}).host(revision=SESSION)
    pid_of(host, "local")
    family = [child.pid for child in psutil.Process(wicket.process.pid).children(recursive=True)]
    assert len(family) == 3
    call = host.begin("remote__hang_write")
    eventually(lambda: remote.calls("hang_write"))
    with host.stream() as events:
        wicket.process.send_signal(signal.SIGTERM)
        assert list(events) == []
    host.http.post(remote.entry["url"], json=host.message("tools/call", {"name": "release"}))
    assert text_of(call.result()) == "released"
    assert wicket.process.wait(30) == 0
    assert all(map(is_gone, family))
    assert wicket.records("close")


def test_a_call_that_outlasts_the_drain_is_answered_and_recorded(wicket):
    puppet = wicket.puppet()
    call = wicket.serve({"p": puppet}, limits={"drain": "1s"}).host().begin("p__hang_write")
    eventually(lambda: puppet.calls("hang_write"))
    wicket.stop()
    assert "Outcome unknown" in text_of(call.result())
    assert wicket.records(name="p__hang_write")[0]["outcome"] == "unknown"


def test_a_queued_write_is_judged_again_when_its_turn_comes(wicket):
    puppet = wicket.puppet()
    host = wicket.serve({"p": puppet}).host()
    holding = host.begin("p__hang_write")
    eventually(lambda: puppet.calls("hang_write"))
    queued = host.begin("p__echo_write")
    eventually(lambda: wicket.records("intent", name="p__echo_write"))
    puppet.change_tool("echo_write", annotations={})
    host.text("p__announce", method="notifications/tools/list_changed")
    eventually(lambda: wicket.records("drift"))
    host.text("p__release")
    assert (text_of(holding.result()), "awaits review" in text_of(queued.result())) == ("released", True)


def test_a_cancelled_write_keeps_its_turn_while_the_server_may_still_be_writing(wicket):
    puppet = wicket.puppet(more_tools=[tool("linger_write", WRITE)])
    first, second = wicket.serve({"p": puppet}).host("admin"), wicket.host("other")
    second.text("p__echo")
    with first.abandoned(first.message("tools/call", {"name": "p__linger_write"})):
        eventually(lambda: puppet.calls("linger_write"))
    eventually(lambda: wicket.records(outcome="cancelled"))
    waiting = second.begin("p__echo_write")
    eventually(lambda: wicket.records("intent", name="p__echo_write"))
    second.text("p__echo")
    first.text("p__release")
    waiting.result()
    assert [call["params"]["name"] for call in puppet.seen("tools/call")][-2:] == ["release", "echo_write"]
