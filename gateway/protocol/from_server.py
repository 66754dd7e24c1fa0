"""Reading what a server sends. Shallow, so that large results are never decoded."""

import re
from typing import Any

import msgspec
from msgspec import Raw

from gateway.protocol.framing import Oversized, id_at_either_end
from gateway.protocol.rawjson import as_utf8


class ServerMessage(msgspec.Struct):
    id: int | str | None = None
    method: str | None = None
    params: dict[str, Raw] | None = None
    result: dict[str, Raw] | None = None
    error: dict[str, Raw] | None = None


_decode = msgspec.json.Decoder(ServerMessage | list[ServerMessage]).decode

# Escaped backslashes and whole pairs are matched first, so that group 1 is only ever a lone half.
_SURROGATES = re.compile(
    rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\ud[89a-f][0-9a-f]{2})",
    re.IGNORECASE,
)
_IS_REQUEST = re.compile(rb'\s*\{[^{]*"method"\s*:')


def parse(data: bytes) -> list[ServerMessage]:
    """The messages in one frame: several if it is a batch. Raises ValueError if it is not JSON-RPC."""
    try:
        parsed = _decode_bounded(data)
    except ValueError:
        parsed = _decode_bounded(as_utf8(mend(data)))
    return parsed if isinstance(parsed, list) else [parsed]


def mend(data: bytes) -> bytes:
    """Puts U+FFFD for half a surrogate pair, which Node servers emit when they cut an emoji."""
    return _SURROGATES.sub(lambda match: rb"\ufffd" if match[1] else match[0], data)


def reply_id_of(frame: bytes | Oversized) -> int | None:
    """The id of a reply that cannot be parsed, so that its call fails at once."""
    ends = frame if isinstance(frame, Oversized) else Oversized(frame[:256], frame[-256:])
    return None if _IS_REQUEST.match(ends.head) else id_at_either_end(ends)


def _decode_bounded(data: bytes) -> Any:
    try:
        return _decode(data)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except msgspec.DecodeError as error:
        raise ValueError(str(error)) from None
