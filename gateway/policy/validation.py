"""Checking arguments against a locked schema, in words that let a model correct its call."""

from collections.abc import Callable
from functools import cached_property
from itertools import islice
from typing import Any

import jsonschema_rs

from gateway.catalog.schemas import enforceable, respelled, subschemas
from gateway.config.problems import dotted
from gateway.protocol.rawjson import Object, dig, members

_MAX_REPORTED = 5


class ArgumentCheck:
    """One schema, less the keywords that cannot be used, which `ignored` names."""

    def __init__(self, schema: Object) -> None:
        self._schema = schema
        self.validator, self.ignored = enforceable(schema)

    @cached_property
    def declared(self) -> set[str]:
        """The names of its arguments, with those in its branches and in what it may refer to."""
        return {
            name
            for at, schema in subschemas(self._schema)
            if "properties" not in at
            for name in members(schema.get("properties"))
        }

    @cached_property
    def with_types_respelled(self) -> "ArgumentCheck | None":
        """The check that its author meant, if the schema has a type such as `int`."""
        return ArgumentCheck(meant) if (meant := respelled(self._schema)) else None

    def objection(self, arguments: Any, only: Callable[[str | None], bool] | None = None) -> str | None:
        """`only` chooses the arguments whose values matter. It is given None for a fault of the whole."""
        if self.validator.is_valid(arguments):
            return None
        errors = self.validator.iter_errors(arguments)
        if only:
            errors = (error for error in errors if any(map(only, _arguments_at_fault(error))))
        return "; ".join(map(_describe, islice(errors, _MAX_REPORTED))) or None

    def not_plain_text(self, arguments: Object) -> Object:
        """The arguments that the schema does not declare as strings."""
        properties = members(self._schema.get("properties"))
        return {name: value for name, value in arguments.items() if dig(properties, name, "type") != "string"}

    def fits_without_undeclared(self, arguments: Object) -> bool:
        return self.validator.is_valid({name: value for name, value in arguments.items() if name in self.declared})


def _arguments_at_fault(error: jsonschema_rs.ValidationError) -> list[str | None]:
    if error.instance_path:
        return [str(error.instance_path[0])]
    return [] if error.kind.name == "required" else getattr(error.kind, "unexpected", [None])


def _describe(error: jsonschema_rs.ValidationError) -> str:
    field = dotted(error.instance_path)
    message = error.message[:300]
    if "anyOf" in message or "oneOf" in message:
        message += _alternatives(error)
    return f"{field[:200]}: {message}" if field else message


def _alternatives(error: jsonschema_rs.ValidationError) -> str:
    branches = getattr(error.kind, "context", None) or []
    reasons = [_describe(branch[0]) for branch in branches[:_MAX_REPORTED] if branch]
    return f" ({'; or '.join(reasons)})" if reasons else ""
