"""Serves the fixture over streamable HTTP on loopback, and prints its URL once it listens."""

import argparse
import warnings

import uvicorn
from mcp.shared.exceptions import MCPDeprecationWarning

from .app import build_app
from .eras import HOLDS


class AnnouncingServer(uvicorn.Server):
    async def startup(self, sockets=None):
        await super().startup(sockets)
        port = self.servers[0].sockets[0].getsockname()[1]
        print(f"http://127.0.0.1:{port}/mcp", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.conformance.server", description=__doc__)
    parser.add_argument("--port", type=int, default=0, help="0 picks a free port")
    parser.add_argument("--era", choices=HOLDS, default="both")
    options = parser.parse_args()
    # Logging is deprecated, but the suite still tests it.
    warnings.simplefilter("ignore", MCPDeprecationWarning)
    config = uvicorn.Config(
        build_app(options.era),
        host="127.0.0.1",
        port=options.port,
        log_level="warning",
        # Closing an idle connection could race with a client's reuse of it.
        timeout_keep_alive=600,
        timeout_graceful_shutdown=1,
    )
    AnnouncingServer(config).run()


if __name__ == "__main__":
    main()
