"""`wicket stdio`: the gateway as a child process, and the bridge to one that runs elsewhere."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from mcp import Client, StdioServerParameters
from mcp_types import ElicitResult

from tests.support.gateway import key_of
from tests.support.hosts import ERAS, FORM, SESSION, STATELESS, text_of
from tests.support.servers import BIN, tool

MIRRORING = tool(
    "mirror", inputSchema={"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
)
PIPED = [
    {
        "id": 1,
        "method": "initialize",
        "params": {"protocolVersion": SESSION, "capabilities": {}, "clientInfo": {"name": "sh", "version": "1"}},
    },
    {"method": "notifications/initialized"},
    {"id": 2, "method": "tools/call", "params": {"name": "p__big", "arguments": {"size": 2}}},
]
LINES = "\n".join(json.dumps({"jsonrpc": "2.0", **message}) for message in PIPED)


@pytest.fixture(scope="module")
def wicket(module_wicket):
    module_wicket.env["WICKET_KEY"] = key_of("reader")
    return module_wicket.serve({"p": module_wicket.puppet("p", "session", more_tools=[MIRRORING], banner="Hello")})


@pytest.fixture(params=["own", "bridge"])
def args(request, wicket):
    return ["stdio", "--persona", "reader"] if request.param == "own" else ["stdio", "--url", f"{wicket.url}/mcp"]


def client(wicket, args, era, **options):
    command = StdioServerParameters(command=str(BIN / "wicket"), args=args, env=wicket.env, cwd=wicket.folder)
    return Client(command, mode="auto" if era == STATELESS else "legacy", **options)


@pytest.mark.parametrize("lines", [LINES, f"\ufeff{LINES}\n\n".replace("\n", "\r\n")], ids=["plain", "from Windows"])
def test_three_piped_lines_get_their_answers(wicket, args, lines):
    welcome, answer = map(json.loads, wicket.run(*args, input=lines).stdout.splitlines())
    assert (welcome["result"]["protocolVersion"], text_of(answer["result"])) == (SESSION, "xx")


def test_a_bad_line_gets_an_error_and_the_rest_are_served(wicket, args):
    huge = json.dumps({"jsonrpc": "2.0", "id": 9, "method": "ping", "params": {"x": "x" * 2**24}})
    replies = list(map(json.loads, wicket.run(*args, input=f"oops\n{huge}\n{LINES}").stdout.splitlines()))
    assert [(reply["id"], "error" in reply) for reply in replies] == [(None, True), (9, True), (1, False), (2, False)]


@pytest.mark.parametrize("era", ERAS)
async def test_the_sdk_calls_and_answers_questions(wicket, args, era):
    async def elicit(*_):
        return ElicitResult(action="accept", content={"name": "Ada"})

    async with client(wicket, args, era, elicitation_callback=elicit) as host:
        assert host.protocol_version == era
        assert "p__echo_write" not in [item.name for item in (await host.list_tools()).tools]
        assert (
            "Ada" in (await host.call_tool("p__ask", {"method": "elicitation/create", "params": FORM})).content[0].text
        )
        assert not (await host.call_tool("p__mirror", {"region": "eu"})).is_error


def test_several_run_at_once_on_one_state_directory(wicket):
    earlier = len(wicket.records(name="p__big"))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda _: wicket.run("stdio", "-p", "reader", input=LINES), range(3)))
    assert len(wicket.records(name="p__big")) == earlier + 3
    wicket.run("audit", "verify")


async def test_the_bridge_outlives_a_restart_of_the_gateway(wicket):
    async with client(wicket, ["stdio", "--url", wicket.url], SESSION) as host:
        await host.call_tool("p__echo", {})
        wicket.restart()
        assert not (await host.call_tool("p__echo", {})).is_error


def test_the_bridge_says_why_it_was_refused(wicket, monkeypatch):
    monkeypatch.setitem(wicket.env, "WICKET_KEY", "wrong")
    first = json.loads(wicket.run("stdio", "--url", wicket.url, input=LINES).stdout.splitlines()[0])
    assert (first["id"], "This key is not known" in first["error"]["message"]) == (1, True)


def test_a_question_to_a_host_that_has_gone_holds_nothing_up(wicket, args):
    asking = LINES.replace('"capabilities": {}', '"capabilities": {"elicitation": {}}').replace("p__big", "p__ask")
    lines = asking.replace('{"size": 2}', json.dumps({"method": "elicitation/create", "params": FORM}))
    assert "error" in text_of(json.loads(wicket.run(*args, input=lines).stdout.splitlines()[-1])["result"])


def test_a_first_listing_loads_none_of_the_slow_libraries(wicket, tmp_path):
    env = wicket.env | {"PYTHONPROFILEIMPORTTIME": "1", "WICKET_STATE_DIR": str(tmp_path)}
    listing = json.dumps({"jsonrpc": "2.0", "id": 2, "method": "tools/list"})
    lines = "\n".join([*LINES.splitlines()[:2], listing])
    command = [BIN / "wicket", "stdio", "--persona", "reader"]
    done = subprocess.run(command, cwd=wicket.folder, env=env, input=lines, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "p__echo" in done.stdout and "msgspec" in loaded
    assert loaded.isdisjoint({"mcp", "mcp_types", "sqlalchemy", "cel_expr_python", "uvicorn", "ruamel.yaml"})
