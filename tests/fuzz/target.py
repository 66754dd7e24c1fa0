"""What targets share: their register, a place to work in, and a second opinion on JSON."""

import importlib
import json
import os
import re
import tempfile
from collections.abc import Callable
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

# Divides an input into fields. It is never part of UTF-8.
APART = b"\xff"

_MODULES = ("wire", "results", "settings", "journal", "moving_in", "handles")
_targets = {}


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]


def target(*seeds):
    """A seed is bytes, text, or a tuple of fields."""

    def register(check):
        _targets[check.__name__] = Target(check, [_as_bytes(seed) for seed in seeds])
        return check

    return register


def all_targets():
    for module in _MODULES:
        importlib.import_module(f"tests.fuzz.{module}")
    return _targets


def fields(data, count):
    return [*data.split(APART, count - 1), *[b""] * count][:count]


def texts(data, count):
    return [field.decode(errors="replace") for field in fields(data, count)]


@contextmanager
def scratch():
    """An empty working folder that is also home, and no other variables: inputs name both files and variables."""
    with tempfile.TemporaryDirectory() as folder, chdir(folder), patch.dict(os.environ, {"HOME": folder}, clear=True):
        yield


def fresh_file(name, content):
    (path := Path(name).absolute()).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def leaves_scratch(path):
    return bool(re.search(r"^[/~]|\.\.|\$", path))


def names_a_file_elsewhere(value):
    return any(leaves_scratch(path) for text in strings_in(value) for path in text.split("file:")[1:])


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from strings_in(item)


class RepeatedKey(ValueError):
    pass


def strict_json(data):
    """The standard library's reading, less its leniencies."""

    def without_repeats(pairs):
        if len(found := dict(pairs)) < len(pairs):
            raise RepeatedKey
        return found

    def refuse(constant):
        raise ValueError(constant)

    try:
        return json.loads(bytes(data).decode(), object_pairs_hook=without_repeats, parse_constant=refuse)
    except RecursionError:
        raise ValueError("too deep") from None


def _as_bytes(seed):
    if isinstance(seed, tuple):
        return APART.join(map(_as_bytes, seed))
    return seed.encode() if isinstance(seed, str) else seed
