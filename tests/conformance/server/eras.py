"""Holds the SDK's HTTP app, which always serves both eras, to one of them."""

from mcp_types import HEADER_MISMATCH, INVALID_REQUEST, PROTOCOL_VERSION_META_KEY, UNSUPPORTED_PROTOCOL_VERSION
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS, MODERN_PROTOCOL_VERSIONS
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

VERSION_HEADER = "mcp-protocol-version"


def is_stateless(ctx):
    return ctx.protocol_version in MODERN_PROTOCOL_VERSIONS


def session_only(app):
    async def held(scope, receive, send):
        if scope["type"] == "http" and _names_later_version(request := Request(scope)):
            if "mcp-session-id" in request.headers:
                refusal = _refusal(None, code=INVALID_REQUEST, message="Bad Request: Unsupported protocol version")
                await refusal(scope, receive, send)
                return
            # Outside a session the header means nothing: `initialize` negotiates, and all else lacks a session id.
            scope = {**scope, "headers": [pair for pair in scope["headers"] if pair[0] != VERSION_HEADER.encode()]}
        await app(scope, receive, send)

    return held


def stateless_only(app):
    async def held(scope, receive, send):
        if scope["type"] == "http" and not _names_later_version(request := Request(scope, receive)):
            refusal = await _refuse_session_request(request)
            await refusal(scope, receive, send)
        else:
            await app(scope, receive, send)

    return held


HOLDS = {"both": lambda app: app, "session": session_only, "stateless": stateless_only}


def _names_later_version(request):
    """The test by which the SDK picks its stateless path."""
    return request.headers.get(VERSION_HEADER) not in (None, *HANDSHAKE_PROTOCOL_VERSIONS)


async def _refuse_session_request(request):
    if request.method != "POST":
        return Response(status_code=405, headers={"Allow": "POST"})
    try:
        body = await request.json()
    except ValueError:
        body = None
    header = request.headers.get(VERSION_HEADER)
    if header is None or _dig(body, "params", "_meta", PROTOCOL_VERSION_META_KEY) not in (None, header):
        code, problem = HEADER_MISMATCH, "The MCP-Protocol-Version header is missing or differs from the body"
    else:
        code, problem = UNSUPPORTED_PROTOCOL_VERSION, "Unsupported protocol version"
    # The message is all that a session-era client can show its user, so it names the versions too.
    supported = list(MODERN_PROTOCOL_VERSIONS)
    return _refusal(
        _dig(body, "id"),
        code=code,
        message=f"{problem}; this server supports {', '.join(supported)}",
        data={"supported": supported, "requested": header or _dig(body, "params", "protocolVersion")},
    )


def _dig(value, *keys):
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _refusal(request_id, **error):
    return JSONResponse({"jsonrpc": "2.0", "id": request_id, "error": error}, status_code=400)
