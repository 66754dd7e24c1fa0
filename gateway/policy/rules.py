"""The rules that apply to one tool for one persona, and what they make of a call's arguments."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from gateway.catalog.classes import RANK
from gateway.catalog.entries import Entry
from gateway.config.expressions import Condition, Undecidable, compile_condition
from gateway.config.guards import Rule
from gateway.config.problems import Location
from gateway.config.schema import Config
from gateway.config.section import ToolClass
from gateway.policy.filters import compile_globs
from gateway.ports import Caller
from gateway.protocol.rawjson import Object, members


class Applied(NamedTuple):
    rule: Rule
    location: Location
    holds: Condition


class Finding(NamedTuple):
    tool_class: ToolClass
    # The rule that gave it that class, if one did.
    classed_by: Applied | None
    denied_by: Applied | None
    held_by: Applied | None


class RuleFailed(Exception):
    def __init__(self, location: Location, cause: str) -> None:
        super().__init__(cause)
        self.location = location


def rules_for(config: Config, persona: str, entry: Entry) -> list[Applied]:
    holders = (
        (("servers", entry.server), config.servers[entry.server].rules, (entry.name,)),
        (("personas", persona), config.personas[persona].rules, entry.spellings),
    )
    return [
        Applied(rule, (*at, "rules", index), compile_condition(rule.when))
        for at, rules, names in holders
        for index, rule in enumerate(rules)
        if entry.kind == "tools" and any(map(compile_globs(rule.tools).match, names))
    ]


def apply_rules(rules: list[Applied], caller: Caller, entry: Entry, arguments: Object) -> Finding:
    """Every rule runs. Those that set a class go first, so that the others see it; the strictest class wins."""
    if not rules:
        return Finding(entry.tool_class, None, None, None)
    declared = members(members(entry.definition.get("inputSchema")).get("properties"))
    if doubt := next(_doubts(arguments, declared), None):
        raise RuleFailed(rules[0].location, doubt)
    about = {"name": caller.name, "persona": caller.persona, "roles": sorted(caller.roles)}
    variables = {
        "args": arguments,
        "caller": about,
        "tool": entry.exposed,
        "server": entry.server,
        "class": entry.tool_class,
    }

    def holds(applied: Applied) -> bool:
        """Rules only restrict, so one that holds under a tool's old name or its new one applies."""
        return _holds(applied, variables) or (
            entry.is_renamed and _holds(applied, variables | {"tool": entry.qualified})
        )

    def matching(*effects: str) -> list[Applied]:
        return [applied for applied in rules if applied.rule.then in effects and holds(applied)]

    classed_by, tool_class = None, entry.tool_class
    for candidate in RANK:
        if (found := matching(candidate)) and RANK[candidate] > RANK[tool_class]:
            classed_by, tool_class = found[0], candidate
    variables["class"] = tool_class
    return Finding(tool_class, classed_by, next(iter(matching("deny")), None), next(iter(matching("approve")), None))


def _holds(applied: Applied, variables: dict[str, Any]) -> bool:
    try:
        return applied.holds(variables)
    except Undecidable as error:
        raise RuleFailed(applied.location, str(error)) from None


def _doubts(value: Any, declared: Object) -> Iterator[str]:
    """Why a rule and the server could read these arguments differently."""
    if isinstance(value, str) and "\0" in value:
        yield "an argument holds a NUL character"
    elif isinstance(value, dict):
        # Go's JSON decoder matches keys in any letter case.
        spellings = {name.casefold(): name for name in declared}
        for name, item in value.items():
            if name not in declared and spellings.setdefault(name.casefold(), name) != name:
                yield f"{name[:64]!r} differs from another argument only in letter case"
            yield from _doubts([name, item], {})
    elif isinstance(value, list):
        for item in value:
            yield from _doubts(item, {})
