"""Scalar types of the configuration: durations, sizes, addresses and names."""

import ipaddress
import os
import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, PlainValidator, ValidationInfo, WithJsonSchema

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")

_SECONDS = {"ms": 0.001, "s": 1, "": 1, "m": 60, "h": 3600, "d": 86400}
_PERIODS = {"s": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600, "day": 86400}
_BYTES = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_TEXT_OR_NUMBER = WithJsonSchema({"type": ["string", "number"]})


def _quantity(value: Any, units: dict[str, Any], expected: str) -> float:
    match = re.fullmatch(r"(\d{1,12}(?:\.\d{1,30})?) ?([a-z]*)", str(value).strip().lower())
    if not match or match[2] not in units or float(match[1]) <= 0:
        raise ValueError(f"{value!r} is not {expected}")
    return float(float(match[1]) * units[match[2]])


def parse_duration(value: Any) -> float:
    return _quantity(value, _SECONDS, "a duration. Write a number above zero with a unit, such as 500ms, 60s or 15m")


def parse_size(value: Any) -> int:
    size = int(_quantity(value, _BYTES, "a size. Write a number above zero with a unit, such as 512KiB or 16MiB"))
    if not size:
        raise ValueError(f"{value!r} is less than a byte. Give it a unit, such as 0.5MiB")
    return size


class Allowance(NamedTuple):
    calls: int
    seconds: float
    text: str


def parse_rate(value: Any) -> Allowance:
    text = str(value).strip().lower().replace(" per ", "/")
    calls, _, period = (part.strip() for part in text.partition("/"))
    with suppress(ValueError):
        if 0 < int(calls) < 10**15:
            return Allowance(int(calls), _PERIODS.get(period) or parse_duration(period), f"{calls}/{period}")
    raise ValueError(f"{value!r} is not a rate. Write it like 10/second, 600/minute or 100/15m")


def parse_moment(value: Any) -> datetime:
    try:
        moment = datetime.fromisoformat(str(value).strip().upper())
    except ValueError:
        raise ValueError(f"{value!r} is not a time. Write it like 2027-01-31 or 2027-01-31T09:30") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def http_url(url: str) -> str:
    if "${" not in url:
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
            raise ValueError("this is not an HTTP address. Write it like https://example.com/mcp")
    return url


class HostPort(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def is_loopback(self) -> bool:
        try:
            return ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return self.host == "localhost"


def parse_address(value: Any) -> HostPort:
    match = re.fullmatch(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]+)):(\d{1,5})", str(value).strip().lower())
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{value!r} is not an address. Write HOST:PORT, such as 127.0.0.1:8300")
    return HostPort(match[1] or match[2], int(match[3]))


def _name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", value):
        raise ValueError(f"{value!r} is not a usable name. Start with a letter; use up to 64 letters, digits, _ and -")
    return value


def caller_name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.@+-]{0,127}", value):
        raise ValueError(f"{value!r} is not a usable caller name. Use up to 128 letters, digits and _ . @ + -")
    return value


def _replica_name(value: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,252}", value):
        raise ValueError(f"{value!r} is not a usable replica name. Use letters, digits and _ . -")
    return value


def _beside_config(value: Path, info: ValidationInfo) -> Path:
    base: Path = (info.context or {}).get("directory", Path.cwd())
    return (base / os.path.expanduser(value)).resolve()


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _lowered(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Duration = Annotated[float, PlainValidator(parse_duration), _TEXT_OR_NUMBER]
Size = Annotated[int, PlainValidator(parse_size), _TEXT_OR_NUMBER]
Address = Annotated[HostPort, PlainValidator(parse_address), WithJsonSchema({"type": "string"})]
Rate = Annotated[Allowance, PlainValidator(parse_rate), WithJsonSchema({"type": "string"})]
Moment = Annotated[datetime, PlainValidator(parse_moment), WithJsonSchema({"type": "string"})]
HttpUrl = Annotated[str, AfterValidator(http_url)]
Name = Annotated[str, AfterValidator(_name)]
CallerName = Annotated[str, AfterValidator(caller_name)]
ReplicaName = Annotated[str, AfterValidator(_replica_name)]
LocalPath = Annotated[Path, AfterValidator(_beside_config)]
Strings = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Listed = BeforeValidator(_listed)
AnyCase = BeforeValidator(_lowered)
