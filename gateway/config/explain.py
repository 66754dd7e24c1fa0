"""The schema's validation errors, in an operator's words."""

from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from gateway.config.problems import Location, Problem, choose_from
from gateway.config.schema import Config

_EXPECTED = {
    "dict_type": "a mapping of `key: value` lines",
    "model_type": "a mapping of `key: value` lines",
    "tuple_type": "a list, like [a, b]",
    "string_type": "text. Put it in quotes",
    "path_type": "a path",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "int_parsing": "a whole number",
    "int_type": "a whole number",
}


def explain(error: ValidationError, data: Any) -> Iterator[Problem]:
    """One problem for each place. Values are never quoted unless a validator chose to: they may be secrets."""
    seen: set[Location] = set()
    for detail in error.errors():
        kind = detail["type"]
        at = _in_file(detail["loc"], data)
        if kind == "missing":
            at = (*at, detail["loc"][-1])
            message = "this is required. Add it."
        elif kind == "extra_forbidden":
            message = f"unknown key. {choose_from(str(at[-1]), _keys_at(at[:-1]))}"
        elif kind == "value_error":
            message = f"{detail['ctx']['error']}."
        elif kind == "literal_error":
            message = f"must be {detail['ctx']['expected']}{', or a list' if at[-1] == 'roots' else ''}."
        elif kind in _EXPECTED:
            message = f"must be {_EXPECTED[kind]}."
        else:
            message = f"{detail['msg'].replace('Input should', 'must').replace('String should', 'must')}."
        if at not in seen:
            seen.add(at)
            yield Problem(at, message)


def _in_file(location: Location, data: Any) -> Location:
    """Drops the steps that pydantic adds for unions and keys."""
    for depth, step in enumerate(location):
        try:
            data = (None if isinstance(data, str) else data)[step]  # type: ignore[index]
        except (LookupError, TypeError):
            return location[:depth]
    return location


def _keys_at(location: Location) -> list[str]:
    section: type[BaseModel] = Config
    for step in location:
        field = section.model_fields.get(str(step))
        section = (field and _section_in(field.annotation)) or section
    return list(section.model_fields)


def _section_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_in, get_args(annotation))), None)
