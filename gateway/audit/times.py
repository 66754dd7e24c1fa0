"""Times as people type them, and as the journal writes them."""

from datetime import UTC, datetime, timedelta

from gateway.config.problems import SetupError
from gateway.config.units import parse_duration

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)


def read_time(text: str) -> str:
    """An ISO time, in UTC unless it names a zone, or an age."""
    try:
        try:
            moment = datetime.fromisoformat(text.strip().upper())
        except ValueError:
            moment = datetime.now(UTC) - timedelta(seconds=0 if text.strip().lower() == "now" else parse_duration(text))
        return write_time(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise SetupError(f"{text!r} is not a time. Write it like 2027-01-31, 2027-01-31T09:30, 15m or 7d.") from None


def write_time(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


def to_micros(text: str) -> int:
    return (datetime.fromisoformat(read_time(text)) - EPOCH) // MICROSECOND


def from_micros(micros: int) -> str:
    return write_time(EPOCH + micros * MICROSECOND)


def shown_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%d %H:%M:%S")
