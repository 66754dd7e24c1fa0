"""JSON that is opened only as far as needed, so that what is not touched is forwarded byte for byte."""

import codecs
import re
from decimal import Decimal
from functools import cache
from typing import Any

import msgspec
from msgspec import Raw

from gateway.protocol.regex import Regex, compile_linear

# A JSON object whose values are each either decoded or still `Raw`.
Object = dict[str, Any]

encode = msgspec.json.Encoder(decimal_format="number").encode
# `float` reads 1e400 as infinity, where the default refuses the whole message.
decode = msgspec.json.Decoder(float_hook=float).decode
# For values that are encoded again: a float would round long decimals.
decode_exactly = msgspec.json.Decoder(float_hook=Decimal).decode
encode_canonically = msgspec.json.Encoder(decimal_format="number", order="sorted").encode

# From this length, RE2 finds a fragment sooner than `in` does, and needs no copy.
_LONG = 4096

_split_object = msgspec.json.Decoder(dict[str, Raw]).decode
_split_array = msgspec.json.Decoder(list[Raw]).decode


def value_of(item: Any) -> Any:
    """The decoded value, for reading."""
    if type(item) is not Raw:
        return item
    # What stays raw has been checked only for its syntax.
    try:
        return decode(item)
    except (ValueError, RecursionError):
        mended = as_utf8(bytes(item))
        return None if mended == bytes(item) else value_of(Raw(mended))


def as_utf8(data: bytes) -> bytes:
    if data.isascii():
        return data
    # In pieces, as decoded text can take four times the room.
    pieces = (data[start : start + _LONG] for start in range(0, len(data), _LONG))
    return b"".join(map(str.encode, codecs.iterdecode(pieces, "utf-8", "replace")))


def members(item: Any) -> Object:
    """A new one-level view of an object, for editing. Anything else has no members."""
    if type(item) is Raw:
        try:
            return _split_object(item)
        except msgspec.ValidationError:
            return {}
        except ValueError:
            # Keys are decoded, and one may not be UTF-8.
            return _split_object(as_utf8(bytes(item)))
    return dict(item) if isinstance(item, dict) else {}


def elements(item: Any) -> list[Any]:
    """A new one-level view of an array, for editing. Anything else has no elements."""
    if type(item) is Raw:
        try:
            return _split_array(item)
        except msgspec.ValidationError:
            return []
    return list(item) if isinstance(item, list) else []


def text_of(item: Any) -> str | None:
    value = value_of(item)
    return value if isinstance(value, str) else None


def dig(item: Any, *path: str) -> Any:
    """The decoded value at a path of object keys, or None."""
    for key in path:
        item = item.get(key) if isinstance(item, dict) else members(item).get(key)
    return value_of(item)


def mentions(item: Any, fragment: bytes) -> bool:
    """Whether the JSON text holds `fragment`: a cheap way to skip values that need no editing."""
    if type(item) is not Raw:
        return item is not None and fragment in encode(item)
    return fragment in bytes(item) if len(item) < _LONG else _finder_of(fragment).search(item) is not None


@cache
def _finder_of(fragment: bytes) -> Regex:
    return compile_linear(re.escape(fragment.decode()), bytewise=True)


def indented_lines(item: Any) -> list[str]:
    """For a person to read."""
    return msgspec.json.format(encode(item), indent=2).decode().split("\n")
