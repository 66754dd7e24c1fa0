"""Whether a tool reads, writes or destroys. Never inferred from its name."""

from fnmatch import fnmatchcase
from typing import Any, Final

from gateway.config.section import ToolClass
from gateway.protocol.offer import Definition
from gateway.protocol.rawjson import dig

RANK: Final[dict[ToolClass, int]] = {"read": 0, "write": 1, "destructive": 2}


def class_of(tool: Definition, overrides: dict[str, ToolClass]) -> ToolClass:
    """An override by name wins, then the strictest override by glob, then the annotations."""
    name = tool["name"]
    if name in overrides:
        return overrides[name]
    if matched := [given for glob, given in overrides.items() if fnmatchcase(name.lower(), glob.lower())]:
        return max(matched, key=RANK.__getitem__)
    if _hint(dig(tool, "annotations", "readOnlyHint")) is True:
        return "read"
    return "write" if _hint(dig(tool, "annotations", "destructiveHint")) is False else "destructive"


def _hint(value: Any) -> Any:
    return {"true": True, "false": False}.get(value) if isinstance(value, str) else value
