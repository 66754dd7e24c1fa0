"""The `wicket audit` commands that hold a policy against the calls on record."""

from collections import Counter
from pathlib import Path

import click

from gateway.cli.audit import filter_options, open_queries
from gateway.cli.common import (
    chosen_persona,
    config_option,
    counted,
    json_option,
    load_setup,
    persona_option,
    print_json,
    print_table,
    say,
)
from gateway.config.problems import SetupError


@click.command()
@filter_options
@json_option
def replay(path: Path, as_json: bool, **filters: str | None) -> None:
    """Show which recorded tool calls this configuration would decide differently, and which it cannot tell."""
    from gateway.pipeline.in_force import locked_policy
    from gateway.policy.replay import is_replayable, replayed

    policy, (queries, wanted, _) = (
        locked_policy(load_setup(path)).policy,
        open_queries(path, filters | {"method": "tools/call"}),
    )
    same, others = 0, Counter[tuple[str, ...]]()
    for record in filter(is_replayable, queries.export(wanted)):
        now = replayed(policy, record)
        verdict = ("unknown", now) if isinstance(now, str) else (now.effect, now.rule)
        if verdict[0] == record["decision"]:
            same += 1
        else:
            others[record["caller"], record["name"], record["decision"], *verdict] += 1
    columns = ("caller", "tool", "was", "now", "why", "calls")
    rows = [dict(zip(columns, (*key, count), strict=True)) for key, count in others.most_common()]
    different, unknown = (
        [row for row in rows if (row["now"] == "unknown") == is_unknown] for is_unknown in (False, True)
    )
    if as_json:
        print_json({"same": same, "different": different, "unknown": unknown})
        return
    if rows:
        print_table([column.upper() for column in columns], (list(row.values()) for row in (*different, *unknown)))
    untold = sum(count for key, count in others.items() if key[3] == "unknown")
    click.echo(f"{counted(same, 'call')} the same, {others.total() - untold:,} different, {untold:,} unknown.")


@click.command()
@config_option
@persona_option
@click.option("--since", metavar="TIME", default="30d", show_default=True, help="How far back use counts.")
@json_option
def suggest(path: Path, persona: str | None, since: str, as_json: bool) -> None:
    """Suggest the least access that covers the tools a persona really called."""
    from gateway.catalog.classes import RANK
    from gateway.pipeline.in_force import locked_policy

    setup = load_setup(path)
    name, policy = chosen_persona(setup, persona), locked_policy(setup).policy
    queries, wanted, _ = open_queries(path, {"since": since})
    called = {tool for personas, tool in queries.usage(wanted.since) if name in personas.split("+")}
    granted = [tool for tool in policy.catalog.tools if policy.decide(name, tool).effect == "allow"]
    used = [tool for tool in granted if not called.isdisjoint(tool.spellings)]
    if not used:
        raise SetupError(f"{name} has called none of its tools since {since}. Look further back with --since.")
    # A rule may have raised a call's class, which then needed that much access.
    ruled = (applied.rule.then for tool in used for applied in policy.conditions_on(name, tool)[0])
    needed = {*ruled, *(tool.tool_class for tool in used)}
    access = max(
        (item for item in RANK if item in needed and RANK[item] <= RANK[setup.config.personas[name].access]),
        key=RANK.__getitem__,
    )
    if as_json:
        print_json({"persona": name, "access": access, "allow": [tool.exposed for tool in used]})
        return
    say(f"{name} called {len(used)} of its {counted(len(granted), 'tool')}. It could have these settings:")
    click.echo("\n".join([f"access: {access}", "allow:", *(f"  - {tool.exposed}" for tool in used)]))


COMMANDS = (replay, suggest)
