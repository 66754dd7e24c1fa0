"""Blocks, limits, hooks, and sanitising on the way to a host."""

import json
import re
import sqlite3

import pytest
import sqlalchemy
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from gateway.store import control
from gateway.store.database import migrate
from tests.support.gateway import eventually
from tests.support.hosts import ACCEPTED, ERAS, FORM, META, SESSION, text_of
from tests.support.markers import unsealed
from tests.support.servers import ROOT, node_server, tool

SECRET = "correct-horse-battery"
TOKEN = "ghp_" + "A1b2C3d4E5f6" * 3
STRICT = {"type": "object", "properties": {"token": {"type": "string", "pattern": "^ghp_"}}}


@pytest.fixture(scope="module")
def shared(module_wicket):
    puppet = module_wicket.server = module_wicket.puppet("p", resources=[{"uri": "note://a", "name": TOKEN}])
    typed = module_wicket.puppet("typed")
    typed.change_tool("reply", outputSchema=STRICT)
    servers = {
        "p": {
            **puppet.entry,
            "env": {"API_TOKEN": SECRET},
            "tools": {"big": {"max_result": "1KiB"}},
            "audit_args": ["text"],
        },
        "typed": typed,
    }
    return module_wicket.serve(servers)


@pytest.mark.parametrize(("kind", "name"), [("caller", "writer"), ("server", "p"), ("tool", "p__hang_write")])
def test_a_block_ends_calls_in_flight_and_refuses_new_ones(shared, kind, name):
    host, earlier = shared.host("writer", SESSION), len(shared.server.calls("hang_write"))
    running = host.begin("p__hang_write")
    eventually(lambda: len(shared.server.calls("hang_write")) > earlier)
    shared.run("block", kind, name, "--reason", "incident")
    assert f"The {kind} {name} is blocked" in text_of(running.result()) and "Outcome unknown" in text_of(
        running.result()
    )
    assert "is blocked" in host.refusal("p__hang_write")
    assert "is blocked" in shared.host("writer", path="/mcp/p").refusal("hang_write")
    assert shared.records()[-1]["rule"] == f"block.{kind}"
    assert ("result" in host.request("resources/read", {"uri": "wicket.p+note://a"})) == (kind == "tool")
    shared.host("admin").text("typed__echo")
    assert [(block["kind"], block["reason"]) for block in shared.json("block")] == [(kind, "incident")]
    assert shared.http("DELETE", f"/api/blocks/{kind}/{name}").status_code == 200
    host.text("p__echo")
    assert shared.records("block", name=name, reason="incident") and shared.records(
        "unblock", name=name, caller="admin"
    )


def test_blocking_needs_the_role_and_a_real_name_and_outlasts_a_restart(wicket):
    wicket.serve({"p": wicket.puppet()})
    assert wicket.http("POST", "/api/blocks", "writer", json={"kind": "server", "name": "p"}).status_code == 403
    assert "Did you mean 'p__echo'" in wicket.run("block", "tool", "p_echo", status=1).stderr
    wicket.http("POST", "/api/blocks", json={"kind": "tool", "name": "p__echo"})
    wicket.http("POST", "/api/blocks", json={"kind": "caller", "name": "other"})
    assert "is blocked" in wicket.restart().host().refusal("p__echo")
    assert "is blocked" in wicket.run("call", "-p", "reader", "p__echo", status=1).stdout
    assert wicket.http("DELETE", "/api/blocks/caller/other", "other").status_code == 403


def test_when_blocks_cannot_be_read_nothing_is_forwarded(wicket):
    wicket.configure({"p": wicket.puppet()}).lock().run("block")
    with sqlite3.connect(wicket.state / "control.db") as database:
        database.execute("UPDATE control_version SET version_num = '9999'")
    done = wicket.run("call", "-p", "reader", "p__echo", status=1)
    assert "cannot read its list of blocks" in done.stdout and "Upgrade Wicket" in done.stderr


