"""Nothing that the gateway stores or shows holds what it would mask in a result."""

import json
import sqlite3
import sys
from contextlib import closing
from urllib.parse import quote

import pytest

from gateway.audit.recording import recording
from gateway.config.schema import Audit
from gateway.sanitising.masking import LineMasker
from gateway.store.state import StateDirectory
from tests.support.gateway import eventually
from tests.support.hosts import ACCEPTED, ERAS, META
from tests.support.servers import tool
from tests.test_sanitising import BEGIN, END, GITHUB, noise

SECRET = "s3cr3t/with+signs"
EMAIL = "dana@example.org"
DIRTY = f"{GITHUB} {SECRET} {EMAIL}"
PERSONAS = {
    "held": {"access": "destructive", "approve": ["destructive"]},
    "trusted": {"access": "destructive", "approve": ["destructive"], "approved_by": "caller"},
}


def assert_masked(text):
    assert "[REDACTED:" in text
    assert [bad for bad in (GITHUB[:16], SECRET, quote(SECRET, safe=""), EMAIL) if bad in text] == []


def journal(wicket):
    return "".join(path.read_text("utf-8") for path in wicket.journal_files())


@pytest.fixture(scope="module")
def shared(module_wicket):
    wicket = module_wicket
    wicket.server, wicket.webhook = wicket.puppet(banner=DIRTY, version=f"1 {GITHUB}"), wicket.receiver()
    wicket.env["OTEL_TRACES_EXPORTER"] = "console"
    return wicket.serve(
        {"p": {**wicket.server.entry, "env": {"API_TOKEN": SECRET}, "owner": "owner@example.org"}},
        personas=PERSONAS,
        sanitise={"personal": ["email"]},
        approvals={"wait": "10ms"},
        webhooks=[{"url": wicket.webhook.url}],
    )


def test_what_a_caller_sends_is_masked_in_the_journal_the_log_and_spans(shared):
    host, uri = shared.host(), f"wicket.p+note://a?t={GITHUB}&s={quote(SECRET, safe='')}"
    host.result("resources/read", {"uri": uri})
    host.result("resources/read", {"uri": "wicket.p+note://".ljust(490, "a") + f"/{GITHUB}"})
    host.error("tools/call", {"name": DIRTY})
    about = {META + "clientInfo": {"name": DIRTY, "version": "1".ljust(80, ".") + GITHUB}}
    host.round("tools/call", {"name": "p__echo", "arguments": {f"{'a' * 40} {GITHUB}": 1}, "_meta": about}, id=DIRTY)
    with host.listening(uri):
        pass
    assert shared.records()[0]["upstream_name"] == "note://a?t=[REDACTED:github-token]&s=[REDACTED:secret]"
    eventually(lambda: "tools/call p__echo" in shared.log and "p__echo" in shared.get("/api/audit").text)
    for text in (journal(shared), shared.log, shared.get("/api/audit").text, shared.get("/api/status").text):
        assert_masked(text)
    shared.run("audit", "verify")


def test_an_approval_is_masked_everywhere_and_still_binds_the_exact_arguments(shared):
    host = shared.host("held")
    host.refusal("p__destroy", text=DIRTY)
    approval = shared.records()[-1]["approval"]
    with closing(sqlite3.connect(shared.state / "control.db")) as database, database:
        assert_masked(str(database.execute("select * from approvals").fetchall()))
        # As an earlier version stored it.
        database.execute("update approvals set arguments = ?", [json.dumps({"text": DIRTY})])
    assert_masked(shared.run("approvals", "list").stdout)
    assert_masked(shared.get("/api/approvals").text)
    shared.run("approvals", "approve", approval, "--note", DIRTY)
    assert "approval" in host.refusal("p__destroy", text=DIRTY.replace(GITHUB, GITHUB + "a"))
    host.text("p__destroy", text=DIRTY)
    assert shared.server.calls("destroy")[-1]["params"]["arguments"] == {"text": DIRTY}
    assert_masked(shared.run("approvals", "list", "--all", "--json").stdout)
    assert_masked(journal(shared))


