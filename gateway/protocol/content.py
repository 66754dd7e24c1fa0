"""Editing the content blocks of a result, wherever its method keeps them."""

from collections.abc import Callable

from gateway.protocol.rawjson import Object, elements, members, mentions


def edit_blocks(result: Object, marker: bytes, edit: Callable[[Object], Object]) -> None:
    """Applies `edit` to the blocks of a tool or prompt result, unless no block can hold `marker`."""
    if mentions(result.get("content"), marker):
        result["content"] = [edit(block) if (block := members(raw)) else raw for raw in elements(result["content"])]
    if mentions(result.get("messages"), marker):
        result["messages"] = messages = [members(raw) for raw in elements(result["messages"])]
        for message in messages:
            if block := members(message.get("content")):
                message["content"] = edit(block)