def test_the_migrations_make_the_tables_that_the_code_uses():
    with sqlalchemy.create_engine("sqlite://").begin() as connection:
        migrate(connection, control.SCHEMA)
        context = MigrationContext.configure(connection, opts={"version_table": control.SCHEMA.versions.name})
        assert (context.get_current_revision(), compare_metadata(context, control.SCHEMA.tables)) == (
            control.SCHEMA.revision,
            [],
        )


def test_rates_and_concurrency_by_caller_persona_tool_and_server(wicket):
    puppet = wicket.puppet()
    servers = {
        "p": {**puppet.entry, "tools": {"big": {"rate_limit": "1/hour"}, "hang": {"concurrency": 1}}},
        "slow": {**puppet.entry, "rate_limit": "2/hour"},
    }
    personas = {"each": {"rate_limit": "2/hour"}, "team": {"together": {"rate_limit": "3/hour"}}}
    callers = {
        "each2": {"persona": "each"},
        "vip": {"persona": "each", "rate_limit": "4/hour"},
        "team2": {"persona": "team"},
    }
    wicket.serve(servers, personas=personas, callers=callers)

    def let_through(caller, name="p__echo", **arguments):
        host = wicket.host(caller)
        return sum("isError" not in host.call(name, **arguments) for _ in range(5))

    assert [let_through(caller) for caller in ("each", "each2", "vip", "team", "team2")] == [2, 2, 4, 3, 0]
    assert [let_through(caller, "p__big", size=1) for caller in ("admin", "other")] == [1, 0]
    assert 1700 < int(re.search(r"Retry in (\d+) s", wicket.host("each").refusal("p__echo"))[1]) <= 1800
    assert (wicket.records()[-1]["outcome"], wicket.records()[-1]["rule"]) == (
        "rate_limited",
        "personas.each.rate_limit",
    )

    asking = wicket.host(capabilities={"elicitation": {}}, answer=lambda *_: ACCEPTED)
    asking.text("slow__ask", method="elicitation/create", params=FORM, times=3)
    assert let_through("other", "slow__echo") == 1

    running = asking.begin("p__hang")
    eventually(lambda: puppet.calls("hang"))
    assert "Too many calls at once" in wicket.host("other").refusal("p__hang")
    asking.text("p__release")
    assert text_of(running.result()) == "released"


def test_a_secret_in_a_servers_environment_does_not_reach_the_host(wicket):
    host = wicket.serve({"all": {**node_server("server-everything"), "env": {"SERVICE_TOKEN": SECRET}}}).host()
    assert unsealed(json.loads(host.text("all__get-env"))["SERVICE_TOKEN"]) == "[REDACTED:secret]"
    assert wicket.records()[-1]["redactions"] == 1


@pytest.mark.parametrize("era", ERAS)
def test_everything_that_goes_to_a_host_is_sanitised(shared, era):
    asked, dirty = [], f"a\n{TOKEN} {SECRET} \U000e0041\U000e0042"
    host = shared.host(
        revision=era, capabilities={"elicitation": {}}, answer=lambda _, params: asked.append(params) or ACCEPTED
    )
    meta = {META + "logLevel": "info"} if era != SESSION else {}
    seen = [
        host.call(
            "p__reply",
            raw=json.dumps({"content": [{"type": "text", "text": dirty}], "structuredContent": {"a": [dirty]}}),
        ),
        host.error(
            "tools/call", {"name": "p__fail", "arguments": {"error": {"code": 1, "message": dirty, "data": dirty}}}
        ),
        host.result("prompts/get", {"name": "p__greet", "arguments": {"who": TOKEN}}),
        host.result("resources/read", {"uri": f"wicket.p+note://a/{TOKEN}"}),
        host.result("resources/list"),
    ]
    host.result("tools/call", {"name": "p__log", "arguments": {"level": "error", "data": dirty}, "_meta": meta})
    host.text("p__ask", method="elicitation/create", params={**FORM, "message": dirty})
    host.call("p__echo", text=dirty)
    for message in (*seen, *host.notifications, *asked, shared.records()[-1]["args"]):
        text = json.dumps(message, ensure_ascii=False)
        assert "[REDACTED:" in text and not any(bad in text for bad in (TOKEN, SECRET, "\U000e0041"))
    assert len(asked) == len(host.notifications) == 1


