"""Tasks: relayed within an era, and polled by the gateway across eras."""

import json

import pytest

from tests.conformance.suite import fixture_server
from tests.support.gateway import Gateway, eventually, reloaded
from tests.support.hosts import SESSION, text_of
from tests.support.servers import node_server

TASKS = {"extensions": {"io.modelcontextprotocol/tasks": {}}}
SLOW = {"name": "new__slow_compute", "arguments": {"seconds": 1}}


@pytest.fixture(scope="module")
def wicket(module_wicket):
    url = module_wicket.cleanup.enter_context(fixture_server("stateless"))
    return module_wicket.serve({"new": {"url": url}, "old": node_server("server-everything")})


def test_a_session_task_is_relayed_and_is_its_callers_own(wicket):
    host = wicket.host(revision=SESSION)
    params = {"name": "old__simulate-research-query", "arguments": {"topic": "gates"}, "task": {"ttl": 60000}}
    task = {"taskId": host.result("tools/call", params)["task"]["taskId"]}
    assert [item["taskId"] for item in host.result("tasks/list")["tasks"]] == [task["taskId"]]
    other = wicket.host("other", SESSION)
    assert (other.error("tasks/get", task)["message"], other.result("tasks/list")["tasks"]) == ("Unknown task", [])
    assert "gates" in text_of(host.result("tasks/result", task))
    assert host.result("tasks/get", task)["status"] == "completed"


def test_a_stateless_task_is_relayed_and_is_its_callers_own(wicket):
    host = wicket.host(capabilities=TASKS)
    task = {"taskId": host.result("tools/call", SLOW)["taskId"]}
    assert wicket.host("other", capabilities=TASKS).error("tasks/get", task)["message"] == "Unknown task"
    assert eventually(lambda: host.result("tasks/get", task).get("result"))["content"]


def test_a_task_that_is_required_is_polled_for_a_host_of_the_other_era(wicket):
    assert "gates" in wicket.host().text("old__simulate-research-query", topic="gates")
    assert wicket.host(revision=SESSION).refusal("new__failing_job")
    assert wicket.records(name="new__failing_job")[0]["outcome"] == "tool_error"


def test_blocking_a_tool_cancels_its_tasks(wicket):
    host = wicket.host(capabilities=TASKS)
    task = {"taskId": host.result("tools/call", {**SLOW, "arguments": {"seconds": 600}})["taskId"]}
    wicket.http("POST", "/api/blocks", json={"kind": "tool", "name": SLOW["name"]})
    assert "is blocked" in host.error("tasks/get", task)["message"]
    wicket.http("DELETE", f"/api/blocks/tool/{SLOW['name']}")
    eventually(lambda: host.result("tasks/get", task)["status"] == "cancelled")


@pytest.fixture
def own_wicket(tmp_path):
    """For a test that restarts or reloads its gateway."""
    gateway = Gateway(tmp_path)
    yield gateway
    gateway.close()


def block(wicket, tool):
    assert wicket.http("POST", "/api/blocks", json={"kind": "tool", "name": tool}).is_success


def test_what_applies_to_a_tool_applies_to_its_task_after_a_restart(own_wicket):
    wicket, done = own_wicket, {"status": "completed", "result": {"content": [{"type": "text", "text": "x" * 9000}]}}
    answers = {"tasks/get": json.dumps({"taskId": "1", **done}), "tasks/update": "{}"}
    puppet = wicket.puppet("p", "stateless", "json", raw=answers)
    wicket.serve({"p": {**puppet.entry, "tools": {"reply": {"max_result": "1KiB"}}}})

    def start(tool, upstream_id):
        made = json.dumps({"resultType": "task", "taskId": upstream_id, "status": "working"})
        return {"taskId": host.call(tool, raw=made)["taskId"]}

    def announce():
        host.text("p__announce", method="notifications/tasks", params={"taskId": "1", **done})
        host.text("p__announce", method="notifications/resources/list_changed")

    def listen():
        wanted = {"taskIds": [task["taskId"]], "resourcesListChanged": True}
        return host.stream(host.message("subscriptions/listen", {"notifications": wanted}))

    host = wicket.host(capabilities=TASKS)
    task = start("p__reply", "1")
    host = wicket.restart().host(capabilities=TASKS)
    assert "the limit is 1,024" in text_of(host.result("tasks/get", task)["result"])
    with listen() as events:
        assert next(events)["params"]["notifications"]["taskIds"] == [task["taskId"]]
        announce()
        assert "the limit is 1,024" in text_of(next(events)["params"]["result"])
        assert next(events)["method"] == "notifications/resources/list_changed"
        block(wicket, "p__reply")
        announce()
        assert next(events)["method"] == "notifications/resources/list_changed"

    host = wicket.restart().host(capabilities=TASKS)
    for method in ("tasks/get", "tasks/update", "tasks/cancel"):
        assert "p__reply is blocked" in host.error(method, task)["message"]
    with listen() as events:
        assert "taskIds" not in next(events)["params"]["notifications"]

    wicket.http("DELETE", "/api/blocks/tool/p__reply")
    assert host.result("tasks/get", task)["status"] == "completed"
    wicket.config["personas"]["admin"] = {"access": "destructive", "deny": ["p__reply"]}
    reloaded(wicket)
    assert host.error("tasks/get", task)["message"] == "Unknown task"
    assert wicket.records(method="tasks/get")[-1]["rule"] == "personas.admin.deny"


def test_a_session_hears_nothing_more_of_a_task_whose_tool_it_has_lost(own_wicket):
    wicket, tool = own_wicket, "old__simulate-research-query"
    host = wicket.serve({"old": node_server("server-everything")}).host(revision=SESSION)
    with host.stream() as events:
        made = host.result("tools/call", {"name": tool, "arguments": {"topic": "gates"}, "task": {}})
        task = {"taskId": made["task"]["taskId"]}
        update = next(event for event in events if event["method"] == "notifications/tasks/status")
        assert update["params"]["taskId"] == task["taskId"]
    waiting = host.pool.submit(host.error, "tasks/result", task)
    eventually(lambda: wicket.records("intent", method="tasks/result"))

    wicket.config["personas"]["admin"] = {"access": "destructive", "deny": [tool]}
    reloaded(wicket)
    assert host.result("tasks/list")["tasks"] == []
    assert waiting.result()["message"] == "Unknown task"


def test_a_task_whose_tool_cannot_be_told_is_withheld_and_an_early_update_is_not(own_wicket):
    listed = json.dumps({"tasks": [{"taskId": "1"}, {"taskId": "stray"}]})
    offered = {"tools": {}, "tasks": {"list": {}}, "resources": {}}
    puppet = own_wicket.puppet("p", "session", raw={"tasks/list": listed}, capabilities=offered)
    host = own_wicket.serve({"p": puppet}).host(revision=SESSION)

    def announce(upstream_id, status):
        host.text("p__announce", method="notifications/tasks/status", params={"taskId": upstream_id, "status": status})

    with host.stream() as events:
        announce("stray", "failed")
        announce("1", "working")
        params = {"name": "p__reply", "arguments": {"raw": '{"task": {"taskId": "1"}}'}, "task": {}}
        task = host.result("tools/call", params)["task"]
        assert next(events)["params"] == {**task, "status": "working"}
        assert host.result("tasks/list")["tasks"] == [task]

        block(own_wicket, "p__reply")
        announce("1", "completed")
        host.text("p__announce", method="notifications/resources/list_changed")
        assert next(events)["method"] == "notifications/resources/list_changed"
    assert host.result("tasks/list")["tasks"] == []
