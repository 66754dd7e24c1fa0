"""FastMCP's proxy at its fastest: one connected client, JSON replies, uvloop, httptools and no access log."""

import json
import sys
from typing import Any

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def serve(server: dict[str, Any], port: str | None = None) -> None:
    async with Client(server.get("url") or StdioTransport(**server)) as client:
        proxy, quiet = create_proxy(client), {"log_level": "warning", "show_banner": False}
        if port is None:
            await proxy.run_stdio_async(**quiet)
        else:
            await proxy.run_http_async(host="127.0.0.1", port=int(port), json_response=True, **quiet)


if __name__ == "__main__":
    uvloop.run(serve(json.loads(sys.argv[1]), *sys.argv[2:]))
