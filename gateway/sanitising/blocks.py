"""Text blocks for a tool result."""

from typing import Any

from gateway.protocol.rawjson import Object, dig, encode


def text_block(text: str) -> Object:
    return {"type": "text", "text": text}


def with_text_for(structured: Any, blocks: list[Any]) -> list[Any]:
    """Structured content that is being dropped becomes text, unless the server sent text of its own."""
    if structured is None or any(dig(block, "type") == "text" for block in blocks):
        return blocks
    return [text_block(encode(structured).decode(errors="replace")), *blocks]
