"""One request's trail: its intent and outcome in the journal, and its count in the metrics."""

import itertools
import re
from time import perf_counter
from typing import Any

import msgspec

from gateway.audit.journal import Journal
from gateway.policy.decision import Decision
from gateway.ports import Host
from gateway.protocol.from_host import Request
from gateway.protocol.rawjson import Object, encode, encode_canonically
from gateway.telemetry.metrics import Metrics

# Text from callers is cut, so that a record's size has a bound.
_MAX_NAME = 512
_MAX_ARGUMENT_NAMES = 32
_MAX_AUDITED_VALUE = 1024
_TRACE_PARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-")


class CallFields(msgspec.Struct, omit_defaults=True, gc=False):
    call: str
    caller: str
    persona: str
    host: str | None
    host_version: str | None
    protocol: str
    method: str
    request_id: str | int | None
    request_bytes: int
    config: str
    round: int = 1
    session: str | None = None
    endpoint: str | None = None
    trace_id: str | None = None
    name: str | None = None
    server: str | None = None
    upstream_name: str | None = None
    tool_class: str | None = msgspec.field(default=None, name="class")
    decision: str | None = None
    rule: str | None = None
    arg_names: list[str] | None = None
    args_digest: str | None = None
    args: Object | None = None


class OutcomeFields(msgspec.Struct, omit_defaults=True, gc=False):
    outcome: str = ""
    error_code: int | None = None
    latency_ms: float | None = None
    upstream_ms: float | None = None
    reply_bytes: int | None = None
    upstream_protocol: str | None = None
    server_version: str | None = None


class Recorder:
    def __init__(self, journal: Journal, metrics: Metrics, config_digest: str) -> None:
        self.journal = journal
        self.metrics = metrics
        self.config_digest = config_digest
        self._prefix = journal.chain[-8:]
        self._numbers = itertools.count(1)

    def next_id(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"


class CallRecord:
    __slots__ = ("_intent", "_recorder", "ending", "fields", "is_finished", "started", "tool", "upstream_seconds")

    def __init__(self, recorder: Recorder, host: Host, request: Request) -> None:
        self.started = perf_counter()
        self._recorder = recorder
        self._intent: bytes | None = None
        self.is_finished = False
        # The metric's label: only ever a name from the catalogue.
        self.tool = ""
        self.upstream_seconds: float | None = None
        self.ending = OutcomeFields()
        self.fields = fields = CallFields(
            recorder.next_id(), host.caller.name, host.caller.persona, host.name, host.version, host.revision,
            request.method, request.id, request.size, recorder.config_digest,
        )  # fmt: skip
        fields.endpoint = host.only_server
        # A session's id is half of what it takes to use it, so only its start is recorded.
        fields.session = host.session and host.session[:8]
        if type(parent := request.meta.get("traceparent")) is str and (match := _TRACE_PARENT.match(parent)):
            fields.trace_id = match[1]

    def about(self, name: str, server: str | None = None, upstream_name: str | None = None) -> None:
        fields = self.fields
        fields.name, fields.server = name[:_MAX_NAME], server
        fields.upstream_name = upstream_name and upstream_name[:_MAX_NAME]

    def decided(self, decision: Decision) -> None:
        self.fields.decision, self.fields.rule = decision.effect, decision.rule

    def with_arguments(self, arguments: Object, audited: tuple[str, ...]) -> None:
        fields = self.fields
        fields.arg_names = [name[:64] for name in itertools.islice(arguments, _MAX_ARGUMENT_NAMES)]
        fields.args_digest = self._recorder.journal.key.digest(encode_canonically(arguments))
        if audited:
            fields.args = {name: _cut(arguments[name]) for name in audited if name in arguments}

    def write_intent(self) -> None:
        intent = encode(self.fields)[1:-1]
        self._recorder.journal.intent(intent)
        self._intent = intent

    def finish(self, outcome: str, error_code: int | None = None) -> None:
        """Raises `JournalUnavailable` if the outcome cannot be written."""
        self.is_finished = True
        fields, ending, recorder = self.fields, self.ending, self._recorder
        seconds = perf_counter() - self.started
        ending.outcome, ending.error_code, ending.latency_ms = outcome, error_code, int(seconds * 1e6) / 1000
        if self.upstream_seconds is not None:
            ending.upstream_ms = int(self.upstream_seconds * 1e6) / 1000
        # A call of several rounds counts once, when it ends.
        if outcome != "input_required":
            labels = fields.method, fields.server or "", self.tool, fields.persona, fields.decision or "none", outcome
            recorder.metrics.count_call(labels, seconds, self.upstream_seconds)
        if self._intent is None:
            recorder.journal.record(b"outcome", b"%b,%b" % (encode(fields)[1:-1], encode(ending)[1:-1]))
        else:
            recorder.journal.outcome(b"%b,%b" % (self._intent, encode(ending)[1:-1]), self._intent)

    @property
    def has_intent(self) -> bool:
        return self._intent is not None


def _cut(value: Any) -> Any:
    text = value if isinstance(value, str) else encode(value).decode()
    return value if len(text) <= _MAX_AUDITED_VALUE else text[:_MAX_AUDITED_VALUE] + "…"
