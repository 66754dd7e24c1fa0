"""Traces as a collector receives them, logs as a shipper reads them, and metrics as Prometheus queries them."""

import json
import re
import socket
import subprocess
import time

import httpx2
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support.gateway import Gateway, eventually
from tests.support.hosts import SESSION
from tests.support.servers import ROOT, program

TRACE, OTHER_TRACE, HOST_SPAN = "0af7651916cd43dd8448eb211c80319c", "b" * 32, "b7ad6b7169203331"
PARENT = f"00-{TRACE}-{HOST_SPAN}-01"
SECRET = 'hunter2-"quoted"-0123'
TOKEN = "tok-a1b2c3d4e5f6"
RULES, DASHBOARD = ROOT / "config/prometheus-alerts.yaml", ROOT / "config/grafana-dashboard.json"


def attributes(item):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in item.attributes}


def exported(receiver):
    return [group for _, body in receiver.posts for group in ExportTraceServiceRequest.FromString(body).resource_spans]


def spans_of(receiver, trace_id):
    """The server span first."""
    spans = (span for group in exported(receiver) for scope in group.scope_spans for span in scope.spans)
    return sorted((span for span in spans if span.trace_id.hex() == trace_id), key=lambda span: span.kind)


@pytest.fixture(scope="module")
def rig(module_wicket):
    wicket, receiver = module_wicket, module_wicket.receiver()
    servers = {"p": wicket.puppet("p", "session"), "web": wicket.puppet("web", "stateless", "json")}
    servers["p"].entry["env"] = {"API_TOKEN": TOKEN}
    wicket.env |= {
        "OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url,
        "OTEL_BSP_SCHEDULE_DELAY": "20",
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=test",
    }
    return wicket.serve(servers), receiver, servers


class TestTraces:
    def traced(self, rig, host, params, count=2, method="tools/call", headers=None):
        wicket, receiver, _ = rig
        assert host.post(host.message(method, params), headers=headers).status_code == 200
        trace_id = wicket.records()[-1]["trace_id"]
        eventually(lambda: len(spans_of(receiver, trace_id)) == count)
        return spans_of(receiver, trace_id)

    def test_one_trace_runs_from_the_host_to_the_server(self, rig):
        wicket, receiver, servers = rig
        meta = {"traceparent": PARENT, "tracestate": "a=1", "baggage": f"team=a%20b;p, no good,t={TOKEN}", "x/y": 1}
        params = {"name": "p__echo", "arguments": {"text": "private words"}, "_meta": meta}
        outranked = {"traceparent": f"00-{'c' * 32}-{HOST_SPAN}-01"}
        server, client = self.traced(rig, wicket.host(), params, headers=outranked)

        assert (server.name, server.kind) == ("tools/call p__echo", Span.SPAN_KIND_SERVER)
        assert (client.name, client.kind) == ("tools/call echo", Span.SPAN_KIND_CLIENT)
        assert (server.parent_span_id.hex(), client.parent_span_id) == (HOST_SPAN, server.span_id)
        assert servers["p"].calls("echo")[-1]["params"]["_meta"] == {
            "traceparent": f"00-{TRACE}-{client.span_id.hex()}-01", "tracestate": "a=1", "baggage": "team=a%20b",
            "x/y": 1,
        }  # fmt: skip
        assert attributes(server).items() >= {
            "mcp.method.name": "tools/call", "gen_ai.tool.name": "p__echo", "gen_ai.operation.name": "execute_tool",
            "wicket.caller": "admin", "wicket.outcome": "ok", "wicket.call": wicket.records()[-1]["call"],
        }.items()  # fmt: skip
        assert attributes(client).items() >= {"network.transport": "pipe", "mcp.protocol.version": SESSION}.items()
        resource = attributes(exported(receiver)[0].resource)
        assert (resource["service.name"], resource["deployment.environment.name"]) == ("wicket", "test")
        assert not any(b"private words" in body or TOKEN.encode() in body for _, body in receiver.posts)

    def test_the_header_is_the_parent_when_meta_has_none(self, rig):
        wicket, _, servers = rig
        headers = {"traceparent": f"00-{OTHER_TRACE}-{HOST_SPAN}-01"}
        _, client = self.traced(rig, wicket.host(revision=SESSION), {"name": "web__echo"}, headers=headers)
        sent = servers["web"].calls("echo")[-1]["params"]["_meta"]
        assert sent["traceparent"] == f"00-{OTHER_TRACE}-{client.span_id.hex()}-01"
        assert attributes(client)["server.port"] == servers["web"].port

    @pytest.mark.parametrize("bad", ["nonsense", 7, [PARENT], f"00-{'0' * 32}-{HOST_SPAN}-01"])
    def test_malformed_context_is_dropped(self, rig, bad):
        meta = dict.fromkeys(("traceparent", "tracestate", "baggage"), bad)
        server, _ = self.traced(rig, rig[0].host(), {"name": "p__echo", "_meta": meta})
        assert server.parent_span_id == b""
        assert list(rig[2]["p"].calls("echo")[-1]["params"]["_meta"]) == ["traceparent"]

    def test_failures_are_marked_without_the_callers_text(self, rig):
        wicket, receiver, _ = rig
        (denied,) = self.traced(rig, wicket.host("reader"), {"name": "p__destroy"}, 1)
        assert (denied.status.code, attributes(denied)["wicket.decision"]) == (Status.STATUS_CODE_ERROR, "deny")
        (unknown,) = self.traced(rig, wicket.host(), {"name": "made-up"}, 1)
        assert unknown.name == "tools/call"
        host = wicket.host(path="/mcp/p")
        for span in self.traced(rig, host, {"uri": "note://missing/made-up"}, method="resources/read"):
            assert (span.name, attributes(span)["error.type"]) == ("resources/read", "-32002")
        assert not any(b"made-up" in body for _, body in receiver.posts)


