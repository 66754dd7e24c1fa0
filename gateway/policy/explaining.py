"""The decision on a call that nobody is making: for `explain`, policy tests, comparisons and replay."""

from collections.abc import Iterator

from gateway.catalog.entries import Entry
from gateway.catalog.written import typed
from gateway.config.problems import Location, Problem, choose_from
from gateway.config.schema import Config
from gateway.policy.decision import Decision, Policy
from gateway.policy.filters import compile_globs
from gateway.ports import Caller
from gateway.protocol.rawjson import Object


def caller_named(config: Config, name: str) -> Caller:
    return Caller(name, config.callers[name].persona, frozenset(config.callers[name].roles))


def find_tool(policy: Policy, name: str) -> Entry | None:
    return policy.find(None, "tools", name) or next(
        (tool for tool in policy.catalog.tools if name in tool.spellings), None
    )


def decide(policy: Policy, caller: Caller, tool: Entry, written: Object | None) -> Decision | None:
    """With no arguments, the decision for any valid ones; or None if rules make it depend on them."""
    if written is not None:
        arguments = typed(tool.definition.get("inputSchema"), written)
        return policy.decide_as_sent(caller, tool, arguments, arguments)[0]
    decision = policy.decide(caller.persona, tool)
    if decision.effect == "deny":
        return decision
    rules, held = policy.conditions_on(decision.persona, tool)
    if any(applied.rule.when != "true" for applied in rules) or decision.persona != caller.persona:
        return None
    return policy.apply_conditions(caller, tool, {}) if rules or held else decision


def exact_place(config: Config, tool: Entry, decision: Decision) -> Location:
    """Down to the pattern, where a list decided."""
    at = decision.location
    if len(at) != 3 or at[2] not in ("deny", "approve"):
        return at
    holder = config.servers[str(at[1])] if at[0] == "servers" else config.personas[str(at[1])]
    names = (tool.name,) if at[0] == "servers" else (*tool.spellings, tool.tool_class)
    matching = (n for n, glob in enumerate(getattr(holder, str(at[2]))) if any(map(compile_globs([glob]).match, names)))
    return (*at, *list(matching)[:1])


def failed_tests(policy: Policy) -> Iterator[Problem]:
    config = policy.config
    for index, test in enumerate(config.tests):
        field, name, known = (
            ("caller", test.caller, config.callers) if test.caller else ("persona", test.persona or "", config.personas)
        )
        tool, at = find_tool(policy, test.tool), ("tests", index)
        if name not in known:
            yield Problem((*at, field), f"there is no {field} {name!r}. {choose_from(name, known)}")
        elif tool is None:
            # Or a misspelt name would pass every test that expects a denial.
            names = [tool.exposed for tool in policy.catalog.tools]
            yield Problem((*at, "tool"), f"there is no tool {test.tool!r}. {choose_from(test.tool, names)}")
        else:
            decision = decide(
                policy, caller_named(config, name) if test.caller else Caller("test", name), tool, test.args
            )
            if decision is None:
                yield Problem(at, f"{test.tool} has rules, so the decision depends on its arguments. Add `args`.")
            elif decision.location == ("schema",):
                yield Problem((*at, "args"), f"these would be refused before any rule is tried. {decision.reason}")
            elif decision.effect != test.expect:
                yield Problem(
                    at,
                    f"{name} calling {test.tool}: expected {test.expect}, but {decision.effect} by {decision.rule}.",
                )
