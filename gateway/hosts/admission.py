"""Keeping out web pages that were never meant to reach the gateway: Host and Origin checks, and CORS."""

import ipaddress
from fnmatch import fnmatchcase
from functools import lru_cache
from urllib.parse import urlsplit

from gateway.config.schema import Config
from gateway.hosts.http import HeaderLines, HttpRefusal, HttpRequest
from gateway.protocol.errors import HEADER_MISMATCH, RpcError

_READ_ONCE = (b"mcp-", b"authorization", b"host", b"origin")


class Admission:
    def __init__(self, config: Config) -> None:
        public = [config.public_origin] if config.public_origin else []
        self._names = ("localhost", config.listen.host, *map(_host_name, (*config.allowed_hosts, *public)))
        self._origins = {origin.lower().rstrip("/").encode() for origin in (*config.allowed_origins, *public)}
        self._is_own_name = lru_cache(maxsize=256)(self._judge_name)

    def check(self, request: HttpRequest) -> None:
        headers = request.headers
        if len(headers) != len(request.scope["headers"]):
            _refuse_repeats(request)
        host = headers.get(b"host", b"")
        if not self._is_own_name(host[:300]):
            raise HttpRefusal(
                403, "The gateway is not known by this host name. An operator can add it to `allowed_hosts`."
            )
        if (origin := headers.get(b"origin")) is None:
            return
        if origin.lower() in self._origins:
            request.reply_headers = (
                (b"access-control-allow-origin", origin),
                (b"access-control-expose-headers", b"mcp-session-id, www-authenticate, retry-after"),
                (b"vary", b"origin"),
            )
        elif origin.lower().partition(b"://")[2] != host.lower():
            raise HttpRefusal(
                403, "Pages of this origin may not call the gateway. An operator can add it to `allowed_origins`."
            )

    def _judge_name(self, host: bytes) -> bool:
        name = _host_name(host.decode("latin-1"))
        try:
            # DNS rebinding needs a name, so an address is always safe.
            ipaddress.ip_address(name)
        except ValueError:
            return bool(name) and any(fnmatchcase(name, allowed) for allowed in self._names)
        return True


def preflight_headers(request: HttpRequest) -> HeaderLines:
    return (
        (b"access-control-allow-methods", b"GET, POST, DELETE"),
        (b"access-control-allow-headers", request.headers.get(b"access-control-request-headers", b"")),
        (b"access-control-max-age", b"600"),
    )


def _host_name(authority: str) -> str:
    try:
        return (urlsplit(authority if "://" in authority else f"//{authority}").hostname or "").rstrip(".")
    except ValueError:
        return ""


def _refuse_repeats(request: HttpRequest) -> None:
    seen = set()
    for name, _ in request.scope["headers"]:
        if name in seen and name.startswith(_READ_ONCE):
            raise HttpRefusal(
                400, RpcError(HEADER_MISMATCH, f"The {name.decode()} header appears twice. Send it once.")
            )
        seen.add(name)
