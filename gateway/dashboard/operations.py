"""An API operation, stated once: its route, its checks and its OpenAPI description all come from here."""

import inspect
import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from gateway import __version__
from gateway.config.people import Role
from gateway.config.problems import NotFound
from gateway.hosts.http import HttpRefusal
from gateway.ports import Caller
from gateway.protocol.rawjson import encode
from gateway.store.database import StoreUnavailable

MAX_BODY = 64 * 1024

Admit = Callable[[Request, tuple[Role, ...]], Awaitable[Caller]]


class Nothing(msgspec.Struct, forbid_unknown_fields=True):
    pass


@dataclass(frozen=True)
class Operation:
    method: str
    path: str
    # Any one of these will do. With none, any caller may.
    roles: tuple[Role, ...]
    summary: str
    # Takes the caller and an `inputs`: the path's parts, with the JSON body of a POST or else the query.
    run: Callable[[Caller, Any], Any]
    inputs: type[msgspec.Struct] = Nothing

    def route(self, admit: Admit) -> Route:
        async def serve(request: Request) -> Response:
            caller = await admit(request, self.roles)
            try:
                given = (
                    msgspec.json.decode(await read_body(request) or b"{}", type=dict)
                    if self.method == "POST"
                    else request.query_params
                )
                inputs = msgspec.convert({**given, **request.path_params}, self.inputs, strict=False)
            except (msgspec.MsgspecError, RecursionError, UnicodeError) as error:
                raise HttpRefusal(400, f"{error}. /api/openapi.json describes what this takes.") from None
            if self.method == "POST":
                # Its body can take any time to come, and their access may have ended meanwhile.
                caller = await admit(request, self.roles)
            answer = self.run(caller, inputs)
            if inspect.isawaitable(answer):
                answer = await answer
            return answer if isinstance(answer, Response) else Response(encode(answer), media_type="application/json")

        return Route(self.path, serve, methods=[self.method])


def status_for(error: Exception) -> int:
    if isinstance(error, HttpRefusal):
        return error.status
    return 404 if isinstance(error, NotFound) else 503 if isinstance(error, StoreUnavailable) else 400


async def read_body(request: Request) -> bytes:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY:
            raise HttpRefusal(413, f"The body is larger than {MAX_BODY // 1024} KiB.")
    return body


def openapi(operations: Sequence[Operation]) -> dict[str, Any]:
    paths: dict[str, dict[str, Any]] = {}
    for operation in operations:
        path = operation.path.replace(":path}", "}")
        paths.setdefault(path, {})[operation.method.lower()] = _described(operation, re.findall(r"\{(\w+)", path))
    return {
        "openapi": "3.1.0",
        "info": {"title": "Wicket", "version": __version__},
        "paths": paths,
        "security": [{"bearer": []}],
        "components": {"securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}}},
    }


def _described(operation: Operation, in_path: list[str]) -> dict[str, Any]:
    schema = msgspec.json.schema(operation.inputs)["$defs"][operation.inputs.__name__]
    fields, required = schema["properties"], schema["required"]
    described: dict[str, Any] = {
        "summary": operation.summary,
        "description": f"Needs the role {' or '.join(operation.roles)}." if operation.roles else "For any caller.",
        "parameters": [
            {"name": name, "in": "path" if name in in_path else "query", "required": name in required, "schema": field}
            for name, field in fields.items()
            if name in in_path or operation.method != "POST"
        ],
        "responses": {
            "200": {"description": operation.summary},
            "default": {"description": "An object whose `error` says why not."},
        },
    }
    if operation.method == "POST":
        properties = {name: field for name, field in fields.items() if name not in in_path}
        body = {
            "type": "object",
            "properties": properties,
            "required": [name for name in required if name in properties],
        }
        described["requestBody"] = {"content": {"application/json": {"schema": body}}}
    return described
