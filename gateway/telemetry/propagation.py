"""W3C trace context, read from a host's request and written into a server's."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from opentelemetry.context import Context
from opentelemetry.trace import Span, get_current_span, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from gateway.protocol.from_host import Request
from gateway.protocol.rawjson import Object

_W3C = TraceContextTextMapPropagator()
_PARENT_KEYS = ("traceparent", "tracestate")
_MAX_BAGGAGE = 8192
_MAX_BAGGAGE_MEMBERS = 64
# The library's propagator would rewrite each %20 as +.
_BAGGAGE_MEMBER = re.compile(r"([\w!#$%&'*+.^`|~-]+)[ \t]*=[ \t]*([!#-+\--:<-\[\]-~]*)", re.ASCII)


def parent_of(request: Request) -> Context:
    """From `_meta`, else from the HTTP headers. Empty if neither is well formed."""
    parent = _extract(request.meta)
    if request.headers and not get_current_span(parent).get_span_context().is_valid:
        return _extract({key: request.headers.get(key.encode(), b"").decode("latin-1") for key in _PARENT_KEYS})
    return parent


def baggage_of(request: Request, mask: Callable[[str], str]) -> str:
    """The members that are well formed and hold no secret, without their properties."""
    baggage = request.meta.get("baggage")
    if type(baggage) is not str or len(baggage) > _MAX_BAGGAGE:
        return ""
    matches = (_BAGGAGE_MEMBER.fullmatch(member.partition(";")[0].strip()) for member in baggage.split(","))
    members = [f"{match[1]}={match[2]}" for match in matches if match][:_MAX_BAGGAGE_MEMBERS]
    return ",".join(member for member in members if mask(member) == member)


def with_parent(params: Object, span: Span, baggage: str) -> Object:
    """A copy, as the same parameters may be sent again."""
    meta = {key: value for key, value in params.get("_meta", {}).items() if key not in (*_PARENT_KEYS, "baggage")}
    _W3C.inject(meta, set_span_in_context(span))
    if baggage:
        meta["baggage"] = baggage
    return {**params, "_meta": meta}


def _extract(carrier: Mapping[str, Any]) -> Context:
    return _W3C.extract({key: value for key in _PARENT_KEYS if type(value := carrier.get(key)) is str})
