"""One request's trail: its intent and outcome in the journal, its count in the metrics, and its span."""

import itertools
import logging
import re
from time import perf_counter
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw
from msgspec.structs import asdict

from gateway.audit.chain import process_of
from gateway.audit.journal import Journal
from gateway.pipeline.forwarded_values import shown_headers
from gateway.pipeline.in_force import PolicyInForce
from gateway.policy.audited import audited_names
from gateway.policy.decision import Decision
from gateway.ports import MAX_NAMES_RECORDED, Host, HostHeaders
from gateway.protocol.from_host import Request
from gateway.protocol.rawjson import Object, encode, encode_canonically, members, value_of
from gateway.sanitising.masking import are_clean, cut, mask, mask_json, mask_record
from gateway.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from gateway.telemetry.spans import RequestSpan, Tracing

log = logging.getLogger(__name__)

# Text from callers is cut, so that a record's size has a bound.
_MAX_NAME = 512
_MAX_ARGUMENT_NAME = 64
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
    # The gateway's own call tool that it came through.
    via: str | None = None
    name: str | None = None
    server: str | None = None
    upstream_name: str | None = None
    # The host's headers that the server is sent, masked.
    headers: dict[str, str] | None = None
    tool_class: str | None = msgspec.field(default=None, name="class")
    decision: str | None = None
    rule: str | None = None
    arg_names: list[str] | None = None
    # Those of them that the configuration supplied.
    fixed_args: list[str] | None = None
    args_digest: str | None = None
    args: Object | None = None
    # Set when a hook changed the arguments. `arg_names` and `args` then describe the changed ones.
    changed_digest: str | None = None
    approval: str | None = None
    approver: str | None = None


class OutcomeFields(msgspec.Struct, omit_defaults=True, gc=False):
    outcome: str = ""
    error_code: int | None = None
    latency_ms: float | None = None
    upstream_ms: float | None = None
    reply_bytes: int | None = None
    upstream_protocol: str | None = None
    server_version: str | None = None
    # What a caller whose call never ran was told.
    reason: str | None = None
    redactions: int = 0
    cut: bool = False


class Recorder:
    def __init__(
        self, journal: Journal, metrics: Metrics, in_force: PolicyInForce, tracing: "Tracing | None" = None
    ) -> None:
        self.journal = journal
        self.metrics = metrics
        self.tracing = tracing
        self.in_force = in_force
        self._prefix = process_of(journal.chain)
        self._numbers = itertools.count(1)

    def next_id(self) -> str:
        return f"{self._prefix}-{next(self._numbers)}"


