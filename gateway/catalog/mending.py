"""Definitions in a form that clients take. The official ones refuse a whole list over one bad member."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Any

from gateway.catalog.schemas import TYPES, compiled, subschemas, target_of
from gateway.protocol.from_host import nests_too_deeply
from gateway.protocol.offer import Definition
from gateway.protocol.rawjson import Object, encode, members, value_of

# Gives a field's value as clients take it, or None to leave the field out.
Mend = Callable[[Any], Any]

_DIALECT = re.compile(r"https?://json-schema\.org/(draft/20(20-12|19-09)|draft-0[67])/schema#?")
_TIME = re.compile(r"\d{4}-\d\d-\d\dT([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d+)?(Z|[+-]([01]\d|2[0-3]):[0-5]\d)")
# What JavaScript takes in its Unicode mode, which allows no needless escape, stray bracket or inline flag.
_SET = r"\\[dDwWsS]|\\[pP]\{(?:[A-Z][a-z]?|\w+=\w+)\}"
_ESCAPE = r"\\(?:[bfnrtv0^$\\.*+?()\[\]{}|/]|c[A-Za-z]|x[0-9A-Fa-f]{2}|u[0-9A-Fa-f]{4}|u\{[0-9A-Fa-f]+\})"
_MEMBER = rf"(?:{_ESCAPE}|\\-|[^\\\]])"
_CLASS = rf"\[\^?+(?>(?:{_SET})(?!-[^\]])|{_MEMBER}-{_MEMBER}|{_MEMBER}(?!-[^\]]))*+\]"
_ATOM = rf"{_SET}|{_ESCAPE}|\\[1-9]|\\k<\w+>|{_CLASS}|[^\\\[\]{{}}(*+?|^$]"
_JAVASCRIPT_PATTERN = re.compile(
    rf"(?>\\[bB]|[|^$]|\((?:\?(?:[:=!]|<[=!]|<\w+>))?|(?:{_ATOM})(?:(?:[*+?]|\{{\d+(?:,\d*)?\}})\??)?)*+"
)


class _Unclear(Exception):
    """There is no telling what the definition means."""


class Mended:
    """One definition as hosts get it. `problem` is set if they cannot have it at all."""

    def __init__(self, kind: str, definition: Definition) -> None:
        self.definition = definition
        self.problem: str | None = None
        self.notes: list[str] = []
        try:
            if nests_too_deeply(definition):
                raise _Unclear("it nests too deeply")
            self.definition = _with_fields(definition, _FIELDS.get(kind, {}))
        except _Unclear as unclear:
            self.problem = str(unclear)
            return
        if kind == "tools":
            self.definition.setdefault("inputSchema", {"type": "object"})
        elif kind in ("templates", "resources"):
            self.definition.setdefault("name", definition["uri" if kind == "resources" else "uriTemplate"])
        self.notes = [
            f"its `{field}` is {'mended' if field in self.definition else 'left out'}"
            for field in definition | self.definition
            if field not in self.definition or self.definition[field] is not definition.get(field)
        ]


def _with_fields(holder: Object, fields: dict[str, Mend]) -> Object:
    """A copy, in which what needs no mending is the very same value."""
    mended = dict(holder)
    for field in holder.keys() & fields.keys():
        given = value_of(holder[field])
        if (value := fields[field](given)) is None:
            del mended[field]
        elif value is not given and encode(value) != encode(given):
            mended[field] = value
    return mended


def _of_type(wanted: type) -> Mend:
    return lambda value: value if type(value) is wanted else None


def _one_of(*choices: str) -> Mend:
    return lambda value: value if value in choices else None


def _object_of(fields: dict[str, Mend]) -> Mend:
    return lambda value: _with_fields(value, fields) if isinstance(value, dict) else None


def _list_of(mend: Mend) -> Mend:
    def each(value: Any) -> list[Any] | None:
        items = value if isinstance(value, list) else [value] if value else None
        return items and [item for item in map(mend, items) if item is not None]

    return each


_text = _of_type(str)


def _flag(value: Any) -> bool | None:
    return {"true": True, "false": False}.get(value) if isinstance(value, str) else _of_type(bool)(value)


def _meta(meta: Any) -> Object | None:
    return meta if isinstance(meta, dict) and not nests_too_deeply(meta) else None


def _icon(icon: Any) -> Object | None:
    if not isinstance(icon, dict) or not isinstance(icon.get("src"), str):
        return None
    return _with_fields(icon, {"mimeType": _text, "sizes": _list_of(_text), "theme": _one_of("light", "dark")})


def _prompt_argument(argument: Any) -> Object:
    if isinstance(argument, str):
        return {"name": argument}
    if not isinstance(argument, dict) or not isinstance(argument.get("name"), str):
        raise _Unclear("one of its arguments has no name")
    return _with_fields(argument, {"title": _text, "description": _text, "required": _flag})


def _priority(value: Any) -> Any:
    return value if isinstance(value, int | float | Decimal) and type(value) is not bool and 0 <= value <= 1 else None


def _time(value: Any) -> str | None:
    with suppress(TypeError, ValueError):
        if _TIME.fullmatch(value) and datetime.fromisoformat(value):
            return str(value)
    return None


def _input_schema(schema: Any) -> Object:
    if schema in (None, True, []):
        return {"type": "object"}
    if not isinstance(schema, dict) or "object" not in str(schema.get("type") or "object").lower():
        raise _Unclear("its `inputSchema` does not describe an object")
    return _with_fields(schema, _TOP_OF_SCHEMA) | {"type": "object"}


def _properties(properties: Any) -> Object | None:
    if not isinstance(properties, dict):
        if properties:
            raise _Unclear("the `properties` of its `inputSchema` are not an object")
        return None
    return {name: _property(item) for name, item in properties.items()}


def _property(schema: Any) -> Object:
    if isinstance(schema, str) and schema.lower() in TYPES:
        return {"type": TYPES[schema.lower()]}
    return schema if isinstance(schema, dict) else {"not": {}} if schema is False else {}


def _required(names: Any) -> list[str] | None:
    listed = _list_of(_text)(names) if isinstance(names, list | str) else None
    return listed and list(dict.fromkeys(listed))


def _output_schema(schema: Any) -> Object | None:
    """Results are as good without it, while a client would refuse those that a wrong guess did not fit."""
    if not isinstance(schema, dict) or not _DIALECT.fullmatch(str(schema.get("$schema", _LATEST))):
        return None
    if not compiled(schema) or not all(_ajv_takes(schema, item) for _, item in subschemas(schema)):
        return None
    return _with_fields(schema, _TOP_OF_SCHEMA)


def _ajv_takes(root: Object, schema: Object) -> bool:
    """Ajv, with which the TypeScript client compiles output schemas, refuses some that are valid."""
    patterns = [schema.get("pattern", ""), *members(schema.get("patternProperties"))]
    nullable, types = schema.get("nullable"), schema.get("type")
    return (
        all(_JAVASCRIPT_PATTERN.fullmatch(str(pattern)) for pattern in patterns)
        and schema.get("enum") != []
        and not any(key in ("id", "$async") or key.startswith(("formatM", "formatExclusive")) for key in schema)
        # One client holds every server's schemas, and two may not share an address.
        and (schema is root or "$id" not in schema)
        and ("$ref" not in schema or target_of(root, schema["$ref"]) not in (None, schema))
        and (
            "nullable" not in schema
            or (bool(types) and (nullable is True or (nullable is False and "null" not in str(types))))
        )
    )


_LATEST = "https://json-schema.org/draft/2020-12/schema"
_TOP_OF_SCHEMA: dict[str, Mend] = {"$schema": _text, "properties": _properties, "required": _required}
_COMMON: dict[str, Mend] = {"title": _text, "description": _text, "icons": _list_of(_icon), "_meta": _meta}
_HINTS: dict[str, Mend] = dict.fromkeys(("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"), _flag)
_RESOURCE: dict[str, Mend] = {
    **_COMMON,
    "name": _text,
    "mimeType": _text,
    "annotations": _object_of(
        {"audience": _list_of(_one_of("user", "assistant")), "priority": _priority, "lastModified": _time}
    ),
}
_FIELDS: dict[str, dict[str, Mend]] = {
    "tools": {
        **_COMMON,
        "inputSchema": _input_schema,
        "outputSchema": _output_schema,
        "annotations": _object_of({"title": _text, **_HINTS}),
        "execution": _object_of({"taskSupport": _one_of("forbidden", "optional", "required")}),
    },
    "prompts": {**_COMMON, "arguments": _list_of(_prompt_argument)},
    "templates": _RESOURCE,
    "resources": {**_RESOURCE, "size": _of_type(int)},
}
