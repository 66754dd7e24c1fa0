"""Commands that show what the gateway offers and how it is doing."""

import sys
from pathlib import Path
from typing import Any

import click

from gateway.cli.common import (
    chosen_persona,
    config_option,
    json_option,
    load_setup,
    operator,
    persona_option,
    print_json,
    print_table,
    run,
    say,
)
from gateway.protocol.text import printable

_SUMMARY_LENGTH = 70


@click.command()
@config_option
@click.option("-p", "--persona", help="Only what this persona sees.")
@json_option
def tools(path: Path, persona: str | None, as_json: bool) -> None:
    """List the locked tools, and who may call each."""
    from gateway.pipeline.in_force import locked_policy

    setup = load_setup(path)
    policy, wanted = locked_policy(setup).policy, persona and chosen_persona(setup, persona)
    rows = []
    for entry in policy.catalog.tools:
        users = policy.users_of(entry)
        if not wanted or wanted in users:
            about = {"name": entry.exposed, "server": entry.server, "upstream_name": entry.name}
            classed = {"class": entry.tool_class, "classed_by_recipe": entry.classed_by}
            rows.append({**entry.shown, **about, **classed, "personas": users})
    if as_json:
        return print_json(rows)
    return print_table(
        ("TOOL", "CLASS", "PERSONAS", "DESCRIPTION"),
        ((row["name"], _class_in(row), ",".join(row["personas"]), _summary(row.get("description"))) for row in rows),
    )


@click.command()
@click.argument("tool")
@click.argument("arguments", nargs=-1, metavar="[JSON | NAME=VALUE...]")
@config_option
@persona_option
@json_option
def call(tool: str, arguments: tuple[str, ...], path: Path, persona: str | None, as_json: bool) -> None:
    """Call a tool under a persona's policy. The call is audited, and exits 1 if it fails."""
    from gateway.cli.calling import call_once, print_result

    setup = load_setup(path, "servers", "audit")
    result = run(call_once(setup, operator(setup, persona), tool, arguments))
    print_json(result) if as_json else print_result(result)
    sys.exit(1 if result.get("isError") is True else 0)


@click.command()
@config_option
@json_option
def status(path: Path, as_json: bool) -> None:
    """Show each running gateway and its servers. Exits 1 if none runs."""
    from gateway.config.loading import load_essentials
    from gateway.store.presence import running
    from gateway.store.state import open_state

    state = open_state(load_essentials(path)[0].config)
    gateways = running(state)
    if as_json:
        print_json(gateways)
    elif not gateways:
        say(
            f"No gateway is running on {'the cluster' if state.cluster else state.root}. Start one with `wicket serve`."
        )
    for gateway in () if as_json else gateways:
        title = "replica {name} at {address}" if "address" in gateway else "{serving} (pid {pid})"
        click.echo((title + ": sessions {sessions}, in flight {in_flight}").format_map(gateway))
        if gateway["audit_error"]:
            click.echo(f"Calls are refused, as the audit journal cannot be written: {gateway['audit_error']}")
        for failure in filter(None, (gateway.get("control_error"), *gateway.get("audit_behind", ()))):
            click.echo(printable(failure))
        for loop, failure in gateway.get("failing", {}).items():
            click.echo(f"The loop for {loop} is not working: {failure}.")
        for line in (gateway["config_error"] or "").splitlines():
            click.echo(printable(f"Not applied: {line}"))
        columns = ("name", "state", "version", "protocol", "tools", "connections", "restarts")
        print_table(
            ("SERVER", *map(str.upper, columns[1:])), ([server[c] for c in columns] for server in gateway["servers"])
        )
        for server in gateway["servers"]:
            drift = (f"drift: {change}" for change in server["drift"])
            for note in filter(None, (server["cause"], *drift, *server.get("changed_packages", ()))):
                click.echo(printable(f"{server['name']}: {note}"))
    sys.exit(0 if gateways else 1)


def _class_in(row: dict[str, Any]) -> str:
    return f"{row['class']}{' (recipe)' if row['classed_by_recipe'] else ''}"


def _summary(description: object) -> str:
    text = " ".join(str(description or "").split())
    return text if len(text) <= _SUMMARY_LENGTH else f"{text[: _SUMMARY_LENGTH - 3]}..."


COMMANDS = (tools, call, status)
