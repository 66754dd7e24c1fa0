"""Cutting a tool result to size."""

from typing import Any

from gateway.config.secrets import marker
from gateway.protocol.content import text_block, with_text_for
from gateway.protocol.from_server import mend
from gateway.protocol.rawjson import Object, decode, elements, encode, members

CUT = "cut"

_ROOM_FOR_NOTICE = 256
_ALWAYS_KEPT = ("content", "isError", "resultType", "requestState")


def cap(result: Object, limit: int, seal: str = "") -> bool:
    """Cuts a result to about `limit` bytes, and says so in it. Clean it first: half a secret is not recognised."""
    size = len(encode(result))
    if size <= limit or not ("content" in result or "structuredContent" in result):
        return False
    blocks, structured = elements(result.get("content")), result.get("structuredContent")
    result["content"] = []
    losses = _drop_members(result, limit - _ROOM_FOR_NOTICE)
    if "structuredContent" not in result:
        blocks = with_text_for(structured, blocks)
    room = limit - _ROOM_FOR_NOTICE - len(encode(result))
    kept, shortened, mark = [], 0, marker(CUT, seal)
    for block in blocks:
        if len(encode(block)) > room:
            if (block := _shortened(block, room, mark)) is None:
                continue
            shortened += 1
        kept.append(block)
        room -= len(encode(block)) + 1
    if shortened:
        losses.append("the end of the text")
    if dropped := len(blocks) - len(kept):
        losses.append(f"{dropped} of {len(blocks)} content blocks")
    notice = f"{mark} This result had {size:,} bytes; the limit is {limit:,}. Left out: {', '.join(losses)}."
    result["content"] = [*kept, text_block(f"{notice} Ask for less at a time.")]
    return True


def _drop_members(result: Object, room: int) -> list[str]:
    """Drops whole members, largest first, until the rest fits: part of one would pass for all of it."""
    sizes = {key: len(encode({key: value})) - 1 for key, value in result.items() if key not in _ALWAYS_KEPT}
    excess = len(encode(result)) - room
    losses = set()
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        if excess <= 0:
            break
        del result[key]
        excess -= sizes[key]
        losses.add("the structured content" if key == "structuredContent" else "metadata")
    return sorted(losses)


def _shortened(item: Any, room: int, mark: str) -> Object | None:
    """A text block or text resource that fits. None for any other block, or if no text would be left."""
    block = members(item)
    holder = block
    if "resource" in block:
        holder = block["resource"] = members(block["resource"])
    literal = encode(holder.get("text"))
    holder["text"] = mark
    room -= len(encode(block))
    if room <= 0 or not literal.startswith(b'"'):
        return None
    holder["text"] = _start_of(literal, room) + mark
    return block


def _start_of(literal: bytes, size: int) -> str:
    """The text in the first bytes of a JSON string, stopping short of a split character or escape."""
    start = mend(literal[1:-1][: size + 12])[:size].decode(errors="ignore")
    while True:
        try:
            return str(decode(f'"{start}"'))
        except ValueError:
            start = start[:-1]