@pytest.mark.parametrize("before", [f"{BEGIN} Comment: ", f"{BEGIN}\n{noise(64)}\n"], ids=["header", "between lines"])
def test_a_private_key_hides_no_other_text_from_an_approver(shared, before):
    shared.host("held").refusal("p__destroy", text=f"{before}drop table orders; {noise(64)[::-1]}\n{END}")
    approval = shared.records()[-1]["approval"]
    (request,) = (row for row in shared.get("/api/approvals").json() if row["id"] == approval)
    assert "drop table orders; [REDACTED:private-key]" in request["arguments"]["text"]
    assert noise(64) not in request["arguments"]["text"]
    assert "Part of the arguments is masked" in request["reason"]


@pytest.mark.parametrize("era", ERAS)
def test_a_confirmation_form_is_masked(shared, era):
    asked = []
    host = shared.host(
        "trusted", era, capabilities={"elicitation": {}}, answer=lambda _, form: asked.append(form) or ACCEPTED
    )
    host.text("p__destroy", text=DIRTY)
    assert_masked(json.dumps(asked))
    assert "Part of the arguments is masked" in json.dumps(asked)


def test_reasons_and_notes_are_stored_masked(shared):
    shared.run("block", "tool", "p__big", "--reason", f"It leaked {DIRTY}")
    shared.host("held").refusal("p__destroy", what="noted")
    shared.run("approvals", "deny", shared.records(caller="held")[-1]["approval"], "--note", DIRTY)
    with closing(sqlite3.connect(shared.state / "control.db")) as database:
        assert_masked(str(database.execute("select * from blocks").fetchall()))
        assert_masked(str(database.execute("select note from approvals").fetchall()))
    assert_masked(journal(shared))


def test_a_record_that_was_written_in_clear_is_shown_masked(shared):
    with recording(StateDirectory(shared.state), Audit()) as (earlier, _):
        earlier.record(b"reload", f'"outcome":"refused","cause":"earlier {DIRTY}"'.encode())
    try:
        assert_masked(eventually(lambda: "earlier" in (text := shared.get("/api/audit?type=reload").text) and text))
        assert_masked(shared.run("audit", "export", "--format", "jsonl").stdout)
    finally:
        next(shared.state.glob(f"audit/{earlier.chain}*")).unlink()


def test_drift_is_masked_in_records_webhooks_status_and_the_lock_review(shared):
    shared.server.change(tools=[*shared.server.offer["tools"], tool(GITHUB), tool("new", description=DIRTY)])
    shared.host().text("p__announce", method="notifications/tools/list_changed")
    told = eventually(lambda: [body for body in shared.webhook.bodies() if body["event"] == "drift"])
    assert told[0]["owner"] == "owner@example.org"
    reviews = [shared.run("lock", "--check", *more, status=1) for more in ((), ("--json",))]
    for text in (str(told), journal(shared), shared.log, shared.get("/api/status").text):
        assert_masked(text)
    for text in (*(done.stdout + done.stderr for done in reviews), (shared.folder / "wicket.lock").read_text()):
        assert_masked(text)


def test_replay_does_not_guess_at_a_masked_name(wicket):
    wicket.serve({"p": wicket.puppet()}, sanitise={"patterns": {"project": "destroy"}})
    wicket.host().text("p__destroy")
    replayed = wicket.json("audit", "replay")
    assert replayed["different"] == []
    assert [row["why"] for row in replayed["unknown"]] == ["the tool's name is masked"]


def test_a_servers_last_words_are_kept_without_a_newline_and_masked(wicket):
    lines = [BEGIN, noise(64), noise(64)[::-1], END]
    script = f"import sys\nfor line in {lines}: print(line, file=sys.stderr, flush=True)\n"
    script += f"sys.stderr.write('password: postgres, refused {GITHUB}')"
    wicket.configure({"p": {"command": sys.executable, "args": ["-c", script], "env": {"PGPASSWORD": "postgres"}}})
    said = wicket.run("lock", status=1).stderr
    assert "password: [REDACTED:secret], refused [REDACTED:github-token]" in said
    assert lines[1] not in said and lines[2] not in said


def test_a_private_key_that_comes_a_line_at_a_time_is_masked():
    masker, lines = LineMasker(), [BEGIN, noise(64), "Ab9=", END, noise(64)]
    hidden = "[REDACTED:private-key]"
    assert [masker.masked([line])[0] for line in lines] == [BEGIN, hidden, hidden, END, noise(64)]
