"""Keeping a changed result true to its tool's `outputSchema`, as hosts refuse one that is not."""

from collections.abc import Callable
from typing import Any

from gateway.protocol.content import text_block, with_text_for
from gateway.protocol.rawjson import Object, elements, value_of

_EXPLANATION = (
    "The tool ran, but the gateway masked or cut part of its result, and the rest does not fit the tool's "
    "output schema. The call need not be repeated. What is left follows."
)


def fit_schema(result: Object, is_valid: Callable[[Any], bool]) -> None:
    """Leaves valid structured content, or makes the result an error that says why and keeps the text."""
    if "structuredContent" in result:
        if is_valid(value_of(result["structuredContent"])):
            return
    elif "content" not in result:
        # A question or a task: the result is still to come.
        return
    blocks = with_text_for(result.pop("structuredContent", None), elements(result.get("content")))
    if value_of(result.get("isError")) is not True:
        blocks.insert(0, text_block(_EXPLANATION))
    result.update(content=blocks, isError=True)
