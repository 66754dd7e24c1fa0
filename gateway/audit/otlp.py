"""Journal lines as OpenTelemetry log records."""

import os
from datetime import datetime
from typing import Annotated

import msgspec
from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter
from opentelemetry.logs import LogRecord, SeverityNumber
from opentelemetry.sdk.logs import ReadableLogRecord
from opentelemetry.sdk.logs.export import LogRecordExportResult
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from gateway import __version__
from gateway.audit.times import EPOCH, MICROSECOND
from gateway.outbound.otlp_session import otlp_session


class _Heading(msgspec.Struct):
    time: Annotated[datetime, msgspec.Meta(tz=True)]
    type: str
    trace_id: Annotated[str, msgspec.Meta(pattern="^[0-9a-f]{32}$")] | None = None


_read_heading = msgspec.json.Decoder(_Heading).decode


class OtlpLogs:
    def __init__(self) -> None:
        self._exporter = OTLPLogExporter(session=otlp_session())
        is_named = "OTEL_SERVICE_NAME" in os.environ or "service.name=" in os.getenv("OTEL_RESOURCE_ATTRIBUTES", "")
        self._resource = Resource.create({} if is_named else {"service.name": "wicket"})
        self._scope = InstrumentationScope("wicket.audit", __version__)

    def send(self, lines: bytes) -> None:
        records = [ReadableLogRecord(_log_record(line), self._resource, self._scope) for line in lines.splitlines()]
        if self._exporter.export(records) is not LogRecordExportResult.SUCCESS:
            raise OSError("the collector did not take them; check OTEL_EXPORTER_OTLP_ENDPOINT")


def _log_record(line: bytes) -> LogRecord:
    record = LogRecord(body=line.decode(errors="replace"), severity_number=SeverityNumber.INFO)
    try:
        heading = _read_heading(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return record
    record.timestamp = (heading.time - EPOCH) // MICROSECOND * 1000
    record.event_name = f"wicket.audit.{heading.type}"
    record.trace_id = int(heading.trace_id or "0", 16)
    return record