@pytest.fixture(scope="module")
def locked(tmp_path_factory):
    wicket = Gateway(tmp_path_factory.mktemp("stdio"))
    puppet = wicket.puppet("p", "session")
    yield wicket.configure({"p": puppet}).lock(), puppet
    wicket.close()


class TestOneProcess:
    @pytest.fixture
    def stdio(self, locked, monkeypatch):
        """Makes one call over stdio. Returns stderr."""

        def call(status=0, **variables):
            monkeypatch.setattr(locked[0], "env", locked[0].env | variables)
            messages = [
                {"id": 1, "method": "initialize", "params": {"protocolVersion": SESSION}},
                {"id": 2, "method": "tools/call", "params": {"name": "p__echo", "_meta": {"traceparent": PARENT}}},
            ]
            lines = "\n".join(json.dumps({"jsonrpc": "2.0", **message}) for message in messages)
            done = locked[0].run("stdio", "--persona", "reader", input=lines, status=status)
            assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == ([] if status else [1, 2])
            return done.stderr

        return call

    @pytest.mark.parametrize("variables", [{}, {"OTEL_SDK_DISABLED": "true", "OTEL_TRACES_EXPORTER": "console"}])
    def test_off_loads_nothing_and_changes_nothing(self, locked, stdio, variables):
        imports = stdio(PYTHONPROFILEIMPORTTIME="1", **variables)
        assert "gateway.app" in imports and "opentelemetry" not in imports
        assert locked[1].calls("echo")[-1]["params"]["_meta"] == {"traceparent": PARENT}

    def test_console_spans_are_flushed_to_stderr(self, stdio):
        log = stdio(OTEL_TRACES_EXPORTER="console", OTEL_SERVICE_NAME="edge", WICKET_LOG_FORMAT="json")
        spans = [line for line in map(json.loads, log.splitlines()) if "kind" in line]
        assert [span["name"] for span in spans] == ["tools/call echo", "tools/call p__echo"]
        assert spans[0]["resource"]["attributes"]["service.name"] == "edge"

    def test_an_unsampled_trace_is_passed_on_as_such(self, locked, stdio):
        assert "SpanKind" not in stdio(OTEL_TRACES_EXPORTER="console", OTEL_TRACES_SAMPLER="always_off")
        assert re.fullmatch(f"00-{TRACE}-.*-00", locked[1].calls("echo")[-1]["params"]["_meta"]["traceparent"])

    def test_a_silent_collector_does_not_hold_up_the_stop(self, stdio):
        with socket.create_server(("127.0.0.1", 0)) as silent:
            endpoint, started = f"http://127.0.0.1:{silent.getsockname()[1]}", time.monotonic()
            assert "spans are lost" in stdio(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_EXPORTER_OTLP_TIMEOUT="60")
            assert time.monotonic() - started < 25

    def test_an_unsupported_protocol_is_named(self, stdio):
        message = stdio(1, OTEL_TRACES_EXPORTER="otlp", OTEL_EXPORTER_OTLP_PROTOCOL="grpc")
        assert "OTEL_EXPORTER_OTLP_PROTOCOL is 'grpc'" in message and "http/protobuf" in message

    def test_a_malformed_export_header_is_not_quoted(self, locked, stdio):
        endpoint = locked[0].receiver().url
        log = stdio(OTEL_EXPORTER_OTLP_ENDPOINT=endpoint, OTEL_EXPORTER_OTLP_HEADERS=f"Authorization: {TOKEN}")
        assert "Header format invalid" in log and TOKEN not in log

    def test_json_logs_parse_and_are_masked(self, locked, stdio):
        wicket, puppet = locked
        entry = wicket.config["servers"]["p"]
        entry["env"] = {"API_TOKEN": SECRET}
        wicket.save()
        puppet.change(banner=f"\x1b[31m using {SECRET}")
        lines = [json.loads(line) for line in stdio(WICKET_LOG_FORMAT="json", WICKET_LOG_LEVEL="debug").splitlines()]
        assert all(line.keys() == {"time", "level", "logger", "message"} for line in lines)
        assert "using [REDACTED:secret]" in str(lines) and "hunter2" not in str(lines)


