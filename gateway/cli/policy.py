"""Commands that ask what a policy decides."""

from pathlib import Path

import click

from gateway.cli.common import (
    chosen_persona,
    config_option,
    json_option,
    load_setup,
    one_of,
    persona_option,
    print_json,
)
from gateway.config.problems import SetupError, choose_from
from gateway.environment import operator_name
from gateway.protocol.text import printable

_WHY = {
    "access": "the tool's class is above the persona's access",
    "servers": "the server is not among the persona's",
    "allow": "the tool is not in this list",
    "deny": "the tool is in this list",
    "approve": "the persona holds such calls for a person",
}


@click.command()
@click.argument("tool")
@click.argument("arguments", nargs=-1, metavar="[JSON | NAME=VALUE...]")
@config_option
@persona_option
@click.option("--caller", help="A caller with a key, in place of a persona.")
@json_option
def explain(
    tool: str, arguments: tuple[str, ...], path: Path, persona: str | None, caller: str | None, as_json: bool
) -> None:
    """Show the decision on a call, and the line that makes it. Nothing is run."""
    from gateway.cli.arguments import read_arguments
    from gateway.pipeline.in_force import locked_policy
    from gateway.policy import explaining
    from gateway.policy.decision import Decision
    from gateway.ports import Caller
    from gateway.protocol.rawjson import decode
    from gateway.recipes.applying import recipe_at

    if persona and caller:
        raise click.UsageError("Give --persona or --caller, not both.")
    setup = load_setup(path)
    config, policy = setup.config, locked_policy(setup).policy
    entry = explaining.find_tool(policy, tool)
    if entry is None:
        raise SetupError(
            f"There is no tool {tool!r}. {choose_from(tool, [item.exposed for item in policy.catalog.tools])}"
        )
    who = (
        explaining.caller_named(config, one_of("caller", caller, config.callers))
        if caller
        else Caller(operator_name(), chosen_persona(setup, persona))
    )
    if arguments:
        given = read_arguments(arguments, entry)
        decision: Decision | None = policy.decide_as_sent(who, entry, decode(given), given)[0]
    else:
        decision = explaining.decide(policy, who, entry, None)

    def place(location: tuple[str | int, ...]) -> str | None:
        if recipe := recipe_at(location):
            return f"recipe {recipe}"
        return f"{path}:{setup.document.line_of(location)}" if len(location) > 1 else None

    rules = [
        {"place": place(applied.location), "when": applied.rule.when, "then": applied.rule.then}
        for applied in policy.conditions_on(who.persona, entry)[0]
    ]
    answer = {
        "decision": "depends",
        "tool": entry.exposed,
        "class": entry.tool_class,
        "classed_by_recipe": entry.classed_by,
        "persona": who.persona,
        "rules": rules,
    }
    reason, where = "rules decide by the arguments; give some to see how", ""
    if decision:
        at = explaining.exact_place(config, entry, decision)
        reason = decision.reason or _WHY.get(str(decision.location[-1]) if len(decision.location) == 3 else "", "")
        reason = f"{reason} {decision.advice}" if decision.advice else reason
        if not reason and decision.effect == "deny" and recipe_at(at):
            reason = "the recipe denies the tool; to lift that, give its whole name in the server's `allow`"
        reason = reason or ("nothing in the persona rules it out" if decision.effect == "allow" else "")
        answer |= {
            "decision": decision.effect,
            "class": decision.tool_class or entry.tool_class,
            "rule": decision.rule,
            "place": place(at) or "",
        }
        where = "".join(f"{part}: " for part in (place(at), decision.rule) if part)
    if as_json:
        return print_json({**answer, "reason": reason})
    click.echo("{decision}: {persona} calling {tool} [{class}]".format_map(answer))
    for line in (
        f"{where}{reason}".removesuffix(": "),
        *("{place}: {then} when {when}".format_map(rule) for rule in rules if not decision),
        *([f"recipe {entry.classed_by}: it gives the tool the class {entry.tool_class}"] if entry.classed_by else []),
    ):
        click.echo(printable(f"  {line}"))
    return None


COMMANDS = (explain,)
