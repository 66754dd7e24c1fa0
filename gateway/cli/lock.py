"""`wicket lock`, `wicket install` and `wicket outdated`."""

import sys
from pathlib import Path

import click

from gateway.cli.common import config_option, json_option, load_setup, one_of, print_json, print_table, run, say
from gateway.config.problems import SetupError
from gateway.protocol.text import printable


@click.command()
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@config_option
@click.option("--tool", "tools", multiple=True, metavar="NAME", help="Accept only this tool's change. May be repeated.")
@click.option("-y", "--yes", is_flag=True, help="Accept changes without asking, except new tools of a locked server.")
@click.option("--accept-new", is_flag=True, help="Accept a locked server's new tools without asking.")
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if a server differs from the lock.")
@click.option("--upgrade", is_flag=True, help="Resolve the dependencies of npm and pypi servers afresh.")
@click.option("--full", is_flag=True, help="Show new tools' and prompts' whole descriptions, and skills' other files.")
@json_option
def lock(
    servers: tuple[str, ...],
    path: Path,
    tools: tuple[str, ...],
    yes: bool,
    accept_new: bool,
    check: bool,
    upgrade: bool,
    full: bool,
    as_json: bool,
) -> None:
    """Ask the servers what they offer, show what changed, and write the lock."""
    from gateway.cli.lock_review import Choices, LockReview

    if check and upgrade:
        raise click.UsageError("--check uses the locked packages, so it cannot be given with --upgrade.")
    review = LockReview(load_setup(path, "servers"), Choices(tools, yes, accept_new, check, as_json, upgrade, full))
    sys.exit(0 if review.run(servers) else 1)


@click.command()
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@config_option
def install(servers: tuple[str, ...], path: Path) -> None:
    """Install the locked packages of npm and pypi servers ahead of time. No server is run."""
    from gateway.locking.installing import install_servers

    setup = load_setup(path)
    enabled = setup.config.enabled_servers
    run(install_servers(setup, [one_of("enabled server", name, enabled) for name in servers or enabled]))
    say("Every package is installed.")


@click.command()
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@config_option
@json_option
def outdated(servers: tuple[str, ...], path: Path, as_json: bool) -> None:
    """List the servers whose npm or PyPI package has a newer version. Nothing is changed."""
    from gateway.locking.outdated import newer_releases

    setup = load_setup(path)
    enabled = setup.config.enabled_servers
    releases = run(newer_releases(setup, [one_of("enabled server", name, enabled) for name in servers or enabled]))
    if as_json:
        print_json(releases)
    elif rows := [(each.server, each.package, each.current, each.newest) for each in releases if each.newest]:
        print_table(("SERVER", "PACKAGE", "CURRENT", "NEWEST"), rows)
        say(f"To upgrade one, change its version in {setup.path} and run `{setup.command('lock')}`.")
    elif not releases:
        say("No package has a newer version.")
    if failures := [f"{each.server}: {each.error}." for each in releases if each.error]:
        raise SetupError("\n".join(map(printable, failures)))


COMMANDS = (lock, install, outdated)
