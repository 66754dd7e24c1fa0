"""The HTTP headers that mirror a stateless request's body.

The SDK holds the rules. It is slow to import, so it is loaded only for the rare values and schemas that need it.
"""

import re
from collections.abc import Mapping
from typing import Any, Final

from gateway.protocol.errors import RpcError
from gateway.protocol.rawjson import Object, mentions

NAME_PARAMS: Final = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    "tasks/get": "taskId",
    "tasks/update": "taskId",
    "tasks/cancel": "taskId",
}
PARAM_PREFIX: Final = "mcp-param-"

_is_plain = re.compile(r"(?!=\?)[!-~]*").fullmatch


def wrap(value: str) -> str:
    if _is_plain(value):
        return value
    from mcp.shared.inbound import encode_header_value

    return encode_header_value(value)


def unwrap(value: str) -> str | None:
    if not value.startswith("=?"):
        return value
    from mcp.shared.inbound import decode_header_value

    return decode_header_value(value)


class MirroredParams:
    """The arguments that one tool's schema mirrors in `Mcp-Param-*` headers."""

    def __init__(self, schema: Any) -> None:
        self.problem: str | None = None
        self._schema = schema
        self._tokens: dict[tuple[str, ...], str] = {}
        if mentions(schema, b'"x-mcp-header"'):
            from mcp.shared.inbound import find_invalid_x_mcp_header, x_mcp_header_map

            self.problem = find_invalid_x_mcp_header(schema)
            self._tokens = {} if self.problem else x_mcp_header_map(schema)

    def check(self, arguments: Object, received: Mapping[str, str]) -> None:
        if self._tokens:
            from mcp.shared.inbound import validate_mcp_param_headers

            if rejection := validate_mcp_param_headers(self._schema, arguments, received):
                raise RpcError(rejection.code, rejection.message)

    def outbound(self, arguments: Object, received: dict[str, str] | None) -> dict[str, str] | None:
        """Headers rebuilt from the arguments, with those that the schema does not know passed on."""
        if not self._tokens:
            return received
        from mcp.shared.inbound import mcp_param_headers

        known = {PARAM_PREFIX + token.lower() for token in self._tokens.values()}
        unknown = {name: value for name, value in (received or {}).items() if name not in known}
        return unknown | mcp_param_headers(self._tokens, arguments)
