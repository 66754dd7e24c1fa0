"""Commands that write or check the configuration."""

import sys
from pathlib import Path

import click

from gateway.cli.common import (
    config_option,
    counted,
    json_option,
    load_setup,
    print_json,
    run,
    say,
)
from gateway.config.problems import SetupError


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
    from gateway.app import rehearse
    from gateway.cli.comparison import as_markdown, compare_with
    from gateway.pipeline.in_force import locked_policy
    from gateway.policy.explaining import failed_tests
    from gateway.policy.review import idle_patterns, unusable_tools

    try:
        setup = load_setup(path)
        in_force = locked_policy(setup)
        policy, doubts = in_force.policy, [*setup.unset, *run(rehearse(in_force))]
        changes = compare_with(against, setup, policy) if against else []
    except SetupError as error:
        if as_json:
            print_json({"ok": False, "errors": str(error).splitlines(), "warnings": []})
        raise
    config, errors = setup.config, list(map(setup.describe, failed_tests(policy)))
    warnings = [setup.describe(problem) for problem in (*doubts, *unusable_tools(policy), *idle_patterns(policy))]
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


COMMANDS = (init, check, completion)
