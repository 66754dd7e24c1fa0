"""`wicket lock`."""

import sys
from pathlib import Path

import click

from gateway.cli.common import config_option, json_option, load_setup


@click.command()
@click.argument("servers", nargs=-1, metavar="[SERVER]...")
@config_option
@click.option("--tool", "tools", multiple=True, metavar="NAME", help="Accept only this tool's change. May be repeated.")
@click.option("-y", "--yes", is_flag=True, help="Accept changes without asking, except new tools of a locked server.")
@click.option("--accept-new", is_flag=True, help="Accept a locked server's new tools without asking.")
@click.option("--check", is_flag=True, help="Write nothing, and exit 1 if a server differs from the lock.")
@json_option
def lock(
    servers: tuple[str, ...],
    path: Path,
    tools: tuple[str, ...],
    yes: bool,
    accept_new: bool,
    check: bool,
    as_json: bool,
) -> None:
    """Ask the servers what they offer, show what changed, and write the lock."""
    from gateway.cli.lock_review import Choices, LockReview

    review = LockReview(load_setup(path, "servers"), Choices(tools, yes, accept_new, check, as_json))
    sys.exit(0 if review.run(servers) else 1)


COMMANDS = (lock,)
