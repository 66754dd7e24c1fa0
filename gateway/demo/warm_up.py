"""A few real calls, so that the dashboard has something to show."""

import asyncio
from contextlib import suppress
from typing import Any

import httpx2

from gateway.config.schema import Config
from gateway.protocol.revisions import CLIENT_CAPABILITIES, CLIENT_INFO, PROTOCOL_VERSION, STATELESS

_CALLS: dict[str, list[tuple[str, dict[str, Any]]]] = {
    "demo-analyst": [
        ("tracker__search", {"query": "checkout"}),
        ("tracker__get_issue", {"number": 1}),
        ("tracker__get_issue", {"number": 2}),
        ("tracker__get_issue", {"number": 99}),
        ("tracker__close_issue", {"number": 1}),
        ("tracker__search", {"status": "urgent"}),
    ],
    "demo-engineer": [
        ("files__search", {"query": "roll"}),
        ("files__read_file", {"path": "runbooks/checkout.md"}),
        ("files__write_file", {"path": "README.md", "content": ""}),
        ("files__list_files", {}),
        ("tracker__delete_issue", {"number": 3}),
    ],
    "demo-admin": [
        ("deploy__check_deployment_policy", {"image": "shop/checkout:latest", "environment": "production"}),
        ("deploy__check_deployment_policy", {"image": "shop/checkout:1.4.2", "environment": "development"}),
    ],
}
_META = {PROTOCOL_VERSION: STATELESS, CLIENT_CAPABILITIES: {}, CLIENT_INFO: {"name": "wicket demo", "version": "1"}}


async def make_calls(config: Config, url: str) -> None:
    async def as_caller(key: str, calls: list[tuple[str, dict[str, Any]]]) -> None:
        headers = {"Authorization": f"Bearer {key}", "MCP-Protocol-Version": STATELESS, "Mcp-Method": "tools/call"}
        for name, arguments in calls:
            params = {"name": name, "arguments": arguments, "_meta": _META}
            body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
            # Its configuration may have been edited, and the demo is still of use without these.
            with suppress(httpx2.HTTPError):
                await client.post(f"{url}/mcp", json=body, headers=headers | {"Mcp-Name": name})

    keys = {name: holder.key for name, holder in config.callers.items() if holder.key and name in _CALLS}
    async with httpx2.AsyncClient(trust_env=False, timeout=30) as client:
        await asyncio.gather(*(as_caller(key, _CALLS[name]) for name, key in keys.items()))
