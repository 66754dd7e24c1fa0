"""A tool's arguments, from the command line."""

from collections.abc import Sequence

import msgspec
from msgspec import Raw

from gateway.catalog.entries import Entry
from gateway.catalog.written import typed
from gateway.config.problems import SetupError
from gateway.protocol.rawjson import decode, encode


def read_arguments(words: Sequence[str], entry: Entry | None) -> Raw:
    """One JSON object, or NAME=VALUE words, where a value is text if the tool's schema takes text."""
    if len(words) == 1 and words[0].lstrip().startswith("{"):
        try:
            decode(words[0])
        except msgspec.DecodeError as error:
            raise SetupError(f"The arguments are not valid JSON: {error}. Or write them as NAME=VALUE.") from None
        return Raw(words[0].encode())
    if stray := [word for word in words if "=" not in word]:
        raise SetupError(f"{stray[0]!r} is not an argument. Write NAME=VALUE, or give one JSON object.")
    written = dict(word.split("=", 1) for word in words)
    return Raw(encode(typed(entry and entry.definition.get("inputSchema"), written)))
