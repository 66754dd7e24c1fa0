"""`wicket audit`."""

import sys
from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gateway.cli.common import config_option, counted, json_option, load_setup, print_json, print_table, say
from gateway.protocol.text import printable

if TYPE_CHECKING:
    from gateway.audit.reading import Query
    from gateway.store.state import StateDirectory

_HEADS = ("TIME (UTC)", "CALLER", "PERSONA", "WHAT", "NAME", "OUTCOME", "RULE", "MS")


def _filters(command: Callable[..., None]) -> Callable[..., None]:
    for name in ("until", "since"):
        command = click.option(f"--{name}", metavar="TIME", help="An ISO time or date (UTC), or an age such as 15m.")(
            command
        )
    for name in ("outcome", "decision", "class", "tool", "server", "persona", "caller"):
        command = click.option(f"--{name}", help=f"Only records with this {name}.")(command)
    return config_option(command)


def _open(path: Path, filters: dict[str, str | None]) -> tuple["StateDirectory", "Query"]:
    from gateway.audit.reading import Query
    from gateway.audit.times import read_time
    from gateway.store.state import StateDirectory

    since, until = (text and read_time(text) for text in (filters.pop("since"), filters.pop("until")))
    equal = {"name" if field == "tool" else field: value for field, value in filters.items() if value}
    return StateDirectory(load_setup(path).config.state_dir), Query(equal, since, until)


@click.group()
def audit() -> None:
    """Read and verify the audit journal."""


@audit.command("list")
@_filters
@click.option("-n", "--limit", type=click.IntRange(min=1), default=50, show_default=True)
@json_option
def list_records(path: Path, limit: int, as_json: bool, **filters: str | None) -> None:
    """Show the latest calls and events, oldest first."""
    from gateway.audit.reading import latest

    records = list(islice(latest(*_open(path, filters)), limit))[::-1]
    if as_json:
        print_json(records)
    elif records:
        print_table(_HEADS, map(_row, records))
    else:
        say("No record matches.")


@audit.command()
@_filters
@click.option(
    "-n", "--limit", type=click.IntRange(min=0), default=10, show_default=True, help="Earlier records to show."
)
@json_option
def tail(path: Path, limit: int, as_json: bool, **filters: str | None) -> None:
    """Follow calls and events as they happen."""
    from contextlib import suppress

    from gateway.audit.reading import Follower, latest
    from gateway.protocol.rawjson import encode

    def show(records: Iterable[dict[str, Any]]) -> None:
        for record in records:
            click.echo(encode(record) if as_json else printable("  ".join(str(cell) for cell in _row(record) if cell)))

    state, query = _open(path, filters)
    follower = Follower(state, query)
    show(list(islice(latest(state, query), limit))[::-1])
    with suppress(KeyboardInterrupt):
        show(follower)


@audit.command()
@config_option
@json_option
def verify(path: Path, as_json: bool) -> None:
    """Check that no record was edited, removed or reordered. Exits 1 if one was."""
    from gateway.audit import verify as chains
    from gateway.audit.chain import load_key
    from gateway.config.problems import SetupError
    from gateway.store.state import StateDirectory

    config = load_setup(path, "audit").config
    state = StateDirectory(config.state_dir)
    if not (state.root / "audit").exists() and not (state.root / "heads").exists():
        raise SetupError(f"There is no journal in {state.root}. Check `state_dir`, or run the gateway first.")
    report = chains.verify(state, load_key(config.audit, state, create=False))
    if as_json:
        print_json({"ok": not report.problems, **vars(report)})
    else:
        for line in (*(f"note: {note}" for note in report.notes), *(f"BROKEN: {item}" for item in report.problems)):
            click.echo(printable(line))
        verdict = "The journal is broken" if report.problems else "The journal is intact"
        click.echo(f"{verdict}: {counted(report.records, 'record')} in {counted(report.chains, 'chain')}.")
    sys.exit(1 if report.problems else 0)


@audit.command()
@_filters
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "csv"], case_sensitive=False), default="jsonl", show_default=True
)
@json_option
def export(path: Path, form: str, as_json: bool, **filters: str | None) -> None:
    """Write records to stdout, oldest first."""
    from gateway.audit.export import as_csv, as_json_lines
    from gateway.audit.reading import every_record

    records = every_record(*_open(path, filters))
    sys.stdout.buffer.writelines(as_csv(records) if form == "csv" and not as_json else as_json_lines(records))


def _row(record: dict[str, Any]) -> tuple[object, ...]:
    about = record.get("name") or record.get("server") or record.get("address")
    outcome = record.get("outcome") or record.get("cause") or "; ".join(record.get("changes", ()))
    rule = record.get("rule") if record.get("decision") != "allow" else None
    time, what = record["time"][:19].replace("T", " "), record.get("method") or record["type"]
    return time, record.get("caller"), record.get("persona"), what, about, outcome, rule, record.get("latency_ms")


COMMANDS = (audit,)
