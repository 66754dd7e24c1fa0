"""One person's yes lets one call run, once."""

import json

import pytest

from tests.support.gateway import eventually, key_of
from tests.support.hosts import ACCEPTED, ERAS, FORM, text_of

PERSONAS = {
    "held": {"access": "destructive", "approve": ["destructive", "p__ask_write"]},
    "trusted": {"access": "destructive", "approve": ["destructive", "p__ask_write"], "approved_by": "caller"},
}
CALLERS = {"boss": {"persona": "held", "roles": ["approver"]}, "granted": {"persona": "held"}}
FORMS = {"elicitation": {}}


@pytest.fixture(scope="module")
def shared(module_wicket):
    module_wicket.server, module_wicket.webhook = module_wicket.puppet(), module_wicket.receiver()
    settings = {"approvals": {"wait": "10ms"}, "webhooks": [{"url": module_wicket.webhook.url}]}
    return module_wicket.serve({"p": module_wicket.server}, personas=PERSONAS, callers=CALLERS, **settings)


def requested(wicket, host, name="p__destroy", **arguments):
    said = host.refusal(name, **arguments)
    approval = wicket.records()[-1]["approval"]
    assert approval in said and "Repeat it later" in said
    return approval


def decide(wicket, approval, verdict="approve", caller="admin", **body):
    return wicket.http("POST", f"/api/approvals/{approval}/{verdict}", caller, json=body)


def runs(wicket, **arguments):
    return sum(call["params"].get("arguments") == arguments for call in wicket.server.calls("destroy"))


@pytest.mark.parametrize("era", ERAS)
def test_an_approval_is_for_one_caller_those_arguments_and_one_run(shared, era):
    host = shared.host("held", era)
    approval = requested(shared, host, what=era, n=1)
    assert requested(shared, host, n=1, what=era) == approval
    assert next(item for item in shared.json("approvals", "list") if item["id"] == approval)["arguments"] == {
        "what": era,
        "n": 1,
    }
    shared.run("approvals", "approve", approval, "--note", "fine")
    assert requested(shared, host, what=era, n=2) != approval
    assert requested(shared, shared.host("boss", era), what=era, n=1) != approval
    host.text("p__destroy", what=era, n=1)
    assert requested(shared, host, what=era, n=1) != approval
    assert runs(shared, what=era, n=1) == 1
    (record,) = shared.records(approval=approval, outcome="ok")
    assert (record["decision"], record["approver"][:6]) == ("approve", "local:")
    assert shared.records("approval_decided", approval=approval, note="fine")
    (announced,) = eventually(lambda: [body for body in shared.webhook.bodies() if approval in body["text"]])
    assert era not in json.dumps(announced)


def test_of_racing_repeats_one_runs(shared):
    host = shared.host("held")
    assert decide(shared, requested(shared, host, what="race")).status_code == 200
    results = [call.result() for call in [host.begin("p__destroy", what="race") for _ in range(12)]]
    assert sum("isError" not in result for result in results) == runs(shared, what="race") == 1


def test_only_another_approver_decides_and_only_once(shared, monkeypatch):
    approval = requested(shared, shared.host("boss"), what="own")
    assert "someone else" in decide(shared, approval, caller="boss").json()["error"]
    monkeypatch.setitem(shared.env, "WICKET_KEY", key_of("boss"))
    assert "someone else" in shared.run("approvals", "approve", approval, status=1).stderr
    assert [decide(shared, approval, caller="writer").status_code, decide(shared, "none").status_code] == [403, 404]
    assert decide(shared, approval, "deny", note="Not today").status_code == 200
    assert "is denied" in decide(shared, approval).json()["error"]
    assert "Not today" in shared.host("boss").refusal("p__destroy", what="own")


def test_a_grant_covers_one_callers_use_of_one_tool_until_it_ends(shared):
    host = shared.host("granted")
    approval = requested(shared, host, what="first")
    decide(shared, approval, **{"for": "10m"})
    for what in ("first", "second", "second"):
        host.text("p__destroy", what=what)
    requested(shared, host, "p__ask_write")
    requested(shared, shared.host("held"), what="second")
    assert decide(shared, approval, "deny").json()["outcome"] == "withdrawn"
    requested(shared, host, what="second")


