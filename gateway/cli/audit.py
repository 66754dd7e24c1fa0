"""`wicket audit`."""

import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gateway.cli.common import (
    config_option,
    counted,
    json_option,
    load_setup,
    print_json,
    print_table,
    say,
)
from gateway.protocol.text import printable

if TYPE_CHECKING:
    from gateway.audit.filters import Filter
    from gateway.audit.indexer import Indexer
    from gateway.audit.queries import AuditQueries, Record

_HEADS = ("TIME (UTC)", "CALLER", "PERSONA", "WHAT", "NAME", "OUTCOME", "RULE", "MS")
_POLL_SECONDS = 0.2
_PAGE = 1000
# Bytes. Further behind than this, catching up is worth a word.
_FAR_BEHIND = 64 << 20


def filter_options(command: Callable[..., None]) -> Callable[..., None]:
    for name in ("until", "since"):
        command = click.option(f"--{name}", metavar="TIME", help="An ISO time or date (UTC), or an age such as 15m.")(
            command
        )
    command = click.option("--text", help="Only records with this in a name, rule, reason, argument or id.")(command)
    for name in ("method", "group", "outcome", "rule", "decision", "class", "tool", "server", "persona", "caller"):
        command = click.option(f"--{name}", help=f"Only records with this {name}.")(command)
    return config_option(command)


def open_queries(path: Path, options: dict[str, Any]) -> tuple["AuditQueries", "Filter", "Indexer"]:
    from gateway.audit.filters import Filter
    from gateway.audit.indexer import Indexer
    from gateway.audit.queries import AuditQueries
    from gateway.audit.times import read_time
    from gateway.audit.upkeep import is_kept_up
    from gateway.store.index import open_index
    from gateway.store.state import open_state

    options |= {name: read_time(options[name]) for name in ("since", "until") if options.get(name)}
    wanted = Filter(tool_class=options.pop("class", None), **options)
    state = open_state(load_setup(path).config)
    index = open_index(state)
    queries, indexer = AuditQueries(index, state), Indexer(index, state)
    if (behind := queries.chains()["behind_bytes"]) > _FAR_BEHIND:
        if is_kept_up(state):
            say(f"The gateway is still indexing; the last {behind >> 20:,} MiB of the journal are left out.")
            return queries, wanted, indexer
        say(f"Indexing {behind >> 20:,} MiB of the journal first.")
    indexer.catch_up()
    return queries, wanted, indexer


def has_records_of(path: Path, caller: str) -> bool:
    queries, wanted, _ = open_queries(path, {"caller": caller})
    return bool(queries.search(wanted, 1).records)


def _latest(queries: "AuditQueries", wanted: "Filter", limit: int) -> list["Record"]:
    """Oldest first."""
    records: list[Record] = []
    cursor = None
    while len(records) < limit:
        page = queries.search(wanted, min(limit - len(records), _PAGE), cursor)
        records += page.records
        if not (cursor := page.next):
            break
    return records[::-1]


@click.group()
def audit() -> None:
    """Read and verify the audit journal."""


@audit.command("list")
@filter_options
@click.option("-n", "--limit", type=click.IntRange(min=1), default=50, show_default=True)
@json_option
def list_records(path: Path, limit: int, as_json: bool, **filters: str | None) -> None:
    """Show the latest calls and events, oldest first."""
    queries, wanted, _ = open_queries(path, filters)
    records = _latest(queries, wanted, limit)
    if as_json:
        print_json(records)
    elif records:
        print_table(_HEADS, map(_row, records))
    else:
        say("No record matches.")


