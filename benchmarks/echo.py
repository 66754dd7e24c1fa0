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
from msgspec.json import encode

STATELESS = "2026-07-28"
SESSION = "2025-11-25"
INFO = {"name": "echo", "version": "1.0.0"}
CAPABILITIES: dict[str, Any] = {"tools": {}, "prompts": {}, "resources": {}}
CACHEABLE = {"ttlMs": 3_600_000, "cacheScope": "public"}
FILTER = {
    "type": "object",
    "properties": {"field": {"type": "string"}, "op": {"enum": ["is", "has"]}, "values": {"type": "array"}},
    "required": ["field", "op"],
}
ARGUMENTS = {"message": {"type": "string"}, "filters": {"type": "array", "items": FILTER}, "limit": {"type": "integer"}}
TOOLS = [
    {
        "name": name,
        "description": description,
        "inputSchema": {"type": "object", "properties": ARGUMENTS, "required": ["message"]},
        "annotations": {"readOnlyHint": name != "write", "destructiveHint": False},
    }
    for name, description in [
        ("read", "Return the message."),
        ("write", "Return the message, as a tool that changes something."),
        ("report", "Return the message and some rows."),
        ("document", "Return the message and a long document."),
        ("progress", "Return the message, after three progress events."),
        ("slow", "Return the message after a second."),
    ]
]


class Content(msgspec.Struct):
    document: msgspec.Raw
    report: dict[str, Any]
    tools: list[Any]


class Request(msgspec.Struct):
    method: str = ""
    id: int | str | None = None
    params: dict[str, Any] = {}


decode = msgspec.json.Decoder(Request).decode


class Echo:
    def __init__(self, content: Content, session_only: bool) -> None:
        self.content = content
        self.tools = msgspec.Raw(encode(TOOLS + content.tools))
        self.session_only = session_only

    def answer(self, request: Request) -> list[bytes]:
        """The reply comes last."""
        if request.id is None:
            return []
        result, meta = self.result(request), request.params.get("_meta", {})
        if result is None:
            return [encode({"jsonrpc": "2.0", "id": request.id, "error": {"code": -32601, "message": "Not found"}})]
        if "io.modelcontextprotocol/protocolVersion" in meta:
            result["resultType"] = "complete"
            if request.method not in ("tools/call", "prompts/get"):
                result |= CACHEABLE | {"_meta": {"io.modelcontextprotocol/serverInfo": INFO}}
        steps = (1, 2, 3) if request.params.get("name") == "progress" and "progressToken" in meta else ()
        progress = [{"progressToken": meta["progressToken"], "progress": n, "message": f"step {n}"} for n in steps]
        return [
            *(encode({"jsonrpc": "2.0", "method": "notifications/progress", "params": step}) for step in progress),
            encode({"jsonrpc": "2.0", "id": request.id, "result": result}),
        ]

    def result(self, request: Request) -> dict[str, Any] | None:
        params = request.params
        match request.method:
            case "tools/call":
                message, report = {"type": "text", "text": params["arguments"]["message"]}, self.content.report
                if params["name"] == "report":
                    return report | {"content": [message, *report["content"]]}
                if params["name"] == "document":
                    return {"content": [message, {"type": "text", "text": self.content.document}]}
                return {"content": [message]}
            case "prompts/get":
                message = {"type": "text", "text": params["arguments"]["message"]}
                return {"messages": [{"role": "user", "content": message}]}
            case "resources/read":
                return {"contents": [{"uri": params["uri"], "mimeType": "text/plain", "text": "A note"}]}
            case "tools/list":
                return {"tools": self.tools}
            case "prompts/list":
                return {"prompts": [{"name": "prompt", "arguments": [{"name": "message", "required": True}]}]}
            case "resources/list":
                return {"resources": [{"name": "note", "uri": "echo://note"}]}
            case "resources/templates/list":
                return {"resourceTemplates": []}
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
        if self.parser.get_method() != b"POST":
            return self.send(b"HTTP/1.1 405 Method Not Allowed\r\nAllow: POST\r\nContent-Length: 0\r\n\r\n")
        request = decode(self.body)
        if request.params.get("name") != "slow":
            return self.send(self.respond(request))
        asyncio.get_running_loop().call_later(1, self.send, self.respond(request))
        return None

    def send(self, response: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(response)

    def respond(self, request: Request) -> bytes:
        if not (messages := self.echo.answer(request)):
            return b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n"
        head, reply = b"HTTP/1.1 200 OK\r\n", messages[-1]
        if request.method == "initialize":
            head += b"Mcp-Session-Id: %s\r\n" % secrets.token_hex(16).encode()
        if self.path == b"/stream":
            events = (b"event: message\ndata: %s\n\n" % message for message in messages)
            head += b"Content-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
            return b"".join([head, *(b"%x\r\n%s\r\n" % (len(event), event) for event in events), b"0\r\n\r\n"])
        return b"%sContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s" % (head, len(reply), reply)


async def serve_http(echo: Echo, port: int) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: HttpConnection(echo), "127.0.0.1", port, backlog=4096)
    await server.serve_forever()


def serve_stdio(echo: Echo) -> None:
    for line in sys.stdin.buffer:
        for message in echo.answer(decode(line)):
            sys.stdout.buffer.write(message + b"\n")
            sys.stdout.buffer.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("content", type=Path, help="a JSON file with a document, a report and more tools")
    parser.add_argument("--port", type=int, help="serve HTTP on this port rather than stdio")
    parser.add_argument("--session-only", action="store_true", help="refuse server/discover, as older servers do")
    options = parser.parse_args()
    echo = Echo(msgspec.json.decode(options.content.read_bytes(), type=Content), options.session_only)
    if options.port:
        uvloop.run(serve_http(echo, options.port))
    else:
        serve_stdio(echo)


if __name__ == "__main__":
    main()
