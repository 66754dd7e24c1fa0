"""Spans by the OpenTelemetry conventions for MCP. Arguments, URIs, results and error messages stay out of them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, format_trace_id, set_span_in_context

from gateway.protocol.errors import RpcError
from gateway.protocol.from_host import Request
from gateway.protocol.rawjson import Object, value_of
from gateway.sanitising.masking import are_clean, mask, mask_and_cut
from gateway.telemetry.propagation import baggage_of, parent_of, with_parent

_TARGETS = {"tools/call": "gen_ai.tool.name", "prompts/get": "gen_ai.prompt.name"}
# The only fields of an audit record that reach a span.
_FROM_THE_RECORD = {
    "protocol": "mcp.protocol.version",
    "session": "mcp.session.id",
    "tool_class": "wicket.class",
    **{name: f"wicket.{name}" for name in ("call", "caller", "persona", "server", "decision", "rule", "outcome")},
}
_MAX_REQUEST_ID = 128


@dataclass(frozen=True, slots=True)
class Tracing:
    tracer: Tracer
    is_http: bool
    passes_baggage: bool

    def begin(self, request: Request) -> "RequestSpan":
        return RequestSpan(self, request)


class RequestSpan:
    """The server span of a host's request, and the parent of what is sent upstream for it."""

    __slots__ = ("_baggage", "_method", "_span", "_tracing", "trace_id")

    def __init__(self, tracing: Tracing, request: Request) -> None:
        self._tracing, self._method = tracing, request.method
        self._baggage = baggage_of(request, mask) if tracing.passes_baggage else ""
        attributes = _common(request.method, tracing.is_http)
        attributes["jsonrpc.request.id"] = mask_and_cut(str(request.id), _MAX_REQUEST_ID)
        self._span = tracing.tracer.start_span(request.method, parent_of(request), SpanKind.SERVER, attributes)
        self.trace_id = format_trace_id(self._span.get_span_context().trace_id)

    def end(self, target: str, record: Mapping[str, Any]) -> None:
        """`target` is a name from the catalogue, or empty."""
        span, outcome = self._span, record["outcome"]
        _name_after(span, self._method, target)
        span.set_attributes({key: record[field] for field, key in _FROM_THE_RECORD.items() if record[field]})
        if record["error_code"] is not None:
            _fail_with_code(span, record["error_code"])
        elif outcome not in ("ok", "input_required"):
            # A refused tool call is answered with `isError`.
            _fail(span, "tool_error" if self._method == "tools/call" and outcome != "cancelled" else outcome)
        span.end()

    async def send(
        self,
        request: Callable[..., Awaitable[tuple[Object, int]]],
        method: str,
        params: Object,
        *more: Any,
        server: str,
        url: str | None,
        protocol: str,
        target: str | None,
    ) -> tuple[Object, int]:
        """Makes `request` inside a client span. `target` is the server's own name for the tool or prompt."""
        attributes = _common(method, bool(url)) | {"mcp.protocol.version": protocol, "wicket.server": server}
        if url:
            address = urlsplit(url)
            attributes["server.address"] = mask(address.hostname or "")
            attributes["server.port"] = address.port or (443 if address.scheme == "https" else 80)
        span = self._tracing.tracer.start_span(method, set_span_in_context(self._span), SpanKind.CLIENT, attributes)
        _name_after(span, method, target)
        try:
            result, size = await request(method, with_parent(params, span, self._baggage), *more)
            if value_of(result.get("isError")) is True:
                _fail(span, "tool_error")
            return result, size
        except RpcError as error:
            _fail_with_code(span, error.code)
            raise
        except (Exception, asyncio.CancelledError) as error:
            _fail(span, type(error).__name__)
            raise
        finally:
            span.end()


def _common(method: str, is_http: bool) -> dict[str, str | int]:
    attributes: dict[str, str | int] = {"mcp.method.name": method, "network.transport": "tcp" if is_http else "pipe"}
    if is_http:
        attributes["network.protocol.name"] = "http"
    if method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    return attributes


def _name_after(span: Span, method: str, target: str | None) -> None:
    if target and method in _TARGETS:
        target = target if are_clean(target) else mask(target)
        span.update_name(f"{method} {target}")
        span.set_attribute(_TARGETS[method], target)


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _fail_with_code(span: Span, code: int) -> None:
    span.set_attribute("rpc.response.status_code", str(code))
    _fail(span, str(code))