def test_the_alert_rules_are_valid():
    subprocess.run([program("promtool"), "check", "rules", "--lint-fatal", RULES], check=True)


def start_prometheus(wicket):
    """Returns a function that calls its API."""
    config, log = wicket.folder / "prometheus.json", wicket.folder / "prometheus.log"
    target = re.search(r"Metrics are at http://(\S+)/metrics", wicket.log)[1]
    settings = {
        "global": {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
        "rule_files": [str(RULES)],
        "scrape_configs": [{"job_name": "wicket", "static_configs": [{"targets": [target]}]}],
    }
    config.write_text(json.dumps(settings))
    options = [f"--config.file={config}", f"--storage.tsdb.path={wicket.folder / 'tsdb'}"]
    with log.open("w") as output:
        process = subprocess.Popen([program("prometheus"), *options, "--web.listen-address=127.0.0.1:0"], stderr=output)
    wicket.cleanup.callback(process.wait)
    wicket.cleanup.callback(process.kill)
    eventually(lambda: "ready to receive web requests" in log.read_text())
    address = eventually(lambda: re.search(r'"Listening on" address=(\S+)', log.read_text()))[1]
    client = wicket.cleanup.enter_context(httpx2.Client(base_url=f"http://{address}/api/v1", trust_env=False))

    def api(path, **params):
        answer = client.get(path, params=params).json()
        assert answer["status"] == "success", (params, answer)
        return answer["data"]

    return api


def test_prometheus_evaluates_every_query_and_alert(wicket):
    program("prometheus")
    puppet, gone = wicket.puppet(), wicket.puppet("gone", transport="json")
    servers = {"p": puppet.entry | {"env": {"API_TOKEN": TOKEN}, "owner": "ada"}, "gone": gone.entry | {"owner": "bo"}}
    wicket.configure(servers, metrics={"listen": "127.0.0.1:0"}).lock()
    gone.stop()
    puppet.change_tool("big", description="Changed")
    api = start_prometheus(wicket.start())
    host = wicket.host("reader")

    def query(expression):
        return api("query", query=expression)["result"]

    def alerts():
        return {
            (alert["labels"]["alertname"], alert["state"], alert["labels"].get("owner"))
            for alert in api("alerts")["alerts"]
        }

    # The whole burst comes after the first scrape, on series that had never counted.
    eventually(lambda: query("wicket_build_info"))
    for _ in range(25):
        host.request("tools/call", {"name": "p__destroy"})
        host.refusal("gone__echo")
        wicket.get("/api/status", caller=None)
    assert TOKEN not in host.text("p__echo", text=TOKEN)
    expected = {
        ("WicketDenialSpike", "firing", None), ("WicketFailedSignIns", "firing", None),
        ("WicketUpstreamDrift", "firing", "ada"), ("WicketUpstreamDown", "pending", "bo"),
        ("WicketErrorRate", "pending", None),
    }  # fmt: skip
    eventually(lambda: alerts() == expected)
    eventually(lambda: query('increase(wicket_redactions_total{server="p"}[1m]) > 0'))

    dashboard = DASHBOARD.read_text()
    for target in (target for panel in json.loads(dashboard)["panels"] for target in panel["targets"]):
        expression = re.sub(r"\$(job|server)", ".*", target["expr"]).replace("$__rate_interval", "1m")
        eventually(lambda expression=expression: query(expression))
    (group,) = api("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    assert "error expanding" not in json.dumps(api("alerts"))
    named = set(re.findall(r"\bwicket_\w+", dashboard + RULES.read_text()))
    # The cluster's own tests check its metrics.
    assert {name for name in named if "_cluster_" not in name} <= set(api("label/__name__/values"))

    wicket.stop()
    eventually(lambda: ("WicketDown", "pending", None) in alerts())
