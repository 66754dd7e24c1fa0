"""The journal: what is recorded, and that it survives crashes and shows tampering."""

import csv
import io
import itertools
import json
import resource
import shutil
import subprocess
from contextlib import suppress

import httpx2
import psutil
import pytest

from tests.support.gateway import Gateway, eventually
from tests.support.hosts import ACCEPTED, FORM, SESSION
from tests.support.servers import BIN

TRACE = "0af7651916cd43dd8448eb211c80319c"


@pytest.fixture(scope="module")
def used(module_wicket):
    module_wicket.serve({"p": {**module_wicket.puppet().entry, "audit_args": ["path"]}}, audit={"file_size": "4KiB"})
    host = module_wicket.host("writer", SESSION)
    arguments = {"path": "/a", "body": "private words"}
    host.result(
        "tools/call",
        {"name": "p__echo_write", "arguments": arguments, "_meta": {"traceparent": f"00-{TRACE}-b7ad6b7169203331-01"}},
    )
    for _ in range(8):
        host.call("p__echo")
    host.error("tools/call", {"name": "=cmd|\x1b[2J"})
    module_wicket.stop()
    return module_wicket


def test_a_record_says_who_did_what_and_leaves_values_out(used):
    (intent,), (outcome,) = (used.records(kind, name="p__echo_write") for kind in ("intent", "outcome"))
    expected = {
        "caller": "writer", "persona": "writer", "host": "raw", "protocol": SESSION, "server": "p",
        "upstream_protocol": "2026-07-28",
        "server_version": "1.0.0", "upstream_name": "echo_write", "class": "write", "decision": "allow",
        "outcome": "ok", "arg_names": ["path", "body"], "args": {"path": "/a"}, "trace_id": TRACE,
        "call": intent["call"],
    }  # fmt: skip
    assert {name: outcome[name] for name in expected} == expected
    assert outcome["latency_ms"] >= outcome["upstream_ms"] > 0
    assert not any(b"private words" in path.read_bytes() for path in used.journal_files())
    assert used.state.stat().st_mode & 0o077 == 0


def test_listing_and_export(used):
    assert [record["name"] for record in used.json("audit", "list", "--class", "write")] == ["p__echo_write"]
    assert len(used.json("audit", "list", "-n", "3", "--since", "1h")) == 3
    assert used.json("audit", "list", "--until", "2020-01-01") == []
    assert "\x1b" not in used.run("audit", "list").stdout
    exported = map(json.loads, used.run("audit", "export", "--method", "tools/call").stdout.splitlines())
    assert list(exported) == used.records(method="tools/call")
    assert [record["name"] for record in used.json("audit", "list", "--text", TRACE.upper())] == ["p__echo_write"]
    (row,) = csv.DictReader(io.StringIO(used.run("audit", "export", "--format", "csv", "--decision", "deny").stdout))
    assert row["name"].startswith("'=cmd")
    assert "is not a time" in used.run("audit", "list", "--since", "soon", status=1).stderr


@pytest.mark.parametrize(
    ("tamper", "named"),
    [
        (lambda lines: [*lines[:2], lines[2].replace(b"writer", b"reader"), *lines[3:]], "record 3 was altered"),
        (lambda lines: [*lines[:2], *lines[3:]], "record 3 is missing"),
        (lambda lines: [lines[0], lines[2], lines[1], *lines[3:]], "record 2 is"),
        (lambda lines: [], "records 1 to"),
    ],
)
def test_verify_names_a_record_that_was_tampered_with(used, tmp_path, tamper, named):
    assert len(used.journal_files()) > 1
    copy = Gateway(shutil.copytree(used.folder, tmp_path / "copy"))
    assert "intact" in copy.run("audit", "verify").stdout
    path = copy.journal_files()[0]
    path.write_bytes(b"".join(tamper(path.read_bytes().splitlines(keepends=True))))
    assert named in copy.run("audit", "verify", status=1).stdout


