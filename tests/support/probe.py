"""A server that reports what it can reach. It needs only the standard library, and doubles as a tiny package."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

HELD = []
TOOLS = {
    "read": lambda path: Path(path).read_text(),
    "write": lambda path: Path(path).write_text("written"),
    "rename": lambda path: os.rename(path, path + "-moved"),
    "connect": lambda port: socket.create_connection(("127.0.0.1", port), 5).close(),
    "processes": lambda: len([name for name in os.listdir("/proc") if name.isdigit()]),
    "env": lambda name: os.environ.get(name),
    "allocate": lambda mib: HELD.append(b"x" * (mib << 20)),
    "spawn": lambda count: HELD.extend(subprocess.Popen(["sleep", "600"]) for _ in range(count)),
    "dependency": lambda: __import__("tiny_dep").VERSION,
}


def call(name, arguments):
    try:
        return str(TOOLS[name](**arguments))
    except OSError as error:
        return f"refused: {error}"


def main():
    for line in sys.stdin:
        message = json.loads(line)
        method, params, result = message.get("method"), message.get("params"), {}
        if method == "initialize":
            info = {"name": "probe", "version": "1"}
            result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
        elif method == "tools/list":
            result = {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]}
        elif method == "tools/call":
            result = {"content": [{"type": "text", "text": call(params["name"], params.get("arguments") or {})}]}
        if "id" in message:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)


if __name__ == "__main__":
    main()
