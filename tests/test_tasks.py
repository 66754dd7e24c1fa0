"""Tasks: relayed within an era, and polled by the gateway across eras."""

import pytest

from tests.conformance.suite import fixture_server
from tests.support.gateway import eventually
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