def test_verify_notices_a_missing_end(used, tmp_path):
    copy = Gateway(shutil.copytree(used.folder, tmp_path / "copy"))
    copy.journal_files()[-1].unlink()
    assert "missing from the end" in copy.run("audit", "verify", status=1).stdout


def test_killing_the_gateway_under_load_loses_no_record(wicket):
    puppet = wicket.puppet("p", "stateless", "json")
    host, numbers, answered = wicket.serve({"p": puppet}).host(), itertools.count(), []

    def keep_calling(name):
        with suppress(httpx2.TransportError):
            for number in numbers:
                host.request("tools/call", {"name": name, "arguments": {"n": number}}, number)
                answered.append(number)

    load = [host.pool.submit(keep_calling, name) for name in ["p__echo", "p__echo_write"] * 4]
    eventually(lambda: len(answered) > 300)
    wicket.process.kill()
    for worker in load:
        worker.result()
    intents, outcomes = ({record["request_id"] for record in wicket.records(kind)} for kind in ("intent", "outcome"))
    assert set(answered) <= outcomes
    assert {call["params"]["arguments"]["n"] for call in puppet.seen("tools/call")} <= intents
    with wicket.journal_files()[-1].open("ab") as file:
        file.write(b'{"v":1,"seq":')
    assert "torn last line" in wicket.run("audit", "verify").stdout
    assert len(wicket.json("audit", "list", "--outcome", "unknown")) == len(intents - outcomes)


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux, to limit another process's file size")
def test_no_record_no_call(wicket):
    puppet = wicket.puppet("p", "stateless", "json")
    host, unlimited = wicket.serve({"p": puppet}).host(), resource.RLIM_INFINITY
    for _ in range(5):
        host.text("p__echo")
    process = psutil.Process(wicket.process.pid)
    process.rlimit(resource.RLIMIT_FSIZE, (wicket.journal_files()[0].stat().st_size + 10, unlimited))
    assert "did not run" in host.refusal("p__echo_write")
    assert not puppet.calls("echo_write")
    assert (wicket.get("/readyz").status_code, wicket.get("/healthz").status_code) == (503, 200)
    process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    eventually(lambda: wicket.get("/readyz").status_code == 200)
    host.text("p__echo_write")
    wicket.run("audit", "verify")


@pytest.mark.skipif(not hasattr(psutil.Process, "rlimit"), reason="needs Linux, to limit another process's file size")
def test_a_write_that_has_begun_is_not_said_never_to_have_run(wicket):
    puppet = wicket.puppet("p", "session", "json")
    process, unlimited = psutil.Process(wicket.serve({"p": puppet}).process.pid), resource.RLIM_INFINITY

    def answer_once_the_disk_is_full(*_):
        process.rlimit(resource.RLIMIT_FSIZE, (wicket.journal_files()[0].stat().st_size, unlimited))
        return ACCEPTED

    host = wicket.host(capabilities={"elicitation": {}}, answer=answer_once_the_disk_is_full)
    refusal = host.refusal("p__ask_write", method="elicitation/create", params=FORM)
    process.rlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert len(puppet.calls("ask_write")) == 1
    assert "Outcome unknown" in refusal


def test_tail_follows_new_calls(wicket):
    host = wicket.serve({"p": wicket.puppet()}).host()
    host.text("p__echo")
    with subprocess.Popen(
        [BIN / "wicket", "audit", "tail", "--json"], cwd=wicket.folder, stdout=subprocess.PIPE
    ) as tail:
        try:
            assert json.loads(tail.stdout.readline())["name"] == "p__echo"
            host.text("p__recall")
            assert json.loads(tail.stdout.readline())["name"] == "p__recall"
        finally:
            tail.kill()


def test_an_export_that_lacks_records_fails(used, tmp_path):
    copy = Gateway(shutil.copytree(used.folder, tmp_path / "copy"))
    copy.run("audit", "list")
    path = copy.journal_files()[0]
    path.write_bytes(path.read_bytes().replace(b'"type":"outcome"', b'"type"!"outcome"', 1))
    assert "lacks 1 records" in copy.run("audit", "export", status=1).stderr
