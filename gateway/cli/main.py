"""The entry point."""

import io
import sys

import click

from gateway import __version__
from gateway.cli import (
    audit,
    audit_policy,
    callers,
    configure,
    controls,
    inspect,
    lock,
    login,
    migrate,
    moving_in,
    policy,
    serve,
)
from gateway.config.problems import SetupError


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(__version__, prog_name="wicket")
def wicket() -> None:
    """An MCP gateway: many servers behind one URL.

    Try `wicket demo`. For your own servers: `wicket init`, then `lock`, `key` and `serve`.
    """


for module in (serve, configure, callers, moving_in, lock, login, inspect, audit, controls, policy, migrate):
    for command in module.COMMANDS:
        wicket.add_command(command)
for command in audit_policy.COMMANDS:
    audit.audit.add_command(command)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        wicket(prog_name="wicket")
    except SetupError as error:
        from gateway.sanitising.masking import mask_secrets

        sys.exit(mask_secrets(str(error)))
