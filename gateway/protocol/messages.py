"""Writing JSON-RPC messages."""

from typing import Any

from gateway.protocol.errors import RpcError
from gateway.protocol.rawjson import Object, encode


def request(request_id: Any, method: str, params: Object) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})


def notification(method: str, params: Object | None = None) -> bytes:
    if not params:
        return encode({"jsonrpc": "2.0", "method": method})
    return encode({"jsonrpc": "2.0", "method": method, "params": params})


def result(request_id: Any, body: Object) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "result": body})


def error(request_id: Any, failure: RpcError) -> bytes:
    return encode({"jsonrpc": "2.0", "id": request_id, "error": failure.body})
