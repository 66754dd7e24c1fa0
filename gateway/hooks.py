"""The interface for your own code in the gateway. Subclass `Hook`, and name the class under `hooks:`."""

from dataclasses import dataclass
from typing import Any


@dataclass
class ToolCall:
    id: str
    caller: str
    persona: str
    tool: str
    server: str
    tool_class: str
    arguments: dict[str, Any]


class Denied(Exception):
    """Raise this in `before_call`. The caller is told its message."""


class Hook:
    """Methods run on the gateway's event loop, so they must not block. Each has 10 seconds."""

    async def before_call(self, call: ToolCall) -> None:
        """Runs once policy allows a call. Changes to `call.arguments` are judged again. Any exception denies."""

    async def after_call(self, call: ToolCall, outcome: str, result: dict[str, Any] | None) -> None:
        """Runs beside the answer, which it cannot change. `result` is sanitised."""

    async def upstream_up(self, server: str) -> None:
        """A server answers again."""

    async def upstream_down(self, server: str, cause: str) -> None:
        """A server was lost, or could not be reached."""

    async def drift(self, server: str, changes: list[str]) -> None:
        """A server differs from the lock."""
