"""`servers.NAME.tools:`."""

from typing import Any

from gateway.config.guards import Throttle
from gateway.config.units import Name, Size


class ToolSettings(Throttle):
    """By a tool's own name, or a glob. Rates and concurrency count every caller's calls together."""

    name: Name | None = None
    """What hosts see in place of its own name. The prefix still goes before it."""
    description: str | None = None
    """What hosts see in place of its own description."""
    args: dict[str, Any] = {}
    """Arguments that always have these values, and that hosts are not shown."""
    check_args: bool = True
    """`false` lets through arguments that the tool's schema refuses, except those that a rule reads."""
    max_result: Size | None = None
    """A longer result is cut, and says so."""
