"""What servers may ask of hosts, and the state that carries a call from round to round."""

import json

import pytest

from tests.support.gateway import eventually
from tests.support.hosts import ACCEPTED, ERAS, FORM, SESSION, STATELESS, text_of

CAPABLE = {"elicitation": {}, "sampling": {}, "roots": {}}
ASK = {"method": "elicitation/create", "params": FORM}


@pytest.fixture(scope="module")
def wicket(module_wicket):
    puppets = module_wicket.puppets = {era: module_wicket.puppet(era, era) for era in ("session", "stateless")}
    variants = {
        "shared": {**puppets["session"].entry, "isolation": "shared"},
        "fixed": {**puppets["session"].entry, "roots": ["file:///srv"]},
        "fixed2": {**puppets["stateless"].entry, "roots": ["file:///srv"]},
        "brisk": {**puppets["session"].entry, "timeout": "2s"},
    }
    return module_wicket.serve(puppets | variants, limits={"answer": "6s"})


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("server", ["session", "stateless"])
def test_sampling_and_roots_are_off_by_default(wicket, server, era):
    host = wicket.host(revision=era, capabilities=CAPABLE, answer=lambda *_: pytest.fail("the host was asked"))
    assert {"elicitation", "sampling", "roots"} & host.call(f"{server}__echo")["structuredContent"][
        "client"
    ].keys() == {"elicitation"}
    for method in ("sampling/createMessage", "roots/list"):
        said = text_of(host.call(f"{server}__ask", method=method, params={}))
        assert "-32601" in said if server == "session" else "does not allow" in said


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("server", ["fixed", "fixed2"])
def test_configured_roots_are_given_in_place_of_the_hosts(wicket, server, era):
    host = wicket.host(revision=era, capabilities=CAPABLE)
    assert json.loads(host.text(f"{server}__ask", method="roots/list", params={})) == [
        {"roots": [{"uri": "file:///srv"}]}
    ]


def test_a_question_on_a_shared_process_is_refused(wicket):
    assert "-32601" in wicket.host(revision=SESSION, capabilities=CAPABLE).text("shared__ask", **ASK)


def test_a_host_that_cannot_answer_is_told_what_it_lacks(wicket):
    host = wicket.host()
    response = host.post(host.message("tools/call", {"name": "stateless__ask", "arguments": ASK}))
    assert (response.status_code, response.json()["error"]["data"]) == (
        400,
        {"requiredCapabilities": {"elicitation": {}}},
    )


@pytest.mark.parametrize("server", ["session", "stateless"])
def test_state_is_bound_to_its_caller_and_request(wicket, server):
    host, params = wicket.host(capabilities=CAPABLE), {"name": f"{server}__ask_write", "arguments": ASK}
    first = host.round("tools/call", params)["result"]
    again = {
        **params,
        "requestState": first["requestState"],
        "inputResponses": dict.fromkeys(first["inputRequests"], ACCEPTED),
    }
    for someone, misuse in (
        (wicket.host("other", capabilities=CAPABLE), {}),
        (host, {"arguments": {**ASK, "times": 1}}),
        (host, {"name": f"{server}__ask"}),
        (host, {"requestState": first["requestState"][:-4] + "AAAA"}),
    ):
        assert "requestState" in someone.round("tools/call", again | misuse)["error"]["message"]
    assert json.loads(text_of(host.round("tools/call", again)["result"])) == [ACCEPTED]
    if server == "session":
        assert "error" in host.round("tools/call", again)
        assert len(wicket.puppets[server].calls("ask_write")) == 1
    assert wicket.metric("wicket_calls_total", tool=f"{server}__ask_write", outcome="ok") == 1


def test_a_parked_call_frees_its_write_turn_outlasts_its_timeout_and_is_cancelled_when_abandoned(wicket):
    host, stopped = (
        wicket.host("writer", STATELESS, capabilities=CAPABLE),
        len(wicket.puppets["session"].seen("(stopped)")),
    )
    assert (
        host.round("tools/call", {"name": "brisk__ask_write", "arguments": ASK})["result"]["resultType"]
        == "input_required"
    )
    host.text("brisk__echo_write")
    eventually(lambda: wicket.records("call_abandoned", server="brisk"))
    assert not wicket.records(server="brisk", outcome="timeout")
    eventually(
        lambda: (
            len(wicket.puppets["session"].seen("(stopped)")) > stopped
            or wicket.puppets["session"].seen()[-1].get("error")
        )
    )


def test_a_link_that_a_session_server_requires_reaches_each_kind_of_host(wicket):
    link = {"mode": "url", "url": "https://example.com/pay", "message": "Pay", "elicitationId": "e1"}
    params = {
        "name": "session__fail",
        "arguments": {"error": {"code": -32042, "message": "Link", "data": {"elicitations": [link]}}},
    }
    able = {"elicitation": {"url": {}}}
    assert wicket.host(revision=SESSION, capabilities=able).error("tools/call", params)["code"] == -32042
    (question,) = wicket.host(capabilities=able).round("tools/call", params)["result"]["inputRequests"].values()
    assert question["params"] == {"mode": "url", "url": link["url"], "message": "[session] Pay"}
    assert link["url"] in text_of(wicket.host().result("tools/call", params))
