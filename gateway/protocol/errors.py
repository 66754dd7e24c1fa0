"""JSON-RPC errors, and the tool result that tells a model what went wrong."""

from typing import Any, Final, Self

from gateway.protocol.content import text_block
from gateway.protocol.rawjson import Object, value_of

PARSE_ERROR: Final = -32700
INVALID_REQUEST: Final = -32600
METHOD_NOT_FOUND: Final = -32601
INVALID_PARAMS: Final = -32602
INTERNAL_ERROR: Final = -32603
RESOURCE_NOT_FOUND: Final = -32002
HEADER_MISMATCH: Final = -32020
MISSING_CAPABILITY: Final = -32021
UNSUPPORTED_VERSION: Final = -32022
URL_ELICITATION_REQUIRED: Final = -32042


class RpcError(Exception):
    """An error response. `body` is the error object, with whatever else its sender put there."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.body: Object = {"code": code, "message": message}
        if data is not None:
            self.body["data"] = data

    @classmethod
    def received(cls, body: Object) -> Self:
        code = value_of(body.get("code"))
        error = cls(code if type(code) is int else INTERNAL_ERROR, str(value_of(body.get("message", ""))))
        error.body = {**body, **error.body}
        return error

    def with_code(self, code: int) -> "RpcError":
        return RpcError.received({**self.body, "code": code})


class MalformedMessage(RpcError):
    """A message that cannot be taken as it is. `request_id` is set when it could be read."""

    def __init__(self, code: int, message: str, data: Any = None, request_id: str | int | None = None) -> None:
        super().__init__(code, message, data)
        self.request_id = request_id


def method_not_found(method: str) -> RpcError:
    return RpcError(METHOD_NOT_FOUND, f"Method not found: {method[:100]}")


def tool_error(text: str) -> Object:
    return {"content": [text_block(text)], "isError": True}
