"""Servers to put behind the gateway."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
NODE_MODULES = ROOT / "tests/node/node_modules"

READ = {"readOnlyHint": True}
WRITE = {"readOnlyHint": False, "destructiveHint": False}
READ_TOOLS = "echo reply fail big env remember recall progress hang release crash status forget log announce ask"
WRITE_TOOLS = "echo_write hang_write crash_write ask_write"

# Every way in which a server can be reached, as (era, transport).
DIALECTS = [(era, transport) for era in ("session", "stateless") for transport in ("stdio", "json", "sse")]
DIALECTS.append(("session", "http+sse"))


def tool(name, annotations=READ, **more):
    return {
        "name": name,
        "inputSchema": {"type": "object"},
        **({"annotations": annotations} if annotations else {}),
        **more,
    }


def need(reason):
    """Skips a test on a machine that lacks something. CI must lack nothing."""
    if reason:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    need(not shutil.which(name) and f"{name} is not installed")
    return shutil.which(name)


def node_server(name, *args):
    script = NODE_MODULES / "@modelcontextprotocol" / name / "dist/index.js"
    need(not script.exists() and "the Node test servers are not installed: run `npm ci --prefix tests/node`")
    return {"command": program("node"), "args": [str(script), *map(str, args)]}


class Puppet:
    """Drives puppet.py. `entry` is its place in a configuration."""

    def __init__(self, folder, era="stateless", transport="stdio", more_tools=(), **offered):
        self.folder, self.era, self.transport = folder, era, transport
        self.process, self.port = None, 0
        folder.mkdir(parents=True)
        listing = {"listChanged": True}
        self.offer = {
            "version": "1.0.0",
            "instructions": None,
            "capabilities": {
                "tools": listing,
                "prompts": listing,
                "resources": {**listing, "subscribe": True},
                "completions": {},
                "logging": {},
            },
            "tools": [
                *map(tool, READ_TOOLS.split()),
                *(tool(name, WRITE) for name in WRITE_TOOLS.split()),
                tool("destroy", None),
                *more_tools,
            ],
            "prompts": [{"name": "greet", "arguments": [{"name": "who"}]}],
            "resources": [{"uri": "note://shared", "name": "shared"}],
            "resourceTemplates": [],
        }
        self.change(**offered)
        self.command = [sys.executable, str(Path(__file__).with_name("puppet.py")), str(folder), era, transport]
        if transport == "stdio":
            self.entry = {"command": self.command[0], "args": self.command[1:]}
        else:
            self.start()
            self.entry = {"url": f"http://127.0.0.1:{self.port}/mcp"}

    def change(self, **offered):
        self.offer |= offered
        draft = self.folder / "offer.draft"
        draft.write_text(json.dumps(self.offer))
        draft.replace(self.folder / "offer.json")

    def change_tool(self, name, **fields):
        self.change(tools=[{**item, **fields} if item["name"] == name else item for item in self.offer["tools"]])

    def start(self):
        self.process = subprocess.Popen([*self.command, str(self.port)], stdout=subprocess.PIPE)
        self.port = int(self.process.stdout.readline())

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.communicate()
            self.process = None

    def seen(self, method=None, name=None):
        path = self.folder / "seen.jsonl"
        messages = [json.loads(line) for line in (path.read_text() if path.exists() else "").split("\n")[:-1]]
        return [
            message
            for message in messages
            if method in (None, message.get("method")) and name in (None, (message.get("params") or {}).get("name"))
        ]

    def calls(self, name):
        return self.seen("tools/call", name)
