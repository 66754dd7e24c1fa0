"""A caller who changed what a server holds in memory is told, once, when that is gone."""

import os
import signal

import psutil
import pytest

from tests.support.gateway import eventually, reloaded
from tests.support.hosts import SESSION, text_of
from tests.support.servers import node_server

NOTE = "was started afresh"


def stateful(puppet, **settings):
    return {**puppet.entry, "classify": {"remember": "write"}, **settings}


def losses(wicket):
    return [(record["caller"], record["cause"]) for record in wicket.records("upstream_state_lost")]


def told_once(host, cause):
    first, second = (host.call("p__recall")["content"] for _ in range(2))
    assert second == first[:1] and first[0]["text"] == "null"
    assert f"p {NOTE} before this call, because {cause}." in first[1]["text"]
    assert "does not undo anything else" in first[1]["text"]


def kill_process_of(wicket, host):
    earlier = len(wicket.records("upstream_down"))
    os.kill(host.call("p__echo")["structuredContent"]["pid"], signal.SIGKILL)
    eventually(lambda: len(wicket.records("upstream_down")) > earlier)


def test_a_writer_is_told_each_way_that_its_process_can_stop_and_a_reader_is_not(wicket):
    puppet = wicket.puppet("p", "session")
    wicket.serve({"p": stateful(puppet), "q": puppet})
    writer, reader = wicket.host("writer", SESSION), wicket.host("reader")

    def block(kind, name):
        wicket.http("POST", "/api/blocks", json={"kind": kind, "name": name})
        wicket.http("DELETE", f"/api/blocks/{kind}/{name}")

    def limit(**limits):
        wicket.config["limits"] = limits
        reloaded(wicket)

    def reconfigure():
        wicket.config["servers"]["p"] |= {"env": {"MODE": "new"}, "isolation": "session"}
        reloaded(wicket)

    def evict():
        limit(connections_per_caller=1)
        writer.text("q__echo")
        limit()

    def idle():
        limit(connection_idle="1s")
        eventually(lambda: not wicket.status_of("p")["connections"])
        limit()

    ways = {
        "its process exited with status -9": lambda: kill_process_of(wicket, writer),
        "it was blocked": lambda: block("server", "p"),
        "this caller was blocked": lambda: block("caller", "writer"),
        "its configuration changed": reconfigure,
        "it was stopped to make room for another connection": evict,
        "it was stopped as idle": idle,
    }
    for cause, stop in ways.items():
        assert (writer.text("p__remember", value="kept"), reader.text("p__recall")) == ("kept", "null")
        stop()
        told_once(writer, cause)
    assert reader.text("p__recall") == "null"
    assert losses(wicket) == [("writer", cause) for cause in ways]


def test_every_writer_on_a_shared_process_is_told_and_no_size_cap_cuts_the_note(wicket):
    wicket.serve({"p": stateful(wicket.puppet(), isolation="shared", tools={"big": {"max_result": "1KiB"}})})
    first, second, reader = map(wicket.host, ("writer", "admin", "reader"))
    for host in (first, second):
        host.text("p__remember", value="kept")
    kill_process_of(wicket, reader)
    assert reader.text("p__recall") == "null"
    told_once(first, "its process exited with status -9")
    assert NOTE in second.text("p__big", size=9000)


def test_only_the_host_whose_process_stopped_is_told(wicket):
    wicket.serve({"p": stateful(wicket.puppet("p", "session"), isolation="session")})
    one, other = (wicket.host(revision=SESSION) for _ in range(2))
    for host in (one, other):
        host.text("p__remember", value="kept")
    kill_process_of(wicket, one)
    assert other.text("p__recall") == "kept"
    other.http.delete(other.url, headers=other.headers)
    told_once(one, "its process exited with status -9")
    assert len(losses(wicket)) == 1


def test_a_call_that_finishes_on_the_old_process_does_not_take_the_note(wicket):
    puppet = wicket.puppet("p", "session", "json")
    host = wicket.serve({"p": stateful(puppet)}).host()
    host.text("p__remember", value="kept")
    hanging = host.begin("p__hang")
    eventually(lambda: puppet.calls("hang"))
    wicket.config["servers"]["p"]["headers"] = {"X-Mode": "new"}
    reloaded(wicket)
    wicket.host("reader").text("p__release")
    assert text_of(hanging.result()) == "released"
    told_once(host, "its configuration changed")


def test_a_forgotten_http_session_is_told_of_only_if_something_was_written_in_it(wicket):
    host = wicket.serve({"p": stateful(wicket.puppet("p", "session", "json"))}).host()
    host.text("p__forget")
    assert host.text("p__remember", value="kept") == "kept"
    host.text("p__forget")
    told_once(host, "it has forgotten the session")
    assert len(losses(wicket)) == 1


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_writer_is_told_after_the_gateway_restarts(wicket, ending):
    wicket.serve({"p": stateful(wicket.puppet()), "web": stateful(wicket.puppet("web", "stateless", "json"))})
    for caller in ("admin", "writer"):
        wicket.host(caller).text("p__remember", value="kept")
    wicket.host().text("web__remember", value="kept")
    kill_process_of(wicket, wicket.host("writer"))
    wicket.host("reader").text("p__recall")
    wicket.process.send_signal(ending)
    wicket.process.wait()

    told_once(wicket.start().host(), "the gateway restarted")
    told_once(wicket.host("writer"), "its process exited with status -9")
    assert (wicket.host("reader").text("p__recall"), wicket.host().text("web__recall")) == ("null", "kept")
    assert wicket.restart().host().text("p__recall") == "null"
    assert [caller for caller, _ in losses(wicket)] == ["writer", "admin"]


def test_a_real_servers_session_setting_is_not_lost_silently(wicket):
    host = wicket.serve({"all": node_server("server-everything")}).host(revision=SESSION)
    assert "Started" in host.text("all__toggle-subscriber-updates")
    (first,) = psutil.Process(wicket.process.pid).children()
    wicket.config["servers"]["all"]["env"] = {"MODE": "new"}
    reloaded(wicket)
    again = host.text("all__toggle-subscriber-updates")
    assert "Started" in again and NOTE in again
    # Its timer keeps the first process alive once its input is closed, and the stop comes while it is being ended.
    wicket.stop()
    eventually(lambda: not first.is_running() or first.status() == psutil.STATUS_ZOMBIE)
