"""Commands that write or check the configuration."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gateway.cli.common import (
    chosen_persona,
    config_option,
    counted,
    json_option,
    load_setup,
    persona_option,
    print_json,
    say,
)
from gateway.cli.controls import with_controls
from gateway.config.problems import SetupError

if TYPE_CHECKING:
    from gateway.pipeline.controls import Controls


@click.command()
@config_option
def init(path: Path) -> None:
    """Write a starter configuration."""
    from importlib.resources import files

    try:
        with path.open("xb") as file:
            file.write(files("gateway.config").joinpath("starter.yaml").read_bytes())
    except FileExistsError:
        raise SetupError(f"{path} exists already. Edit it, or name another file with -c.") from None
    except OSError as error:
        raise SetupError(f"Cannot write {path}: {error.strerror}. Name another file with -c.") from None
    setup = load_setup(path)
    say(f"Wrote {path}. Add your servers to it, then run:")
    for step in (setup.command("lock"), f"{setup.command('key')} NAME --persona reader", setup.command("serve")):
        say(f"  {step}")


@click.command()
@config_option
@click.option(
    "--against", type=click.Path(path_type=Path), metavar="OLD.yaml", help="Also show who gains and loses what."
)
@json_option
def check(path: Path, against: Path | None, as_json: bool) -> None:
    """Check the configuration, the lock and the policy's tests, offline."""
    from gateway.cli.comparison import as_markdown, compare_with
    from gateway.pipeline.in_force import locked_policy
    from gateway.policy.explaining import failed_tests
    from gateway.policy.review import idle_patterns, unusable_tools

    try:
        setup = load_setup(path)
        policy = locked_policy(setup).policy
        changes = compare_with(against, setup, policy) if against else []
    except SetupError as error:
        if as_json:
            print_json({"ok": False, "errors": str(error).splitlines(), "warnings": []})
        raise
    config, errors = setup.config, list(map(setup.describe, failed_tests(policy)))
    warnings = [setup.describe(problem) for problem in (*setup.unset, *unusable_tools(policy), *idle_patterns(policy))]
    counts = {
        "server": len(config.enabled_servers),
        "tool": len(policy.catalog.tools),
        "persona": len(config.personas),
        "caller": len(config.callers),
        "test": len(config.tests),
    }
    if as_json:
        compared = {"changes": [{"change": item.change, **item._asdict()} for item in changes]} if against else {}
        print_json({"ok": not errors, "errors": errors, "warnings": warnings, **compared})
    else:
        for line in (*(f"warning: {warning}" for warning in warnings), *errors):
            say(line)
        if against:
            click.echo("\n".join(as_markdown(changes)))
        elif not errors:
            click.echo(f"{path} is valid: {', '.join(counted(number, noun) for noun, number in counts.items())}.")
    sys.exit(1 if errors else 0)


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print the script that completes wicket's commands in a shell."""
    from click.shell_completion import get_completion_class

    script = get_completion_class(shell)
    assert script
    click.echo(script(context.find_root().command, {}, "wicket", "_WICKET_COMPLETE").source())


@click.command()
@click.argument("name")
@config_option
@persona_option
@click.option("--role", "roles", multiple=True, type=click.Choice(["auditor", "approver"]), help="May be repeated.")
@click.option("--replace", is_flag=True, help="Give an existing caller a new key; the old one stops working.")
@click.option("--expires", metavar="WHEN", help="A duration such as 90d, or a date.")
@json_option
def key(
    name: str,
    path: Path,
    persona: str | None,
    roles: tuple[str, ...],
    replace: bool,
    expires: str | None,
    as_json: bool,
) -> None:
    """Make a key for a caller, show it once, and store its hash."""
    from gateway.config.editing import on_one_line
    from gateway.config.units import caller_name
    from gateway.identity.keys import hash_key, mint_key
    from gateway.store.config_file import change_section

    setup, minted = load_setup(path), mint_key()
    try:
        existing = setup.config.callers.get(caller_name(name))
        end = expires and _end_of(expires)
    except ValueError as error:
        raise SetupError(f"{error}.") from None
    if existing and not replace:
        raise SetupError(f"{name} has a key already. Add --replace to give them a new one in its place.")
    persona = chosen_persona(setup, persona or (existing.persona if existing else None))

    def add(callers: dict[str, Any]) -> None:
        if name not in callers:
            callers[name] = on_one_line({})
        callers[name].pop("key", None)
        callers[name].pop("expires", None)
        callers[name].update(
            {"persona": persona, "key_sha256": hash_key(minted)} | ({"roles": list(roles)} if roles else {})
        )
        if end:
            callers[name]["expires"] = end

    async def make_way(controls: "Controls", _: str) -> None:
        await controls.forget(name)
        if any((block["kind"], block["name"]) == ("caller", name) for block in await controls.blocks()):
            say(f"warning: {name} is blocked. The key works after `{setup.command('unblock')} caller {name}`.")

    if not existing and setup.config.state_dir.exists():
        with_controls(path, make_way, is_audited=False)
    change_section(setup, "callers", add)
    if as_json:
        return print_json({"caller": name, "persona": persona, "key": minted})
    say(f"The key for {name} ({persona}) is shown only this once; {path} has its hash.")
    return click.echo(minted)


def _end_of(when: str) -> str:
    from datetime import UTC, datetime, timedelta

    from gateway.config.units import parse_duration, parse_moment

    now = datetime.now(UTC)
    end = parse_moment(when) if "-" in when else now + timedelta(seconds=min(parse_duration(when), 10**10))
    if end <= now:
        raise ValueError(f"{when} is in the past. Give a later time")
    return end.isoformat(timespec="seconds")


COMMANDS = (init, check, key, completion)
