"""An MCP server of both eras that costs next to nothing, so that the gateway is what gets measured.

Gateways start it by path from folders of their own, so it imports nothing from this package.
"""

import argparse
import asyncio
import secrets
import sys
from pathlib import Path
from typing import Any, cast

import httptools
import msgspec
import uvloop

STATELESS = "2026-07-28"
SESSION = "2025-11-25"
INFO = {"name": "echo", "version": "1.0.0"}
CAPABILITIES: dict[str, Any] = {"tools": {}}
CACHEABLE = {"ttlMs": 3_600_000, "cacheScope": "public"}
TOOLS = [
    {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": {"message": {"type": "string"}}, "required": ["message"]},
        "annotations": {"readOnlyHint": read_only, "destructiveHint": False},
    }
    for name, description, read_only in [
        ("read", "Return the message.", True),
        ("write", "Return the message, as a tool that changes something.", False),
        ("large", "Return the message and a long document.", True),
    ]
]


class Request(msgspec.Struct):
    method: str = ""
    id: int | str | None = None
    params: dict[str, Any] = {}


decode = msgspec.json.Decoder(Request).decode


class Echo:
    def __init__(self, document: str, session_only: bool) -> None:
        self.document = msgspec.Raw(msgspec.json.encode({"type": "text", "text": document}))
        self.session_only = session_only

    def answer(self, request: Request) -> bytes | None:
        if request.id is None:
            return None
        result = self.result(request)
        if result is None:
            error = {"code": -32601, "message": "Method not found"}
            return msgspec.json.encode({"jsonrpc": "2.0", "id": request.id, "error": error})
        if "io.modelcontextprotocol/protocolVersion" in request.params.get("_meta", ()):
            result["resultType"] = "complete"
            if request.method != "tools/call":
                result |= CACHEABLE | {"_meta": {"io.modelcontextprotocol/serverInfo": INFO}}
        return msgspec.json.encode({"jsonrpc": "2.0", "id": request.id, "result": result})

    def result(self, request: Request) -> dict[str, Any] | None:
        match request.method:
            case "tools/call":
                message = {"type": "text", "text": request.params["arguments"]["message"]}
                return {"content": [message, self.document] if request.params["name"] == "large" else [message]}
            case "tools/list":
                return {"tools": TOOLS}
            case "initialize":
                return {"protocolVersion": SESSION, "capabilities": CAPABILITIES, "serverInfo": INFO}
            case "server/discover" if not self.session_only:
                return {"supportedVersions": [STATELESS], "capabilities": CAPABILITIES}
            case "ping":
                return {}
        return None


class HttpConnection(asyncio.Protocol):
    """Streamable HTTP. The path `/stream` replies with an event stream, any other with JSON."""

    def __init__(self, echo: Echo) -> None:
        self.echo = echo
        self.parser = httptools.HttpRequestParser(self)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.parser.feed_data(data)

    def on_message_begin(self) -> None:
        self.path = self.body = b""

    def on_url(self, part: bytes) -> None:
        self.path += part

    def on_body(self, part: bytes) -> None:
        self.body += part

    def on_message_complete(self) -> None:
        self.transport.write(self.respond())

    def respond(self) -> bytes:
        if self.parser.get_method() != b"POST":
            return b"HTTP/1.1 405 Method Not Allowed\r\nAllow: POST\r\nContent-Length: 0\r\n\r\n"
        request = decode(self.body)
        reply = self.echo.answer(request)
        if reply is None:
            return b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n"
        head = b"HTTP/1.1 200 OK\r\n"
        if request.method == "initialize":
            head += b"Mcp-Session-Id: %s\r\n" % secrets.token_hex(16).encode()
        if self.path == b"/stream":
            event = b"event: message\ndata: %s\n\n" % reply
            head += b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            return b"%s%x\r\n%s\r\n0\r\n\r\n" % (head, len(event), event)
        return b"%sContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (head, len(reply), reply)


async def serve_http(echo: Echo, port: int) -> None:
    server = await asyncio.get_running_loop().create_server(lambda: HttpConnection(echo), "127.0.0.1", port)
    await server.serve_forever()


def serve_stdio(echo: Echo) -> None:
    for line in sys.stdin.buffer:
        if reply := echo.answer(decode(line)):
            sys.stdout.buffer.write(reply + b"\n")
            sys.stdout.buffer.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("document", type=Path, help="the text that the tool `large` returns")
    parser.add_argument("--port", type=int, help="serve HTTP on this port rather than stdio")
    parser.add_argument("--session-only", action="store_true", help="refuse server/discover, as older servers do")
    options = parser.parse_args()
    echo = Echo(options.document.read_text("utf-8"), options.session_only)
    if options.port:
        uvloop.run(serve_http(echo, options.port))
    else:
        serve_stdio(echo)


if __name__ == "__main__":
    main()
