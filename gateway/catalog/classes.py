"""Whether a tool reads, writes or destroys. Never inferred from its name."""

from fnmatch import fnmatchcase
from typing import Any, Final

from gateway.config.section import ToolClass
from gateway.protocol.offer import Definition
from gateway.protocol.rawjson import dig
from gateway.recipes.applying import AppliedRecipe

RANK: Final[dict[ToolClass, int]] = {"read": 0, "write": 1, "destructive": 2}


def class_of(tool: Definition, overrides: dict[str, ToolClass]) -> ToolClass:
    """An override wins over the annotations."""
    if given := class_given(tool, overrides):
        return given
    if _hint(dig(tool, "annotations", "readOnlyHint")) is True:
        return "read"
    return "write" if _hint(dig(tool, "annotations", "destructiveHint")) is False else "destructive"


def class_given(tool: Definition, overrides: dict[str, ToolClass]) -> ToolClass | None:
    """An override by name wins, then the strictest override by glob."""
    name = tool["name"]
    if name in overrides:
        return overrides[name]
    matched = [given for glob, given in overrides.items() if fnmatchcase(name.lower(), glob.lower())]
    return max(matched, key=RANK.__getitem__, default=None)


def class_by_recipe(tool: Definition, recipe: AppliedRecipe) -> ToolClass | None:
    """None where the operator or the annotations decide. A lower class holds only once the lock has it."""
    if class_given(tool, recipe.server.classify):
        return None
    reviewed = recipe.reviewed.classify.get(tool["name"], annotated := class_of(tool, {}))
    given = max(class_of(tool, recipe.shipped.classify), reviewed, key=RANK.__getitem__)
    return None if given == annotated else given


def _hint(value: Any) -> Any:
    return {"true": True, "false": False}.get(value) if isinstance(value, str) else value
