"""Records as JSON Lines and as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any

from gateway.protocol.rawjson import encode

_COLUMNS = (
    "time", "type", "call", "caller", "persona", "host", "method", "name", "server", "upstream_name", "class",
    "decision", "rule", "approver", "outcome", "latency_ms", "upstream_ms", "arg_names", "args", "trace_id", "cause",
    "reason", "kind", "note", "address", "approval", "changes", "round", "error_code",
)  # fmt: skip
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def as_json_lines(records: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    return (encode(record) + b"\n" for record in records)


def as_csv(records: Iterable[dict[str, Any]]) -> Iterator[bytes]:
    # Without the byte order mark, Excel reads UTF-8 as another encoding.
    yield f"\ufeff{','.join(_COLUMNS)}\r\n".encode()
    for record in records:
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(_cell(record.get(column)) for column in _COLUMNS)
        yield line.getvalue().encode()


def _cell(value: Any) -> Any:
    if isinstance(value, dict | list):
        return encode(value).decode()
    # A spreadsheet would run it as a formula.
    is_formula = isinstance(value, str) and (
        value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
    )
    return f"'{value}" if is_formula else value
