"""What the commands share: options, and ways of printing."""

import sys
from collections.abc import Coroutine, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gateway.config.problems import SetupError, choose_from
from gateway.environment import operator_name
from gateway.protocol.text import printable

if TYPE_CHECKING:
    from gateway.config.loading import Setup
    from gateway.ports import Caller

T = TypeVar("T")

config_option = click.option(
    "-c",
    "--config",
    "path",
    type=click.Path(path_type=Path),
    default="wicket.yaml",
    envvar="WICKET_CONFIG",
    show_envvar=True,
    show_default=True,
    help="The configuration file.",
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
persona_option = click.option("-p", "--persona", help="May be left out if there is only one.")
log_option = click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"], case_sensitive=False),
    default="info",
    envvar="WICKET_LOG_LEVEL",
    show_envvar=True,
    show_default=True,
)
log_format_option = click.option(
    "--log-format",
    type=click.Choice(["text", "json"], case_sensitive=False),
    default="text",
    envvar="WICKET_LOG_FORMAT",
    show_envvar=True,
    show_default=True,
)


def load_setup(path: Path, *credentials_for: str, log_level: str = "warning", log_format: str = "text") -> "Setup":
    """`credentials_for` names the sections whose variables this command needs."""
    from gateway.config.loading import load
    from gateway.config.watching import wait_until_written
    from gateway.sanitising.masking import Masker
    from gateway.telemetry.logs import start_logging

    # Half a file can be valid, and allow more than the whole.
    if not wait_until_written(path):
        say(f"warning: another program still has {path} open for writing. It is read as it is.")
    setup = load(path, credentials_for=credentials_for)
    start_logging(Masker(setup.config.sanitise, setup.secrets), log_level, log_format)
    return setup


def run(work: Coroutine[Any, Any, T]) -> T:
    import asyncio
    import signal

    if sys.platform == "win32":
        return asyncio.run(work)
    import uvloop

    async def until_terminated() -> T:
        """Cancelling lets it end the processes that it started. A server sets its own handler."""
        task = asyncio.ensure_future(work)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        return await task

    try:
        return uvloop.run(until_terminated())
    except asyncio.CancelledError:
        sys.exit(128 + signal.SIGTERM)


def one_of(kind: str, name: str, choices: Iterable[str]) -> str:
    if name not in (choices := list(choices)):
        raise SetupError(f"There is no {kind} {name!r}. {choose_from(name, choices)}")
    return name


def chosen_persona(setup: "Setup", persona: str | None) -> str:
    personas = setup.config.personas
    if not personas:
        raise SetupError(f"{setup.path} has no personas. Add one, such as `personas: {{reader: {{access: read}}}}`.")
    if persona is None and len(personas) > 1:
        raise SetupError(f"Name a persona with --persona: {', '.join(personas)}.")
    return one_of("persona", persona or next(iter(personas)), personas)


def operator(setup: "Setup", persona: str | None) -> "Caller":
    from gateway.ports import Caller

    return Caller(operator_name(), chosen_persona(setup, persona))


def say(text: str) -> None:
    """For the person, not for a pipe."""
    click.echo(printable(text), err=True)


def print_json(value: Any) -> None:
    import msgspec

    from gateway.protocol.rawjson import encode

    click.echo(msgspec.json.format(encode(value), indent=2))


def print_table(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    lines = [heads, *([printable("-" if cell in (None, "") else str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
