"""What a host says about itself: once in `initialize`, or in the `_meta` and headers of each stateless request."""

from functools import lru_cache
from typing import Any

from gateway.ports import Caller, Host
from gateway.protocol import headers as mirrored
from gateway.protocol.capabilities import NONE, Capabilities
from gateway.protocol.errors import HEADER_MISMATCH, INVALID_PARAMS, UNSUPPORTED_VERSION, MalformedMessage
from gateway.protocol.from_host import Request
from gateway.protocol.rawjson import decode, encode
from gateway.protocol.revisions import (
    CLIENT_CAPABILITIES,
    CLIENT_INFO,
    LATEST_SESSION,
    LOG_LEVEL,
    LOG_LEVELS,
    PROTOCOL_VERSION,
    SESSION_REVISIONS,
    STATELESS,
)
from gateway.sanitising.masking import cut

Headers = dict[bytes, bytes]

_MAX_LABEL = 100
_MAX_CACHED_DECLARATION = 2048
_PARAM_PREFIX = mirrored.PARAM_PREFIX.encode()


def session_host(request: Request, caller: Caller, only_server: str | None, session: str) -> Host:
    asked = request.params.get("protocolVersion")
    if not isinstance(asked, str):
        raise MalformedMessage(INVALID_PARAMS, '"protocolVersion" must be a string', request_id=request.id)
    revision = asked if asked in SESSION_REVISIONS else LATEST_SESSION
    capabilities = Capabilities.declared(request.params.get("capabilities"), revision)
    return Host(caller, revision, only_server, capabilities, *_labels(request.params.get("clientInfo")), session)


def stateless_host(request: Request, caller: Caller, only_server: str | None, headers: Headers | None = None) -> Host:
    """Checks the envelope, then the headers, then the version: the order that the specification gives."""
    meta = request.meta
    version, declaration = meta.get(PROTOCOL_VERSION), meta.get(CLIENT_CAPABILITIES)
    if type(version) is not str or type(declaration) is not dict:
        problem = f'Send `initialize` first, or put "{PROTOCOL_VERSION}" and "{CLIENT_CAPABILITIES}" in params._meta'
        raise MalformedMessage(INVALID_PARAMS, problem, request_id=request.id)
    if headers is not None:
        _check_headers(request, version, headers)
    if version != STATELESS:
        data = {"supported": [STATELESS], "requested": version}
        raise MalformedMessage(UNSUPPORTED_VERSION, "Unsupported protocol version", data, request.id)
    level = meta.get(LOG_LEVEL)
    if level is not None and not is_log_level(level):
        raise MalformedMessage(INVALID_PARAMS, f'"{LOG_LEVEL}" is not a log level', request_id=request.id)
    return Host(
        caller, STATELESS, only_server, _capabilities(declaration), *_labels(meta.get(CLIENT_INFO)), None, level
    )


def is_log_level(level: Any) -> bool:
    return isinstance(level, str) and level in LOG_LEVELS


def _check_headers(request: Request, version: str, headers: Headers) -> None:
    wrong = None
    name = request.params.get(mirrored.NAME_PARAMS.get(request.method, ""))
    if headers.get(b"mcp-protocol-version") != version.encode():
        wrong = "MCP-Protocol-Version"
    elif headers.get(b"mcp-method") != request.method.encode():
        wrong = "Mcp-Method"
    elif isinstance(name, str) and request.method in mirrored.NAME_PARAMS:
        header = headers.get(b"mcp-name")
        wrong = "Mcp-Name" if header is None or mirrored.unwrap(header.decode("latin-1")) != name else None
    if wrong:
        problem = f"The {wrong} header is missing or does not match the request's body"
        raise MalformedMessage(HEADER_MISMATCH, problem, request_id=request.id)
    request.mirrored = params = {}
    for key, value in headers.items() if _PARAM_PREFIX in b"".join(headers) else ():
        if key[:10] == _PARAM_PREFIX:
            if not value.isascii():
                problem = f"The {key.decode()} header must be ASCII. Wrap other text as =?base64?...?="
                raise MalformedMessage(HEADER_MISMATCH, problem, request_id=request.id)
            params[key.decode()] = value.decode()


def _labels(info: Any) -> tuple[str | None, str | None]:
    if type(info) is not dict:
        return None, None
    name, version = info.get("name"), info.get("version")
    return cut(name, _MAX_LABEL) if type(name) is str else None, cut(version, _MAX_LABEL) if type(
        version
    ) is str else None


def _capabilities(declaration: dict[str, Any]) -> Capabilities:
    if not declaration:
        return NONE
    text = encode(declaration)
    return _known(text) if len(text) <= _MAX_CACHED_DECLARATION else Capabilities.declared(declaration, STATELESS)


@lru_cache(maxsize=256)
def _known(declaration: bytes) -> Capabilities:
    return Capabilities.declared(decode(declaration), STATELESS)
