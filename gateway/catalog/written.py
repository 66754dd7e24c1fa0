"""Arguments that were written as text, in the configuration or on a command line, given the types of their schema."""

from contextlib import suppress
from typing import Any

import msgspec

from gateway.catalog.schemas import compiled
from gateway.protocol.rawjson import Object, decode, dig


def typed(schema: Any, written: Object) -> Object:
    """A value stays text where the schema takes that. Otherwise `7` is a number, `true` a boolean, and so on."""
    return {
        name: value if _fits(schema, name, value) else _read(value, schema, name) for name, value in written.items()
    }


def _fits(schema: Any, name: str, value: Any) -> bool:
    declared = dig(schema, "properties", name)
    if declared is None:
        return False
    shared = {key: dig(schema, key) for key in ("$defs", "definitions") if dig(schema, key)}
    if validator := compiled({**shared, "allOf": [declared]}):
        return validator.is_valid(value)
    return isinstance(value, str) and dig(declared, "type") == "string"


def _read(value: Any, schema: Any, name: str) -> Any:
    if isinstance(value, dict):
        return typed(dig(schema, "properties", name), value)
    if isinstance(value, list):
        items = {"properties": {name: dig(schema, "properties", name, "items")}}
        return [typed(items, {name: item})[name] for item in value]
    with suppress(msgspec.DecodeError, TypeError):
        return decode(value)
    return value
