"""The part of a server's JSON Schema that can be enforced."""

from collections.abc import Iterator
from typing import Any, Final
from urllib.parse import unquote

import jsonschema_rs

from gateway.config.problems import Location, dotted
from gateway.protocol.rawjson import Object, decode, encode

# Keywords whose keys are names that the server chose, so that a property called "default" is no keyword.
NAMING: Final = frozenset(
    {"properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies"}
)
_NESTING = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "additionalItems", "contains"}
    | {"additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties", "contentSchema"}
)
_REFERRING = ("$ref", "$dynamicRef", "$recursiveRef")
# What would refuse more than its author meant once a sibling is gone.
_LEANS_ON = {
    "additionalProperties": {"properties", "patternProperties"},
    "items": {"prefixItems"},
}

# JSON Schema's types, by the names that programming languages give them.
TYPES: Final = {
    **{name: name for name in ("string", "integer", "number", "boolean", "array", "object", "null")},
    "str": "string",
    "int": "integer",
    "long": "integer",
    "float": "number",
    "double": "number",
    "bool": "boolean",
    "list": "array",
    "dict": "object",
}


def compiled(schema: Any) -> jsonschema_rs.Validator | None:
    try:
        # `format` is an annotation in JSON Schema 2020-12, and servers accept more than the strict formats.
        return jsonschema_rs.validator_for(
            decode(encode(schema)), validate_formats=False, offline=True, mask="the value"
        )
    except (ValueError, jsonschema_rs.ReferencingError):
        return None


def enforceable(schema: Object) -> tuple[jsonschema_rs.Validator, list[str]]:
    """A validator, and the places of the keywords that it ignores as unusable."""
    if validator := compiled(schema):
        return validator, []
    pruning = _Pruning(decode(encode(schema)))
    for step in (pruning.drop_unusable, pruning.drop_references):
        step()
        pruning.loosen()
        if validator := compiled(pruning.root):
            return validator, pruning.ignored
    return jsonschema_rs.validator_for({}), ["all of it"]


def respelled(schema: Object) -> Object | None:
    """A copy with `integer` for `int` and the like, or None if it has no such type."""
    copy: Object = decode(encode(schema))
    is_changed = False
    for _, item in subschemas(copy):
        written = item.get("type", [])
        names = written if isinstance(written, list) else [written]
        if (meant := [TYPES.get(str(name).lower(), name) for name in names]) != names:
            item["type"], is_changed = meant, True
    return copy if is_changed else None


def subschemas(schema: Any, at: Location = ()) -> Iterator[tuple[Location, Object]]:
    """The schema and each one inside it. A keyword that is removed on the way is not entered."""
    if isinstance(schema, dict):
        yield at, schema
        for keyword, value in list(schema.items()):
            if keyword in NAMING and isinstance(value, dict):
                for name, item in value.items():
                    yield from subschemas(item, (*at, keyword, name))
            elif keyword in _NESTING and isinstance(value, list):
                for index, item in enumerate(value):
                    yield from subschemas(item, (*at, keyword, index))
            elif keyword in _NESTING:
                yield from subschemas(value, (*at, keyword))


def target_of(root: Object, reference: Any) -> Any:
    """What a reference names within `root`, or None."""
    if not isinstance(reference, str):
        return None
    address, _, fragment = reference.partition("#")
    found: Any = root
    if address:
        found = next((item for _, item in subschemas(root) if str(item.get("$id")).rstrip("#") == address), None)
    if fragment and not fragment.startswith("/"):
        anchored = (item for _, item in subschemas(found))
        return next((item for item in anchored if fragment in (item.get("$anchor"), item.get("$dynamicAnchor"))), None)
    for step in unquote(fragment).split("/")[1:]:
        if isinstance(found, list):
            found = {str(index): item for index, item in enumerate(found)}
        found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
    return found if isinstance(found, dict | bool) else None


class _Pruning:
    """Takes keywords out of a schema, in such a way that it never refuses what it was meant to take."""

    def __init__(self, root: Object) -> None:
        self.root = root
        self.ignored: list[str] = []
        # By identity, the schemas that now take more than was written.
        self._loosened: dict[int, Object] = {}

    def drop_unusable(self) -> None:
        if "$schema" in self.root and not compiled({"$schema": self.root["$schema"]}):
            self._drop((), self.root, "$schema")
        dialect = {"$schema": self.root["$schema"]} if "$schema" in self.root else {}
        for at, schema in subschemas(self.root):
            for keyword in [keyword for keyword in schema if keyword not in _REFERRING]:
                value = schema[keyword]
                if keyword in NAMING and isinstance(value, dict):
                    for name in [
                        name for name in value if not compiled({**dialect, keyword: {name: _hollow(value[name])}})
                    ]:
                        self.ignored.append(dotted((*at, keyword, name)))
                        self._loosened[id(schema)] = schema
                        if keyword == "patternProperties":
                            del value[name]
                            schema["additionalProperties"] = True
                        else:
                            value[name] = {}
                    continue
                # In draft 4, `exclusiveMinimum` is valid only beside `minimum`.
                bounds = {bound: 0 for bound in ("minimum", "maximum") if bound in schema}
                if not compiled({**dialect, **bounds, keyword: _hollow(value) if keyword in _NESTING else value}):
                    self._drop(at, schema, keyword)
            for keyword, siblings in _LEANS_ON.items():
                if keyword in schema and any(dotted((*at, sibling)) in self.ignored for sibling in siblings):
                    self._drop(at, schema, keyword)
        for at, schema in subschemas(self.root):
            for keyword in _REFERRING:
                if keyword in schema and target_of(self.root, schema[keyword]) is None:
                    self._drop(at, schema, keyword)

    def drop_references(self) -> None:
        for at, schema in subschemas(self.root):
            for keyword in _REFERRING:
                if keyword in schema:
                    self._drop(at, schema, keyword)

    def loosen(self) -> None:
        """Under these keywords, a schema that takes more makes the whole take less."""
        for at, schema in list(subschemas(self.root)):
            for keyword, inner in (
                ("not", [schema.get("not")]),
                ("if", [schema.get("if")]),
                ("maxContains", [schema.get("contains")]),
                ("unevaluatedProperties", [schema]),
                ("unevaluatedItems", [schema]),
            ):
                if keyword in schema and self._holds_loosened(inner):
                    self._drop(at, schema, keyword)
            if "oneOf" in schema and self._holds_loosened(schema["oneOf"]):
                schema["allOf"] = [*schema.get("allOf", ()), {"anyOf": schema.pop("oneOf")}]

    def _holds_loosened(self, schemas: list[Any]) -> bool:
        waiting, seen = list(schemas), set()
        while waiting:
            for _, schema in subschemas(waiting.pop()):
                if id(schema) in self._loosened:
                    return True
                if id(schema) not in seen:
                    seen.add(id(schema))
                    waiting += [target_of(self.root, schema[keyword]) for keyword in _REFERRING if keyword in schema]
        return False

    def _drop(self, at: Location, schema: Object, keyword: str) -> None:
        del schema[keyword]
        self.ignored.append(dotted((*at, keyword)))
        if keyword != "$schema":
            self._loosened[id(schema)] = schema


def _hollow(value: Any) -> Any:
    """Without what its subschemas hold, as each is tried by itself."""
    if isinstance(value, list):
        return [_hollow(item) for item in value]
    return {} if isinstance(value, dict) else value
