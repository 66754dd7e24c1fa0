"""Calls between hosts of both eras and servers of every era and transport."""

import json

import pytest

from tests.support.gateway import eventually
from tests.support.hosts import ACCEPTED, ERAS, FORM, META, SESSION, STATELESS, text_of
from tests.support.servers import DIALECTS

NAMES = [f"{era}-{transport}".replace("+", "-") for era, transport in DIALECTS]
SAMPLED = {"role": "assistant", "content": {"type": "text", "text": "hm"}, "model": "none"}
QUESTIONS = {
    "elicitation/create": (FORM, ACCEPTED),
    "sampling/createMessage": ({"messages": [], "maxTokens": 5}, SAMPLED),
    "roots/list": ({}, {"roots": [{"uri": "file:///work"}]}),
}
CAPABLE = {"elicitation": {}, "sampling": {}, "roots": {}}

pytestmark = [pytest.mark.parametrize("era", ERAS), pytest.mark.parametrize("server", NAMES)]


@pytest.fixture(scope="module")
def wicket(module_wicket):
    module_wicket.puppets = {
        name: module_wicket.puppet(name, *dialect) for name, dialect in zip(NAMES, DIALECTS, strict=True)
    }
    servers = {
        name: {**puppet.entry, "sampling": True, "roots": "host"} for name, puppet in module_wicket.puppets.items()
    }
    return module_wicket.serve(servers)


async def test_the_sdk_lists_and_calls(wicket, server, era):
    async with wicket.client("reader", era) as client:
        assert f"{server}__echo" in [tool.name for tool in (await client.list_tools()).tools]
        result = await client.call_tool(f"{server}__echo", {"word": "héllo"})
    assert json.loads(result.content[0].text)["params"]["arguments"] == {"word": "héllo"}


def test_a_request_arrives_as_it_was_sent(wicket, server, era):
    host = wicket.host(revision=era)
    params = {"name": f"{server}__echo", "arguments": "ARGUMENTS", "novel": [1], "_meta": {"x/trace": "t"}}
    message, arguments = (
        host.message("tools/call", params),
        '{"big":9007199254740993,"exact":0.10000000000000000001,"e":1e400}',
    )
    response = host.post(message, json.dumps(message).replace('"ARGUMENTS"', arguments))
    received = text_of(response.json()["result"])
    assert arguments in received
    forwarded = json.loads(received)["params"]
    assert (forwarded["name"], forwarded["novel"], forwarded["_meta"]["x/trace"]) == ("echo", [1], "t")


def test_a_result_arrives_as_it_was_sent(wicket, server, era):
    fields = [
        '"content":[{"type":"image","data":"AAAA","mimeType":"image/png","novel":null}]',
        '"structuredContent":{"big":9007199254740993,"exact":0.10000000000000000001}',
        '"isError":true',
        '"novel":{"a":[]}',
    ]
    host, raw = wicket.host(revision=era), f'{{{",".join(fields)},"_meta":{{"x/y":1}}}}'
    response = host.post(host.message("tools/call", {"name": f"{server}__reply", "arguments": {"raw": raw}}))
    assert all(field in response.text for field in fields)
    assert response.json()["result"]["_meta"]["x/y"] == 1
    assert ("resultType" in response.json()["result"]) == (era == STATELESS)


def test_an_error_arrives_whole(wicket, server, era):
    error = {"code": 4711, "message": "No", "data": {"why": ["because"]}}
    assert (
        wicket.host(revision=era).error("tools/call", {"name": f"{server}__fail", "arguments": {"error": error}})
        == error
    )


def test_half_an_emoji_does_not_lose_the_reply(wicket, server, era):
    text = wicket.host(revision=era).text(f"{server}__reply", raw='{"content":[{"type":"text","text":"cut \\ud83d"}]}')
    assert text.startswith("cut ")


def test_each_leg_has_its_own_version_and_the_key_stays_behind(wicket, server, era):
    result = wicket.host(revision=era).call(f"{server}__echo")
    meta, headers = json.loads(text_of(result))["params"].get("_meta", {}), result["structuredContent"]["headers"]
    is_stateless = server.startswith("stateless")
    assert meta.get(META + "protocolVersion") == (STATELESS if is_stateless else None)
    if headers and "http-sse" not in server:
        headers = {name.lower(): value for name, value in headers.items()}
        assert headers["mcp-protocol-version"] == (STATELESS if is_stateless else SESSION)
        assert headers.get("mcp-name") == ("echo" if is_stateless else None)
        assert "authorization" not in headers


