"""Whether spans are wanted, and where they go, by the standard OTEL_* variables. Off, it loads no OpenTelemetry."""

import logging
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gateway import __version__
from gateway.config.problems import SetupError
from gateway.config.secrets import SECRET, marker

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SpanExporter

    from gateway.telemetry.spans import Tracing

log = logging.getLogger(__name__)

_FLUSH_SECONDS = 3


@contextmanager
def tracing_if_wanted(*, is_http: bool) -> Iterator["Tracing | None"]:
    exporters = _wanted_exporters()
    if not exporters:
        yield None
        return
    from gateway.telemetry.spans import Tracing

    try:
        provider = _provider(exporters)
    except ValueError as error:
        raise SetupError(f"Tracing cannot start: {error}. Correct the OTEL_* variables.") from None
    # It would log each malformed value that a caller sends.
    logging.getLogger("opentelemetry.trace").setLevel(logging.ERROR)
    passes_baggage = "baggage" in (_listed("OTEL_PROPAGATORS") or {"baggage"})
    try:
        yield Tracing(provider.get_tracer("wicket", __version__), is_http, passes_baggage)
    finally:
        _flush(provider)


def _listed(variable: str) -> set[str]:
    return set(os.environ.get(variable, "").lower().replace(",", " ").split())


def _otlp_setting(name: str) -> tuple[str, str]:
    """The variable that decides it, and its value."""
    for variable in (f"OTEL_EXPORTER_OTLP_TRACES_{name}", f"OTEL_EXPORTER_OTLP_{name}"):
        if value := os.environ.get(variable, "").strip():
            break
    return variable, value


def _wanted_exporters() -> set[str]:
    if _listed("OTEL_SDK_DISABLED") == {"true"}:
        return set()
    endpoint_variable, endpoint = _otlp_setting("ENDPOINT")
    exporters = (_listed("OTEL_TRACES_EXPORTER") or {"otlp" if endpoint else "none"}) - {"none"}
    if unknown := exporters - {"otlp", "console"}:
        raise SetupError(f"OTEL_TRACES_EXPORTER names {min(unknown)!r}. Set it to otlp, console or none.")
    if "otlp" in exporters:
        variable, protocol = _otlp_setting("PROTOCOL")
        if protocol.lower() not in ("", "http/protobuf"):
            raise SetupError(
                f"{variable} is {protocol!r}, but spans are sent only as http/protobuf. "
                "Set it to that, and use the collector's HTTP port, usually 4318."
            )
        if endpoint and not endpoint.lower().startswith(("http://", "https://")):
            raise SetupError(f"{endpoint_variable} is not an HTTP address. Start it with http:// or https://.")
    return exporters


def _provider(exporters: set[str]) -> "TracerProvider":
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    # What is given to `create` would win over the variables.
    named = {"service.name": "wicket", "service.version": __version__, **OTELResourceDetector().detect().attributes}
    provider = TracerProvider(resource=Resource.create(named), shutdown_on_exit=False)
    for name in exporters:
        provider.add_span_processor(BatchSpanProcessor(_exporter(name)))
    return provider


def _exporter(name: str) -> "SpanExporter":
    if name == "console":
        from opentelemetry.sdk.trace.export import ConsoleSpanExporter

        # Stdout may be carrying the protocol.
        return ConsoleSpanExporter(out=sys.stderr, formatter=lambda span: span.to_json(indent=None) + "\n")
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

    from gateway.outbound.otlp_session import otlp_session

    logging.getLogger("opentelemetry.util.re").addFilter(_without_the_header)
    return OTLPSpanExporter(session=otlp_session())


def _without_the_header(record: logging.LogRecord) -> bool:
    """The SDK quotes a malformed header, which is usually a credential."""
    record.args = tuple(marker(SECRET) for _ in record.args or ())
    return True


def _flush(provider: "TracerProvider") -> None:
    # The provider takes no timeout, and would wait 30 s for a collector that is gone.
    flushing = threading.Thread(target=provider.shutdown, daemon=True)
    flushing.start()
    flushing.join(_FLUSH_SECONDS)
    if flushing.is_alive():
        log.warning("The last spans are lost: they were not taken in %d s. Check the collector", _FLUSH_SECONDS)