@audit.command()
@filter_options
@click.option(
    "-n", "--limit", type=click.IntRange(min=0), default=10, show_default=True, help="Earlier records to show."
)
@json_option
def tail(path: Path, limit: int, as_json: bool, **filters: str | None) -> None:
    """Follow calls and events as they happen."""
    import time
    from contextlib import suppress

    from gateway.protocol.rawjson import encode

    def show(records: Iterable[dict[str, Any]]) -> None:
        for record in records:
            click.echo(encode(record) if as_json else printable("  ".join(str(cell) for cell in _row(record) if cell)))

    queries, wanted, indexer = open_queries(path, filters)
    _, cursor = queries.newer(wanted, None)
    earlier = _latest(queries, wanted, limit)
    with suppress(KeyboardInterrupt):
        show(earlier)
        while True:
            records, moved = queries.newer(wanted, cursor)
            show(record for record in records if record not in earlier)
            if moved == cursor:
                earlier = []
                time.sleep(_POLL_SECONDS)
                indexer.catch_up()
            cursor = moved


@audit.command()
@config_option
@json_option
def reindex(path: Path, as_json: bool) -> None:
    """Make the index afresh from the journal. Gateways may keep running."""
    from gateway.audit.indexer import Indexer
    from gateway.audit.queries import AuditQueries
    from gateway.store.database import StoreUnavailable
    from gateway.store.index import open_index
    from gateway.store.state import open_state

    state = open_state(load_setup(path).config)
    index = open_index(state)
    try:
        Indexer(index, state).rebuild()
    except StoreUnavailable as error:
        raise StoreUnavailable(f"{error} If it is damaged, delete it and run this again.") from None
    found = AuditQueries(index, state).chains()
    if as_json:
        print_json(found)
        return
    for problem in found["problems"]:
        say(f"warning: {problem}")
    click.echo(f"Indexed {counted(found['records'], 'record')} in {counted(found['chains'], 'chain')}.")


@audit.command()
@config_option
@json_option
def verify(path: Path, as_json: bool) -> None:
    """Check that no record was edited, removed or reordered. Exits 1 if one was, and 3 if some may be missing."""
    from gateway.audit import verify as chains
    from gateway.audit.chain import load_key
    from gateway.config.problems import SetupError
    from gateway.store.state import open_state

    config = load_setup(path, "audit").config
    state = open_state(config)
    if not any(state.holds(name) for name in ("audit", "heads", "index.db")):
        raise SetupError(f"There is no journal in {state.root}. Check `state_dir`, or run the gateway first.")
    report = chains.verify(state, load_key(config.audit, state, create=False))
    if as_json:
        print_json(vars(report))
    else:
        found = {
            "note": report.notes,
            "ACKNOWLEDGED": report.acknowledged,
            "UNKNOWN": report.doubts,
            "BROKEN": report.problems,
        }
        for label, lines in found.items():
            for line in lines:
                click.echo(printable(f"{label}: {line}"))
        click.echo(f"{report.verdict}: {counted(report.records, 'record')} in {counted(report.chains, 'chain')}.")
    sys.exit(1 if report.problems else 3 if report.doubts else 0)


@audit.command()
@filter_options
@click.option(
    "--format", "form", type=click.Choice(["jsonl", "csv"], case_sensitive=False), default="jsonl", show_default=True
)
@json_option
def export(path: Path, form: str, as_json: bool, **filters: str | None) -> None:
    """Write calls and events to stdout, oldest first."""
    from gateway.audit.export import as_csv, as_json_lines

    queries, wanted, _ = open_queries(path, filters)
    records = queries.export(wanted)
    sys.stdout.buffer.writelines(as_csv(records) if form == "csv" and not as_json else as_json_lines(records))


def _row(record: dict[str, Any]) -> tuple[object, ...]:
    about = record.get("name") or record.get("server") or record.get("address")
    outcome = record.get("outcome") or record.get("cause") or "; ".join(record.get("changes", ()))
    if unrecorded := sum(record.get("unrecorded", {}).values()):
        outcome = f"{outcome}; {counted(unrecorded, 'record')} not written"
    rule = record.get("rule") if record.get("decision") != "allow" else None
    time, what = record["time"][:19].replace("T", " "), record.get("method") or record["type"]
    return time, record.get("caller"), record.get("persona"), what, about, outcome, rule, record.get("latency_ms")


COMMANDS = (audit,)