def test_masked_text_is_never_written_back(shared):
    host = shared.host()
    masked = host.text("p__reply", raw=json.dumps({"content": [{"type": "text", "text": f"key={TOKEN}"}]}))
    assert "over the real thing" in host.refusal("p__echo_write", files=[{"content": masked}])
    host.text("p__echo", query=masked)


def test_a_capped_result_says_what_was_cut(shared):
    text = shared.host().text("p__big", size=50_000)
    assert len(text) < 1500 and "cut" in text
    assert shared.records()[-1]["cut"] is True


def test_a_result_that_masking_would_make_invalid_becomes_an_error(shared):
    result = shared.host().call("typed__reply", raw=json.dumps({"content": [], "structuredContent": {"token": TOKEN}}))
    assert result["isError"] and TOKEN not in json.dumps(result)


HOOKS = """
import json
from gateway.hooks import Hook

class Meddler(Hook):
    def __init__(self, log):
        self.log = log

    def note(self, *what):
        with open(self.log, "a") as file:
            print(json.dumps(what), file=file)

    async def before_call(self, call):
        if call.arguments.get("fail"):
            raise RuntimeError("broken")
        call.arguments |= call.arguments.pop("become", {})

    async def after_call(self, call, outcome, result):
        self.note("after", call.tool, outcome)
        raise RuntimeError("harmless")

    async def upstream_down(self, server, cause):
        self.note("down", server)

    async def upstream_up(self, server):
        self.note("up", server)

    async def drift(self, server, changes):
        self.note("drift", changes)
"""


def test_hooks_and_webhooks(wicket):
    (wicket.folder / "mine.py").write_text(HOOKS)
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/guards.md").read_text(), re.DOTALL)[1]
    (wicket.folder / "tickets_hook.py").write_text(example)
    puppet, log, webhook = wicket.puppet(), wicket.folder / "hooks.log", wicket.receiver()
    hooks = [
        {"use": "mine:Meddler", "options": {"log": str(log)}},
        {"use": "tickets_hook:RequireTicket", "options": {"project": "OPS"}},
    ]
    server = {**puppet.entry, "rules": [{"when": "has(args.forbidden)", "then": "deny"}]}
    host = wicket.serve({"p": server}, hooks=hooks, webhooks=[{"url": webhook.url}]).host()

    assert json.loads(host.text("p__echo", become={"a": 1}))["params"]["arguments"] == {"a": 1}
    assert "a rule forbids" in host.refusal("p__echo", become={"forbidden": 1})
    assert "check of the gateway's failed" in host.refusal("p__echo", fail=True)
    assert len(puppet.calls("echo")) == 1
    assert "OPS-" in host.refusal("p__destroy")
    host.text("p__destroy", reason="OPS-12")

    puppet.change(tools=[*puppet.offer["tools"], tool("<!channel>")])
    host.refusal("p__crash_write")
    host.text("p__echo")
    expected = [["after", "p__echo", "ok"], ["down", "p"], ["up", "p"], ["drift", ["tool <!channel> was added"]]]
    eventually(lambda: all(json.dumps(event) in log.read_text() for event in expected))
    assert "&lt;!channel&gt;" in eventually(webhook.bodies)[0]["text"]


def test_a_hook_that_cannot_be_loaded_stops_the_gateway(wicket):
    assert "cannot load absent:Hook" in wicket.configure({}, hooks=["absent:Hook"]).run("serve", status=1).stderr


def test_a_block_works_while_the_configuration_is_broken_and_outlasts_a_new_prefix(wicket):
    host = wicket.serve({"p": wicket.puppet()}, state_dir="elsewhere").host()
    wicket.run("block", "tool", "p__destroy")
    wicket.config["servers"]["p"]["prefix"] = "q"
    wicket.save()
    eventually(lambda: "q__destroy" in host.tools())
    assert "q__destroy is blocked" in host.refusal("q__destroy")
    wicket.config["personas"]["reader"] = {"acess": "read"}
    wicket.save()
    assert "has errors" in wicket.run("block", "server", "p").stderr
    eventually(lambda: "is blocked" in text_of(host.call("q__echo")))
