"""Reading what a host sends. Strict: a message that two parsers could read differently is refused."""

import json
from collections import Counter
from dataclasses import dataclass
from typing import Any, Final

import msgspec
from msgspec import Raw

from gateway.protocol.errors import INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR, MalformedMessage, RpcError
from gateway.protocol.framing import Oversized, id_at_either_end
from gateway.protocol.rawjson import Object, decode, elements, encode, members
from gateway.protocol.text import describe_size

MAX_DEPTH: Final = 128
MAX_BATCH: Final = 100
MAX_ID_LENGTH: Final = 1024

# Go's JSON decoder matches keys in any letter case, so "Name" would override the "name" that policy judged.
_ROUTING_KEYS = frozenset({"name", "arguments", "uri", "ref", "_meta", "task", "taskId", "inputResponses"})
_ROUTING_KEYS |= {"requestState"}
_FOLDED_ROUTING_KEYS = frozenset(key.casefold() for key in _ROUTING_KEYS)


class Request(msgspec.Struct, gc=False):
    """A request, or a notification when `id` is None. Policy reads `params`; `raw` is what is forwarded."""

    id: str | int | None
    method: str
    params: dict[str, Any]
    raw: Object
    meta: dict[str, Any]
    size: int
    # The `Mcp-Param-*` headers, for a request that must mirror its arguments in them.
    mirrored: dict[str, str] | None = None
    # Those of the HTTP request that carried it, only while tracing.
    headers: dict[bytes, bytes] | None = None


@dataclass(slots=True)
class Answer:
    """A host's response to a request that the gateway sent it."""

    id: str | int
    outcome: Object | RpcError


Message = Request | Answer


class _RawParams(msgspec.Struct):
    params: dict[str, Raw] | None = None


_raw_params = msgspec.json.Decoder(_RawParams).decode


def parse(data: bytes) -> Message | list[Message | MalformedMessage]:
    """One message, or a batch in which each bad member is replaced by its error."""
    value = _decode(data)
    if not isinstance(value, list):
        return _message(data, value)
    if not 0 < len(value) <= MAX_BATCH:
        raise MalformedMessage(INVALID_REQUEST, f"A batch holds from 1 to {MAX_BATCH} messages")
    batch: list[Message | MalformedMessage] = []
    for raw, member in zip(elements(Raw(data)), value, strict=True):
        try:
            batch.append(_message(bytes(raw), member))
        except MalformedMessage as error:
            batch.append(error)
    return batch


def too_large(limit: int, line: Oversized | None = None) -> MalformedMessage:
    problem = f"The request is larger than the limit of {describe_size(limit)}. Send less at a time."
    return MalformedMessage(INVALID_REQUEST, problem, request_id=id_at_either_end(line) if line else None)


def _decode(data: bytes) -> Any:
    try:
        return decode(data)
    except RecursionError:
        raise _too_deep(None) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise MalformedMessage(PARSE_ERROR, f"Parse error: {error}. Send well-formed JSON in UTF-8.") from None


def _message(data: bytes, value: Any) -> Message:
    if type(value) is not dict:
        raise MalformedMessage(INVALID_REQUEST, "A JSON-RPC message must be an object")
    message_id = value.get("id")
    if not (type(message_id) is int or (type(message_id) is str and len(message_id) <= MAX_ID_LENGTH)):
        if "id" in value:
            problem = f'"id" must be an integer, or a string of at most {MAX_ID_LENGTH} characters'
            raise MalformedMessage(INVALID_REQUEST, problem)
        message_id = None
    if value.get("jsonrpc") != "2.0":
        raise MalformedMessage(INVALID_REQUEST, '"jsonrpc" must be "2.0"', request_id=message_id)
    if len(data) > 2 * MAX_DEPTH and data.count(b"{") + data.count(b"[") > MAX_DEPTH and nests_too_deeply(value):
        raise _too_deep(message_id)
    # A repeated key is lost in decoding, and its quotes with it. Only then is the slow, exact check needed.
    again = encode(value)
    if again != data and data.count(b'"') + data.count(b"\\u0022") != again.count(b'"'):
        _refuse_duplicate_keys(data, message_id)

    method = value.get("method")
    if type(method) is str:
        return _request(data, message_id, method, value.get("params"))
    if "method" not in value and message_id is not None:
        if isinstance(value.get("error"), dict):
            return Answer(message_id, RpcError.received(value["error"]))
        if isinstance(value.get("result"), dict):
            return Answer(message_id, members(members(Raw(data))["result"]))
    raise MalformedMessage(INVALID_REQUEST, '"method" must be a string', request_id=message_id)


def _request(data: bytes, request_id: str | int | None, method: str, params: Any) -> Request:
    if params is None:
        return Request(request_id, method, {}, {}, {}, len(data))
    if type(params) is not dict:
        raise MalformedMessage(INVALID_PARAMS, '"params" must be an object', request_id=request_id)
    meta = params.get("_meta")
    if meta is None:
        meta = {}
    elif type(meta) is not dict:
        raise MalformedMessage(INVALID_PARAMS, '"params._meta" must be an object', request_id=request_id)
    for key in () if _ROUTING_KEYS.issuperset(params) else params:
        if key not in _ROUTING_KEYS and key.casefold() in _FOLDED_ROUTING_KEYS:
            problem = f"The parameter {key!r} differs from a standard one only in letter case. Correct or remove it."
            raise MalformedMessage(INVALID_PARAMS, problem, request_id=request_id)
    return Request(request_id, method, params, _raw_params(data).params or {}, meta, len(data))


def nests_too_deeply(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


def _too_deep(request_id: str | int | None) -> MalformedMessage:
    problem = f"The message nests deeper than {MAX_DEPTH} levels. Flatten it."
    return MalformedMessage(INVALID_REQUEST, problem, request_id=request_id)


def _refuse_duplicate_keys(data: bytes, request_id: str | int | None) -> None:
    def check(pairs: list[tuple[str, Any]]) -> None:
        if len(dict(pairs)) != len(pairs):
            key = Counter(key for key, _ in pairs).most_common(1)[0][0]
            problem = f"The key {key[:100]!r} appears twice in one object. Send it once."
            raise MalformedMessage(INVALID_REQUEST, problem, request_id=request_id)

    json.loads(data, object_pairs_hook=check, parse_int=str)
