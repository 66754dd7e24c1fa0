"""FastMCP's proxy at its fastest: one connected client, JSON replies, uvloop, httptools and no access log."""

import json
import sys
from typing import Any

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy


async def serve(port: int, server: dict[str, Any]) -> None:
    async with Client(server.get("url") or StdioTransport(**server)) as client:
        await create_proxy(client).run_http_async(
            host="127.0.0.1", port=port, json_response=True, log_level="warning", show_banner=False
        )


if __name__ == "__main__":
    uvloop.run(serve(int(sys.argv[1]), json.loads(sys.argv[2])))
