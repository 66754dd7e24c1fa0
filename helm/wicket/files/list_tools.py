"""`helm test`: an MCP request is refused without a key, and answered with one."""

import json
import os
import sys
from contextlib import closing
from http.client import HTTPConnection

ADDRESS, REVISION = os.environ["ADDRESS"], "2026-07-28"


def list_tools(credential):
    meta = {"io.modelcontextprotocol/protocolVersion": REVISION, "io.modelcontextprotocol/clientCapabilities": {}}
    request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": {"_meta": meta}}
    headers = {
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": REVISION,
        "Mcp-Method": "tools/list",
    }
    try:
        with closing(HTTPConnection(ADDRESS, timeout=30)) as connection:
            connection.request("POST", "/mcp", json.dumps(request), headers | credential)
            response = connection.getresponse()
            return response.status, response.read().decode()
    except OSError as error:
        sys.exit(f"Cannot reach {ADDRESS}: {error}. Check that the gateway's pods are ready.")


status, body = list_tools({})
if status != 401:
    sys.exit(f"A request without a key got {status}, not 401: {body}")
status, body = list_tools({"Authorization": f"Bearer {os.environ['ADMIN_KEY'].strip()}"})
if status == 401:
    sys.exit('The key was refused. Give a caller `key: "${ADMIN_KEY}"`, or set adminKey to a key that works.')
if status != 200 or "result" not in (answer := json.loads(body)):
    sys.exit(f"tools/list got {status}: {body}")
print(f"{ADDRESS} lists {len(answer['result']['tools'])} tools.")
