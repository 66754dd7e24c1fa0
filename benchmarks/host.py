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
POST = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
ECHOED = '"call <id>"'
FILTERS = [
    {"field": name, "op": "has", "values": ["open", "in review", "Größe"]} for name in ("state", "label", "title")
]


@dataclass(frozen=True)
class Call:
    """A request, with `<id>` wherever its number goes, and pieces that its reply must hold."""

    headers: Mapping[str, str]
    body: str
    expected: tuple[str, ...]


def request_for(endpoint: Endpoint, case: Case) -> tuple[str, dict[str, Any], tuple[str, ...]]:
    params: dict[str, Any] = {"name": endpoint.prefix + case.work, "arguments": {"message": "call <id>"}}
    match case.work:
        case "list":
            return "tools/list", {}, (f'tool_{case.stage.more_tools - 1}"',)
        case "resource":
            return "resources/read", {"uri": f"{endpoint.uri_prefix}echo://note"}, ('"A note"',)
        case "prompt":
            return "prompts/get", params, (ECHOED,)
        case "progress":
            events = ('"of <id>"', '"step 3"') if endpoint.relays_progress else ()
            return "tools/call", params | {"_meta": {"progressToken": "of <id>"}}, (ECHOED, *events)
        case "report":
            params["arguments"] |= {"filters": FILTERS, "limit": 20}
            return "tools/call", params, (ECHOED, '"rows"')
    return "tools/call", params, (ECHOED,)


def hello(capabilities: Mapping[str, Any]) -> str:
    params = {"protocolVersion": SESSION, "capabilities": capabilities, "clientInfo": INFO}
    return message("initialize", id="hello", params=params)


def envelope(capabilities: Mapping[str, Any]) -> dict[str, Any]:
    fields = {"protocolVersion": STATELESS, "clientCapabilities": capabilities, "clientInfo": INFO}
    return {f"io.modelcontextprotocol/{name}": value for name, value in fields.items()}


def open_session(endpoint: Endpoint, capabilities: Mapping[str, Any]) -> dict[str, str]:
    """The headers of its requests."""
    headers = {**POST, **endpoint.headers}
    session = post(endpoint.url, headers, hello(capabilities))
    headers |= {"MCP-Protocol-Version": SESSION} | ({"Mcp-Session-Id": session} if session else {})
    post(endpoint.url, headers, message("notifications/initialized"))
    return headers


def prepare_call(endpoint: Endpoint, case: Case, era: Era) -> Call:
    """Each session-era call gets a new session, so that its ids can start from 1."""
    method, params, expected = request_for(endpoint, case)
    capabilities: dict[str, Any] = {"elicitation": {"form": {}, "url": {}}} if case.elicitation else {}
    if era == "session":
        headers = open_session(endpoint, capabilities)
    else:
        headers = {**POST, **endpoint.headers, "MCP-Protocol-Version": STATELESS, "Mcp-Method": method}
        if name := params.get("name") or params.get("uri"):
            headers["Mcp-Name"] = name
        params["_meta"] = params.get("_meta", {}) | envelope(capabilities)
    body = message(method, id="<id>", params=params).replace('"<id>"', "<id>")
    # One call off the clock starts a cold upstream and waits out what the last run left in flight.
    post(endpoint.url, headers, body.replace("<id>", "0"))
    return Call(headers, body, expected)


def message(method: str, **fields: object) -> str:
    return json.dumps({"jsonrpc": "2.0", "method": method, **fields}, separators=(",", ":"), ensure_ascii=False)


def post(url: str, headers: dict[str, str], body: str) -> str | None:
    """Send a message, and return the session id that its reply names."""
    try:
        with http.open(urllib.request.Request(url, body.encode(), headers), timeout=120) as reply:
            reply.read()
            session: str | None = reply.headers["Mcp-Session-Id"]
            return session
    except urllib.error.HTTPError as error:
        raise BenchmarkError(f"{body} got HTTP {error.code}: {error.read(500).decode(errors='replace')}") from error
    except OSError as error:
        raise BenchmarkError(f"{body} got no reply: {error}") from error
