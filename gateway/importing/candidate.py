"""A host's server on its way into the configuration."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from gateway.importing.hosts import Host

# As under `servers:`, with `${...}` in the configuration's own syntax.
ServerSettings = dict[str, Any]


class CannotImport(Exception):
    """The cause and the next step. It quotes no value, as any might be a secret."""


@dataclass
class Candidate:
    name: str
    host: Host
    settings: ServerSettings = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def with_values(settings: ServerSettings, change: Callable[[str, str], str]) -> ServerSettings:
    """Changes each value that may hold a variable or a secret. `change` is given its key or option too."""
    changed = settings | {key: change(key, settings[key]) for key in ("command", "url") if key in settings}
    if args := settings.get("args"):
        options = (option if option.startswith("-") else "arg" for option in ("", *args))
        changed["args"] = [change(option, arg) for option, arg in zip(options, args, strict=False)]
    for key in ("env", "headers"):
        if settings.get(key):
            changed[key] = {name: change(name, value or "") for name, value in settings[key].items()}
    return changed


def as_text(value: Any, key: str) -> str:
    if isinstance(value, str) and "\0" not in value:
        # json5 leaves an escaped surrogate pair in two halves.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, int | float):
        return json.dumps(value)
    raise CannotImport(f"`{key}` holds something other than text. Correct it in the host's file.")


def as_list(value: Any, key: str) -> list[str]:
    if not isinstance(value, list | None):
        raise CannotImport(f"`{key}` is not a list. Correct it in the host's file.")
    return [as_text(item, key) for item in value or ()]


def as_table(value: Any, key: str) -> dict[str, str]:
    if not isinstance(value, dict | None):
        raise CannotImport(f"`{key}` does not hold names with values. Correct it in the host's file.")
    return {name: as_text(item, key) for name, item in (value or {}).items() if item is not None}