def test_a_call_of_several_rounds_is_approved_once_and_no_round_can_be_replayed(shared):
    host, arguments = shared.host("held", capabilities=FORMS), {"method": "elicitation/create", "params": FORM}
    decide(shared, requested(shared, host, "p__ask_write", **arguments))
    params = {"name": "p__ask_write", "arguments": arguments}
    first = host.round("tools/call", params)["result"]
    again = {**params, "requestState": first["requestState"], "inputResponses": {"q": ACCEPTED}}
    assert json.loads(text_of(host.round("tools/call", again)["result"])) == [ACCEPTED]
    assert "requestState" in host.round("tools/call", again)["error"]["message"]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("action", ["accept", "decline"])
def test_a_caller_confirms_where_the_persona_says_so(shared, era, action):
    asked = []
    host = shared.host(
        "trusted", era, capabilities=FORMS, answer=lambda _, params: asked.append(params) or {"action": action}
    )
    result = host.call("p__destroy", what=f"{era} {action}")
    assert ("isError" not in result) == runs(shared, what=f"{era} {action}") == (action == "accept")
    assert [f"{era} {action}" in question["message"] for question in asked] == [True]


def test_a_confirmation_cannot_be_made_up_or_replayed(shared):
    host, params = shared.host("trusted", capabilities=FORMS), {"name": "p__destroy", "arguments": {"what": "forged"}}
    yes = {**params, "inputResponses": {"confirm": {"action": "accept"}}}
    state = host.round("tools/call", yes)["result"]["requestState"]
    assert runs(shared, what="forged") == 0
    assert ["result" in host.round("tools/call", {**yes, "requestState": state}) for _ in range(2)] == [True, False]
    assert runs(shared, what="forged") == 1
    requested(shared, shared.host("trusted"), what="a host that cannot ask")


def test_a_waiting_call_goes_on_when_approved_and_requests_survive_a_restart(wicket):
    wicket.serve({"p": wicket.puppet()}, personas=PERSONAS)
    host = wicket.host("held")
    waiting = host.begin("p__destroy", what="now")
    decide(wicket, eventually(lambda: wicket.get("/api/approvals").json())[0]["id"])
    assert "isError" not in waiting.result()

    cut_short = host.begin("p__destroy", what="later")
    (request,) = eventually(lambda: wicket.get("/api/approvals").json())
    wicket.restart()
    assert "Repeat it later" in text_of(cut_short.result())
    decide(wicket, request["id"])
    wicket.host("held").text("p__destroy", what="later")


def test_an_approval_expires(wicket):
    wicket.serve({"p": wicket.puppet()}, personas=PERSONAS, approvals={"wait": "10ms", "expires": "2s"})
    approval = requested(wicket, wicket.host("held"))
    assert decide(wicket, approval).status_code == 200
    eventually(lambda: wicket.get("/api/approvals?all=true").json()[0]["state"] == "expired")
    assert requested(wicket, wicket.host("held")) != approval


def test_an_unused_approval_can_be_taken_back(shared):
    approval = requested(shared, shared.host("held"), what="mistake")
    decide(shared, approval, **{"for": "10m"})
    decide(shared, approval, "deny")
    assert "denied" in shared.host("held").refusal("p__destroy", what="mistake")


def test_a_held_call_is_charged_once_and_a_grant_keeps_to_the_limits(wicket):
    puppet, held = wicket.puppet(), {"access": "write", "approve": ["write"]}
    personas = {"thrifty": {**held, "rate_limit": "1/hour"}, "single": {**held, "concurrency": 1}}
    wicket.serve({"p": {**puppet.entry, "concurrent_writes": 20}}, personas=personas, approvals={"wait": "10ms"})
    decide(wicket, requested(wicket, wicket.host("thrifty"), "p__echo_write"))
    wicket.host("thrifty").text("p__echo_write")
    host = wicket.host("single")
    decide(wicket, requested(wicket, host, "p__hang_write"), **{"for": "10m"})
    calls = [host.begin("p__hang_write") for _ in range(8)]
    eventually(lambda: sum(call.done() for call in calls) == 7 and puppet.calls("hang_write"))
    assert len(puppet.calls("hang_write")) == 1
    wicket.http("POST", "/api/blocks", json={"kind": "caller", "name": "single"})


def test_a_held_call_is_decided_again_under_a_new_policy(wicket):
    wicket.serve({"p": wicket.puppet()}, personas=PERSONAS)
    waiting = wicket.host("held").begin("p__destroy")
    (request,) = eventually(lambda: wicket.get("/api/approvals").json())
    wicket.config["personas"]["held"] = {"access": "read"}
    wicket.save()
    eventually(lambda: wicket.records("reload"))
    decide(wicket, request["id"])
    assert "policy changed" in text_of(waiting.result())
