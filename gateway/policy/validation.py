"""Checking arguments against a locked schema, in words that let a model correct its call."""

from itertools import islice
from typing import Any

import jsonschema_rs

from gateway.config.problems import dotted
from gateway.protocol.rawjson import decode, encode

_MAX_REPORTED = 5


class ArgumentCheck:
    def __init__(self, schema: Any) -> None:
        self.problem: str | None = None
        try:
            # `format` is an annotation in JSON Schema 2020-12, and servers accept more than the strict formats.
            self._validator = jsonschema_rs.validator_for(
                {} if schema is None else decode(encode(schema)), validate_formats=False, offline=True, mask="the value"
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            self.problem = f"its input schema cannot be used: {str(error).splitlines()[0][:200]}"

    def objection(self, arguments: Any) -> str | None:
        if self.problem:
            return self.problem
        if self._validator.is_valid(arguments):
            return None
        errors = islice(self._validator.iter_errors(arguments), _MAX_REPORTED)
        return "; ".join(_describe(error) for error in errors)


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