def test_callers_with_the_same_id_and_token_get_their_own_progress(wicket, server, era):
    hosts = {steps: wicket.host(caller, era) for steps, caller in ((3, "admin"), (4, "admin"), (5, "other"))}
    calls = {
        steps: host.pool.submit(
            host.request,
            "tools/call",
            {"name": f"{server}__progress", "arguments": {"steps": steps}, "_meta": {"progressToken": "t"}},
            7,
        )
        for steps, host in hosts.items()
    }
    for steps, host in hosts.items():
        assert text_of(calls[steps].result()["result"]) == f"{steps} steps"
        assert [(n["params"]["progressToken"], n["params"]["progress"]) for n in host.notifications] == [
            ("t", n + 1) for n in range(steps)
        ]


def test_a_cancellation_reaches_the_server_under_its_own_id(wicket, server, era):
    puppet, host = wicket.puppets[server], wicket.host(revision=era)
    params, earlier = {"name": f"{server}__hang"}, len(puppet.calls("hang"))
    if era == STATELESS:
        with host.abandoned(host.message("tools/call", params, "mine")):
            eventually(lambda: len(puppet.calls("hang")) > earlier)
    else:
        call = host.pool.submit(host.request, "tools/call", params, "mine")
        eventually(lambda: len(puppet.calls("hang")) > earlier)
        host.notify("notifications/cancelled", {"requestId": "mine"})
        assert call.result() is None
    eventually(lambda: {"method": "(stopped)", "id": puppet.calls("hang")[-1]["id"]} in puppet.seen())
    assert wicket.records(name=f"{server}__hang", protocol=era)[0]["outcome"] == "cancelled"


@pytest.mark.parametrize("method", QUESTIONS)
def test_a_server_asks_its_host_twice_and_runs_once(wicket, server, era, method):
    params, answer = QUESTIONS[method]
    puppet, asked = wicket.puppets[server], []
    earlier = len(puppet.calls("ask_write"))
    host = wicket.host(revision=era, capabilities=CAPABLE, answer=lambda kind, _: asked.append(kind) or answer)
    assert json.loads(host.text(f"{server}__ask_write", method=method, params=params, times=2)) == [answer, answer]
    assert asked == [method, method]
    assert len(puppet.calls("ask_write")) - earlier == (1 if puppet.era == "session" else 3)


def test_two_callers_are_each_asked_their_own_question(wicket, server, era):
    def asking(caller):
        host = wicket.host(
            caller,
            era,
            capabilities=CAPABLE,
            answer=lambda _, params: {"action": "accept", "content": {"name": f"{caller} saw {params['message']}"}},
        )
        return host.begin(f"{server}__ask", method="elicitation/create", params={**FORM, "message": caller}, times=2)

    for caller, call in {caller: asking(caller) for caller in ("admin", "other")}.items():
        assert [answer["content"]["name"] for answer in json.loads(text_of(call.result()))] == [
            f"{caller} saw [{server}] {caller}"
        ] * 2


def test_logs_reach_a_host_at_its_level(wicket, server, era):
    host = wicket.host("writer", era)
    if era == SESSION:
        host.result("logging/setLevel", {"level": "warning"})
    for level in ("info", "error"):
        meta = {META + "logLevel": "warning"} if era == STATELESS else {}
        host.result(
            "tools/call", {"name": f"{server}__log", "arguments": {"level": level, "data": level}, "_meta": meta}
        )
    assert [note["params"] for note in host.notifications] == [{"level": "error", "data": "error"}]


def test_prompts_completions_and_resources(wicket, server, era):
    host = wicket.host("reader", era)
    prompt = host.result("prompts/get", {"name": f"{server}__greet", "arguments": {"who": "you"}})
    assert (
        json.loads(prompt["messages"][0]["content"]["text"]).items()
        >= {"name": "greet", "arguments": {"who": "you"}}.items()
    )
    reference, argument = {"type": "ref/prompt", "name": f"{server}__greet"}, {"name": "who", "value": ""}
    completed = host.result("completion/complete", {"ref": reference, "argument": argument})
    assert json.loads(completed["completion"]["values"][0])["name"] == "greet"
    uri = f"wicket.{server}+note://shared"
    read = host.result("resources/read", {"uri": uri})
    assert read["contents"] == [{"uri": uri, "text": f"{server}: note://shared"}]
    assert read.get("cacheScope") == ("private" if era == STATELESS else None)
    missing = host.error("resources/read", {"uri": f"wicket.{server}+note://missing"})
    assert (missing["code"], missing["data"]["uri"]) == (
        -32602 if era == STATELESS else -32002,
        f"wicket.{server}+note://missing",
    )
    assert wicket.records(method="prompts/get", server=server, protocol=era, outcome="ok")
    assert wicket.records(method="resources/read", server=server, protocol=era, outcome="ok")


def test_a_subscriber_hears_of_updates(wicket, server, era):
    host, uri = wicket.host("other", era), f"wicket.{server}+note://watched"
    with host.listening(uri) as events:
        for updated in ("note://unwatched", "note://watched/part"):
            host.text(f"{server}__announce", method="notifications/resources/updated", params={"uri": updated})
        assert next(events)["params"]["uri"] == f"{uri}/part"
