"""How a configuration would decide calls that are on record."""

import re
from typing import Any

from gateway.catalog.entries import Entry
from gateway.policy.decision import NOT_FOUND, Decision, Policy
from gateway.policy.explaining import caller_named
from gateway.policy.search_tools import OWN_NAMES
from gateway.ports import MAX_NAMES_RECORDED, Caller
from gateway.protocol.rawjson import encode

Record = dict[str, Any]

_ARGUMENTS = re.compile(r"\bargs\b(?:\.(\w+)\b(?!\())?")
_MASKED = "[REDACTED:"
_NO_KEY = Decision("deny", ("no_such_caller",))


def is_replayable(record: Record) -> bool:
    """A call that a limit, block, hook or schema refused says nothing of what policy decided."""
    rule = record.get("rule") or ""
    is_policy = rule.startswith(("personas.", "servers.", "not_found")) and not rule.endswith(
        (".rate_limit", ".concurrency")
    )
    return (
        is_policy
        and record.get("method") == "tools/call"
        and record.get("round", 1) == 1
        and record["name"] not in OWN_NAMES
    )


def replayed(policy: Policy, record: Record) -> Decision | str:
    """The decision, or why it cannot be told."""
    name, config = record["caller"], policy.config
    if name not in config.callers and ":" not in name:
        return _NO_KEY
    caller = caller_named(config, name) if name in config.callers else Caller(name, record["persona"])
    server, own_name = record.get("server"), record.get("upstream_name")
    if _MASKED in (own_name or record["name"]):
        return "the tool's name is masked"
    tool = (
        policy.tool_of(server, own_name)
        if server and own_name
        else policy.find(record.get("endpoint"), "tools", record["name"])
    )
    if tool is None:
        return NOT_FOUND
    each = [
        _as_one_persona(policy, Caller(name, one, caller.roles), tool, record)
        for one in policy.personas_of(caller.persona)
    ]
    for effect in ("allow", None, "approve"):
        for answer in each:
            if (answer.effect if isinstance(answer, Decision) else None) == effect:
                return answer
    return each[0] if each else policy.decide(caller.persona, tool)


def _as_one_persona(policy: Policy, caller: Caller, tool: Entry, record: Record) -> Decision | str:
    if (decision := policy.decide(caller.persona, tool)).effect == "deny":
        return decision
    sources = " ".join(applied.rule.when for applied in policy.conditions_on(caller.persona, tool)[0])
    names = record.get("arg_names", [])
    # A value that was cut or masked is not the value.
    values = {
        name: value
        for name, value in record.get("args", {}).items()
        if not re.search(rf'…"$|{re.escape(_MASKED)}', encode(value).decode())
    }
    for name in sorted((tool.fixed.keys() & names) - {*record.get("fixed_args", ())}):
        if name not in values:
            return f"{name} is fixed, and `audit_args` did not record what was given"
        if values[name] != tool.fixed[name]:
            return Decision("deny", ("schema",))
    values |= tool.fixed
    unknown = {name for name in names if name not in values}
    if len(names) >= MAX_NAMES_RECORDED or any(_MASKED in name for name in names):
        unknown.add("others")
    used = set(_ARGUMENTS.findall(sources))
    if missing := unknown if "" in used or (used and "others" in unknown) else unknown & used:
        return f"rules need {', '.join(sorted(missing))}, which `audit_args` did not record"
    if "roles" in sources and ":" in caller.name:
        return "rules need the caller's roles, which are not recorded"
    return policy.apply_conditions(caller, tool, values)
