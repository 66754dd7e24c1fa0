"""The operator's log, on stderr, with secrets masked and other people's text kept inert."""

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

from gateway.protocol.text import printable
from gateway.sanitising.masking import Masker, mask, mask_and_cut, use_masker

_MAX_MESSAGE = 4000


class _SafeFormatter(logging.Formatter):
    """Writes a record as one line of text, with its traceback after it."""

    def __init__(self) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")

    def formatMessage(self, record: logging.LogRecord) -> str:
        record.message = printable(mask_and_cut(record.message, _MAX_MESSAGE))
        return super().formatMessage(record)

    def formatException(self, ei: Any) -> str:
        return mask(super().formatException(ei))


class _JsonFormatter(_SafeFormatter):
    """Writes a record as one JSON object."""

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": mask_and_cut(record.getMessage(), _MAX_MESSAGE),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start_logging(masker: Masker, level: str, log_format: str = "text") -> None:
    use_masker(masker)
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter() if log_format == "json" else _SafeFormatter())
    logging.captureWarnings(log_format == "json")
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gateway").setLevel(level.upper())
    # An installation can take minutes, so commands that are otherwise quiet show its progress.
    logging.getLogger("gateway.packages").setLevel("ERROR" if level == "error" else "INFO")
