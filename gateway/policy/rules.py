"""The rules that apply to one tool for one persona, and what they make of a call's arguments."""

import re
from typing import Any, NamedTuple

from gateway.catalog.classes import RANK
from gateway.catalog.entries import Entry
from gateway.config.expressions import Ambiguous, Condition, Undecidable, compile_condition
from gateway.config.guards import Rule
from gateway.config.problems import Location
from gateway.config.schema import Config
from gateway.config.section import ToolClass
from gateway.config.spelling import normalised
from gateway.policy.filters import compile_globs
from gateway.ports import Caller
from gateway.protocol.rawjson import Object, members

# What a rule may use as the name of an argument: a field that it selects, or a word in quotes.
_NAME = re.compile(r"""(?<=\.)\w+\b(?!\()|(?<=["'])[\w-]+(?=["'])""")
# The arguments taken whole, or by a name that is worked out.
_ALL_ARGUMENTS = re.compile(r"\bargs\b(?!\.\w+\b(?!\s*\())")


class Applied(NamedTuple):
    rule: Rule
    location: Location
    holds: Condition
    # The same condition with its text in NFC. It is `holds` itself if that changes nothing.
    holds_in_nfc: Condition
    # The names that the rule uses, by their folded case.
    names: dict[str, list[str]]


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
    holders: list[tuple[Location, tuple[Rule, ...], tuple[str, ...]]] = [
        (("servers", entry.server), config.servers[entry.server].rules, (entry.name,)),
        (("personas", persona), config.personas[persona].rules, entry.spellings),
    ]
    if entry.recipe:
        holders.append((entry.recipe.place(entry.server), entry.recipe.rules, (entry.name,)))
    return [
        _applied(rule, (*at, "rules", index))
        for at, rules, names in holders
        for index, rule in enumerate(rules)
        if entry.kind == "tools" and any(map(compile_globs(rule.tools).match, names))
    ]


def apply_rules(rules: list[Applied], caller: Caller, entry: Entry, arguments: Object) -> Finding:
    """Every rule runs. Those that set a class go first, so that the others see it; the strictest class wins."""
    if not rules:
        return Finding(entry.tool_class, None, None, None)
    declared = members(members(entry.definition.get("inputSchema")).get("properties"))
    try:
        spelling = _Spelling(arguments, declared)
    except ValueError as doubt:
        raise RuleFailed(rules[0].location, str(doubt)) from None
    about = {"name": caller.name, "persona": caller.persona, "roles": sorted(caller.roles)}
    variables = {
        "args": arguments,
        "caller": about,
        "tool": entry.exposed,
        "server": entry.server,
        "class": entry.tool_class,
    }

    def holds(applied: Applied) -> bool:
        """Rules only restrict, so one applies if it holds for any reading of the call, or either name of its tool."""
        for condition, args in spelling.readings_for(applied):
            read = variables if args is arguments else variables | {"args": args}
            if _holds(applied, condition, read) or (
                entry.is_renamed and _holds(applied, condition, read | {"tool": entry.qualified})
            ):
                return True
        return False

    def matching(*effects: str) -> list[Applied]:
        return [applied for applied in rules if applied.rule.then in effects and holds(applied)]

    classed_by, tool_class = None, entry.tool_class
    for candidate in RANK:
        if (found := matching(candidate)) and RANK[candidate] > RANK[tool_class]:
            classed_by, tool_class = found[0], candidate
    variables["class"] = tool_class
    return Finding(tool_class, classed_by, next(iter(matching("deny")), None), next(iter(matching("approve")), None))


def reads(rules: list[Applied], argument: str | None) -> bool:
    """Whether a rule may read this argument or, given None, any argument."""
    return any(
        _ALL_ARGUMENTS.search(applied.rule.when)
        or ("args" in applied.rule.when if argument is None else argument.casefold() in applied.names)
        for applied in rules
    )


def _applied(rule: Rule, location: Location) -> Applied:
    names: dict[str, list[str]] = {}
    for name in _NAME.findall(rule.when):
        names.setdefault(name.casefold(), []).append(name)
    holds, in_nfc = compile_condition(rule.when), normalised(rule.when)
    return Applied(rule, location, holds, holds if in_nfc == rule.when else compile_condition(in_nfc), names)


def _holds(applied: Applied, condition: Condition, variables: dict[str, Any]) -> bool:
    try:
        return condition(variables)
    except Undecidable as error:
        # Other rules see the class, so a guess at that could slip past one of them.
        if isinstance(error, Ambiguous) and applied.rule.then not in RANK:
            return True
        raise RuleFailed(applied.location, str(error)) from None


class _Spelling:
    """How a call's arguments are spelled. Raises ValueError if there is no telling what a server would read."""

    def __init__(self, arguments: Object, declared: Object) -> None:
        self._arguments = arguments
        self._declared = declared
        self._undeclared: set[str] = set()
        self._is_nfc = True
        self._survey(arguments, declared)

    def readings_for(self, applied: Applied) -> list[tuple[Condition, Object]]:
        """The call as written, and as it is to a server that ignores Unicode form or the letter case of keys."""
        renamed = {
            key: names[0]
            for key in self._undeclared
            if (names := applied.names.get(key.casefold())) and key not in names
        }
        each = [self._arguments]
        if renamed:
            each.append(_with_keys(self._arguments, renamed, self._declared))
        readings = [(applied.holds, arguments) for arguments in each]
        if not self._is_nfc or applied.holds_in_nfc is not applied.holds:
            readings += [(applied.holds_in_nfc, _in_nfc(arguments)) for arguments in each]
        return readings

    def _survey(self, value: Any, declared: Object) -> None:
        if isinstance(value, str):
            if "\0" in value:
                raise ValueError("an argument holds a NUL character")
            if not value.isascii() and normalised(value) != value:
                self._is_nfc = False
        elif isinstance(value, dict):
            # Go's JSON decoder matches keys in any letter case.
            spellings = {name.casefold(): name for name in declared}
            for name, item in value.items():
                if name not in declared:
                    if spellings.setdefault(name.casefold(), name) != name:
                        raise ValueError(f"{name[:64]!r} differs from another argument only in letter case")
                    self._undeclared.add(name)
                    self._survey(name, {})
                self._survey(item, {})
        elif isinstance(value, list):
            for item in value:
                self._survey(item, {})


def _with_keys(value: Any, renamed: dict[str, str], declared: Object) -> Any:
    if isinstance(value, dict):
        return {
            key if key in declared else renamed.get(key, key): _with_keys(item, renamed, {})
            for key, item in value.items()
        }
    return [_with_keys(item, renamed, {}) for item in value] if isinstance(value, list) else value


def _in_nfc(value: Any) -> Any:
    if isinstance(value, dict):
        return {normalised(key): _in_nfc(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_in_nfc(item) for item in value]
    return normalised(value) if isinstance(value, str) else value
