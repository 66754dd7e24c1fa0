"""Arguments in the wrong form, such as "10" for a number, put in the one form that their schema leaves."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any, NamedTuple

import jsonschema_rs
import msgspec
from msgspec import Raw

from gateway.config.problems import Location
from gateway.protocol import messages
from gateway.protocol.errors import MalformedMessage
from gateway.protocol.from_host import Request, parse
from gateway.protocol.rawjson import Object, decode, elements, members

# Text may hold an object whose members are text in their turn.
_MAX_ROUNDS = 4
# For each round. Arguments with more faults than this are refused for the rest.
_MAX_FAULTS = 2000

# By its place, the JSON that replaces a value, or None to leave the value out.
_Edits = dict[Location, bytes | None]


class Arguments(NamedTuple):
    """A call's arguments twice over: policy reads `values`, and `raw` is what is forwarded."""

    values: Object
    raw: Any


def converted(validator: jsonschema_rs.Validator, given: Arguments, *, drops_null: bool) -> Arguments:
    """Only a value that the schema refuses is touched. If there is none to convert, this is `given` itself."""
    # What cannot be converted is judged as it stands.
    with suppress(MalformedMessage, ValueError, RecursionError):
        for _ in range(_MAX_ROUNDS):
            errors = islice(validator.iter_errors(given.values), _MAX_FAULTS)
            edits = _merged(_cure(error, given.values, drops_null) or {} for error in errors)
            if not edits:
                break
            given = _read_again(_edited(given.raw, edits))
    return given


def without(given: Arguments, names: Iterable[str]) -> Arguments:
    if not (unwanted := given.values.keys() & names):
        return given
    values, raw = ({key: item for key, item in members(form).items() if key not in unwanted} for form in given)
    return Arguments(values, raw)


def with_text_read(value: Any) -> Any:
    """As a server reads it that takes JSON text for the value that it spells."""
    if isinstance(value, dict):
        return {key: with_text_read(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_text_read(item) for item in value]
    return with_text_read(decode(text)) if isinstance(value, str) and (text := _json_in(value)) else value


def _cure(error: jsonschema_rs.ValidationError, arguments: Object, drops_null: bool) -> _Edits | None:
    """The edits that answer one error, or None if no edits do, or several would."""
    at: Location = ()
    value: Any = arguments
    for step in error.instance_path:
        # The validator gives a key made of digits as a number.
        key = str(step) if isinstance(value, dict) else step
        if isinstance(value, dict) and key not in value:
            return None
        at, value = (*at, key), value[key]
    if value is None:
        # In a list or a map, null is data. Only a declared property can be optional.
        is_declared = ("properties", str(at[-1])) in pairwise(map(str, error.evaluation_path))
        return {at: None} if drops_null and is_declared and isinstance(at[-1], str) else None
    details: Object = dict(error.kind.as_dict())
    if error.kind.name in ("anyOf", "oneOf"):
        cures = list(_cures_of(details.get("context", ()), arguments, drops_null))
        return cures[0] if cures and all(cure == cures[0] for cure in cures) else None
    if isinstance(value, str) and (text := _json_in(value)) and _is_wanted(decode(text), details):
        return {at: text}
    return None


def _cures_of(branches: Iterable[list[Any]], arguments: Object, drops_null: bool) -> Iterator[_Edits]:
    for errors in branches:
        cures = [_cure(error, arguments, drops_null) for error in errors[:_MAX_FAULTS]]
        if None not in cures:
            yield _merged(filter(None, cures))


def _merged(each: Iterable[_Edits]) -> _Edits:
    return {at: text for edits in each for at, text in edits.items()}


def _json_in(text: str) -> bytes | None:
    """The JSON that the text spells, on one line and with its digits as written, unless that is text again."""
    with suppress(ValueError, RecursionError):
        spelled = text.lower() if text in ("True", "False") else text
        if not isinstance(decode(spelled), str):
            return msgspec.json.format(spelled.encode(), indent=-1)
    return None


def _is_wanted(value: Any, details: Object) -> bool:
    if "types" in details:
        return jsonschema_rs.is_valid({"type": details["types"]}, value)
    options = [details["expected_value"]] if "expected_value" in details else details.get("options", [])
    return value in options


def _edited(raw: Any, edits: _Edits) -> Any:
    """Opens only what holds an edit, so that the rest stays byte for byte."""
    within: dict[Any, _Edits] = {}
    for at, text in edits.items():
        within.setdefault(at[0], {})[at[1:]] = text
    opened: Any = members(raw) or elements(raw)
    for key, inner in within.items():
        if () not in inner:
            opened[key] = _edited(opened[key], inner)
        elif (text := inner[()]) is None:
            del opened[key]
        else:
            opened[key] = Raw(text)
    return opened


def _read_again(raw: Object) -> Arguments:
    """As a host's own message is read, so that JSON which came as text can hide no repeated key or deep nesting."""
    request = parse(messages.request(0, "tools/call", {"arguments": raw}))
    assert isinstance(request, Request)
    return Arguments(request.params["arguments"], request.raw["arguments"])