class CallRecord:
    __slots__ = (
        "_intent",
        "_recorder",
        "ending",
        "fields",
        "forwarded",
        "host",
        "is_finished",
        "persona",
        "span",
        "started",
        "tool",
        "upstream_seconds",
    )

    def __init__(self, recorder: Recorder, host: Host, request: Request) -> None:
        self.started = perf_counter()
        self.host = host
        # The host's headers that the server is sent, as they came.
        self.forwarded: HostHeaders = ()
        # The one whose limits and approvals apply.
        self.persona = ""
        self._recorder = recorder
        self._intent: bytes | None = None
        self.is_finished = False
        # The metric's label: only ever a name from the catalogue.
        self.tool = ""
        self.upstream_seconds: float | None = None
        self.ending = OutcomeFields()
        self.fields = fields = CallFields(
            recorder.next_id(), host.caller.name, host.caller.persona, host.name, host.version, host.revision,
            request.method, request.id, request.size, recorder.in_force.setup.digest,
        )  # fmt: skip
        fields.endpoint = host.only_server
        # A session's id is half of what it takes to use it, so only its start is recorded.
        fields.session = host.session and host.session[:8]
        self.span: RequestSpan | None = None
        if recorder.tracing is not None:
            try:
                self.span = recorder.tracing.begin(request)
                fields.trace_id = self.span.trace_id
            except Exception:
                log.exception("Call %s could not be traced", fields.call)
        elif type(parent := request.meta.get("traceparent")) is str and (match := _TRACE_PARENT.match(parent)):
            fields.trace_id = match[1]

    def about(self, name: str, server: str | None = None, upstream_name: str | None = None) -> None:
        fields = self.fields
        fields.name, fields.server = cut(name, _MAX_NAME), server
        fields.upstream_name = upstream_name and cut(upstream_name, _MAX_NAME)
        if self.host.headers:
            settings = self._recorder.in_force.setup.config.servers.get(server or "")
            self.forwarded = settings.forwarded_of(self.host.headers) if settings else ()
            fields.headers = shown_headers(self.forwarded) or None

    def decided(self, decision: Decision) -> None:
        self.fields.decision, self.fields.rule = decision.effect, decision.rule
        self.persona = decision.persona
        if decision.tool_class:
            self.fields.tool_class = decision.tool_class

    def with_arguments(self, arguments: Object, audited: tuple[str, ...]) -> None:
        fields = self.fields
        fields.arg_names = [cut(name, _MAX_ARGUMENT_NAME) for name in itertools.islice(arguments, MAX_NAMES_RECORDED)]
        fields.args_digest = self._recorder.journal.key.digest(encode_canonically(arguments))
        if audited:
            values = {name: Raw(encode(arguments[name])) for name in audited_names(arguments, audited)}
            wrapped = {"values": Raw(mask_json(encode(values)))}
            self._recorder.in_force.sanitiser.clean(wrapped, is_sealed=False)
            fields.args = {
                name[:_MAX_NAME]: _cut(value_of(value)) for name, value in members(wrapped["values"]).items()
            }

    def changed_arguments(self, arguments: Object, audited: tuple[str, ...]) -> None:
        fields, as_sent = self.fields, self.fields.args_digest
        self.with_arguments(arguments, audited)
        fields.changed_digest, fields.args_digest = fields.args_digest, as_sent

    def redacted(self, count: int) -> None:
        self.ending.redactions += count
        self._recorder.metrics.redactions[self.fields.server or ""] += count

    def write_intent(self) -> None:
        intent = _masked_fields(self.fields)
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
        try:
            # A call of several rounds counts once, when it ends.
            if outcome != "input_required":
                labels = (
                    fields.method,
                    fields.server or "",
                    self.tool,
                    fields.persona,
                    fields.decision or "none",
                    outcome,
                )
                recorder.metrics.count_call(labels, seconds, self.upstream_seconds)
            if self.span is not None:
                self.span.end(self.tool, asdict(fields) | asdict(ending))
        except Exception:
            log.exception("Call %s could not be counted or traced", fields.call)
        if self._intent is None:
            recorder.journal.record(b"outcome", b"%b,%b" % (_masked_fields(fields), _masked_ending(ending)))
        else:
            recorder.journal.outcome(b"%b,%b" % (self._intent, _masked_ending(ending)), self._intent)

    @property
    def has_intent(self) -> bool:
        return self._intent is not None


def _masked_fields(fields: CallFields) -> bytes:
    """As the journal has them. Most calls only repeat text that was found clean before, and need no search."""
    request_id = fields.request_id
    is_clean = (type(request_id) is not str or mask(request_id) is request_id) and are_clean(
        fields.host, fields.host_version, fields.name, fields.upstream_name, *(fields.arg_names or ())
    )
    return encode(fields if is_clean else mask_record(msgspec.to_builtins(fields)))[1:-1]


def _masked_ending(ending: OutcomeFields) -> bytes:
    is_clean = are_clean(ending.reason, ending.server_version)
    return encode(ending if is_clean else mask_record(msgspec.to_builtins(ending)))[1:-1]


def _cut(value: Any) -> Any:
    text = value if isinstance(value, str) else encode(value).decode()
    return value if len(text) <= _MAX_AUDITED_VALUE else text[:_MAX_AUDITED_VALUE] + "…"
