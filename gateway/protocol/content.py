"""Making and editing the content blocks of a result."""

from collections.abc import Callable
from typing import Any

from gateway.protocol.rawjson import Object, dig, elements, encode, members, mentions


def edit_blocks(result: Object, marker: bytes, edit: Callable[[Object], Object]) -> None:
    """Applies `edit` to the blocks of a tool or prompt result, unless no block can hold `marker`."""
    if mentions(result.get("content"), marker):
        result["content"] = [edit(block) if (block := members(raw)) else raw for raw in elements(result["content"])]
    if mentions(result.get("messages"), marker):
        result["messages"] = messages = [members(raw) for raw in elements(result["messages"])]
        for message in messages:
            if block := members(message.get("content")):
                message["content"] = edit(block)


def text_block(text: str) -> Object:
    return {"type": "text", "text": text}


def with_text_for(structured: Any, blocks: list[Any]) -> list[Any]:
    """Structured content that is being dropped becomes text, unless the server sent text of its own."""
    if structured is None or any(dig(block, "type") == "text" for block in blocks):
        return blocks
    return [text_block(encode(structured).decode(errors="replace")), *blocks]
