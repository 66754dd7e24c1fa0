"""What a host of each era sends."""

import json
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from benchmarks.cases import Case, Era
from benchmarks.contenders import Endpoint
from benchmarks.rig import BenchmarkError, http

SESSION = "2025-11-25"
STATELESS = "2026-07-28"
INFO = {"name": "bench", "version": "1.0.0"}


@dataclass(frozen=True)
class Call:
    """A `tools/call` request, with `<id>` wherever its number goes."""

    headers: Mapping[str, str]
    body: str


def prepare_call(endpoint: Endpoint, case: Case, era: Era) -> Call:
    """Each session-era call gets a new session, so that its ids can start from 1."""
    name = endpoint.prefix + case.tool
    capabilities: dict[str, Any] = {"elicitation": {"form": {}, "url": {}}} if case.elicitation else {}
    params: dict[str, Any] = {"name": name, "arguments": {"message": "call <id>"}}
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream", **endpoint.headers}
    if era == "session":
        hello = {"protocolVersion": SESSION, "capabilities": capabilities, "clientInfo": INFO}
        session = post(endpoint.url, headers, message("initialize", id="hello", params=hello))
        headers |= {"MCP-Protocol-Version": SESSION} | ({"Mcp-Session-Id": session} if session else {})
        post(endpoint.url, headers, message("notifications/initialized"))
    else:
        headers |= {"MCP-Protocol-Version": STATELESS, "Mcp-Method": "tools/call", "Mcp-Name": name}
        params["_meta"] = {
            "io.modelcontextprotocol/protocolVersion": STATELESS,
            "io.modelcontextprotocol/clientCapabilities": capabilities,
            "io.modelcontextprotocol/clientInfo": INFO,
        }
    body = message("tools/call", id="<id>", params=params).replace('"<id>"', "<id>")
    # One call off the clock starts a cold upstream and waits out what the last run left in flight.
    post(endpoint.url, headers, body.replace("<id>", "0"))
    return Call(headers, body)


def message(method: str, **fields: object) -> str:
    return json.dumps({"jsonrpc": "2.0", "method": method, **fields}, separators=(",", ":"))


def post(url: str, headers: dict[str, str], body: str) -> str | None:
    """Send a message, and return the session id that its reply names."""
    try:
        with http.open(urllib.request.Request(url, body.encode(), headers), timeout=30) as reply:
            reply.read()
            session: str | None = reply.headers["Mcp-Session-Id"]
            return session
    except urllib.error.HTTPError as error:
        raise BenchmarkError(f"{body} got HTTP {error.code}: {error.read(500).decode(errors='replace')}") from error
    except OSError as error:
        raise BenchmarkError(f"{body} got no reply: {error}") from error
