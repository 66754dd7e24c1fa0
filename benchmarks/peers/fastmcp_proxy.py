"""FastMCP's proxy at its fastest: one connected client, JSON replies, uvloop, httptools and no access log."""

import argparse
import json

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
from fastmcp.server.providers.proxy import ProxyClient


async def serve(options: argparse.Namespace) -> None:
    target = options.server.get("url") or StdioTransport(**options.server)
    # Progress reaches a host only through a ProxyClient, which connects anew for each request, and only on an event stream.
    async with (ProxyClient if options.progress else Client)(target) as client:
        proxy = create_proxy(client)
        if options.port is None:
            return await proxy.run_stdio_async(log_level="warning", show_banner=False)
        return await proxy.run_http_async(
            host="127.0.0.1",
            port=options.port,
            json_response=not options.progress,
            log_level="warning",
            show_banner=False,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("server", type=json.loads)
    parser.add_argument("--port", type=int)
    parser.add_argument("--progress", action="store_true")
    uvloop.run(serve(parser.parse_args()))
