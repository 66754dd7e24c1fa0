"""The operator's log, on stderr, with secrets masked and other people's text kept inert."""

import json
import logging
import sys
from datetime import UTC, datetime

from gateway.config.secrets import Secrets
from gateway.protocol.text import printable


class _SafeFormatter(logging.Formatter):
    def __init__(self, secrets: Secrets) -> None:
        super().__init__("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
        self.secrets = secrets

    def masked(self, message: str) -> str:
        # Masked before it is cut, so that the cut cannot leave half a secret.
        return self.secrets.mask(message)[:4000]

    def formatMessage(self, record: logging.LogRecord) -> str:
        record.message = printable(self.masked(record.message))
        return super().formatMessage(record)

    def format(self, record: logging.LogRecord) -> str:
        return self.secrets.mask(super().format(record))


class _JsonFormatter(_SafeFormatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self.masked(record.getMessage()),
        }
        if record.exc_info:
            line["exception"] = self.secrets.mask(self.formatException(record.exc_info))
        return json.dumps(line)


def start_logging(secrets: Secrets, level: str, log_format: str = "text") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonFormatter(secrets) if log_format == "json" else _SafeFormatter(secrets))
    logging.captureWarnings(log_format == "json")
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.getLogger("gateway").setLevel(level.upper())
    # An installation can take minutes, so commands that are otherwise quiet show its progress.
    logging.getLogger("gateway.packages").setLevel("ERROR" if level == "error" else "INFO")


def mask_in_logs(secrets: Secrets) -> None:
    for handler in logging.getLogger().handlers:
        if isinstance(formatter := handler.formatter, _SafeFormatter):
            formatter.secrets = secrets
