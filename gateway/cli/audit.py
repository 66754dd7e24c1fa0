"""`wicket audit`."""

import sys
from collections.abc import Callable, Iterable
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


def _filters(command: Callable[..., None]) -> Callable[..., None]:
    for name in ("until", "since"):
        command = click.option(f"--{name}", metavar="TIME", help="An ISO time or date (UTC), or an age such as 15m.")(
            command
        )
    command = click.option("--text", help="Only records with this in a name, rule, reason, argument or id.")(command)
    for name in ("method", "group", "outcome", "rule", "decision", "class", "tool", "server", "persona", "caller"):
        command = click.option(f"--{name}", help=f"Only records with this {name}.")(command)
    return config_option(command)


def _open(path: Path, options: dict[str, Any]) -> tuple["AuditQueries", "Filter", "Indexer"]:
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
    queries, wanted, _ = _open(path, {"caller": caller})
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
@_filters
@click.option("-n", "--limit", type=click.IntRange(min=1), default=50, show_default=True)
@json_option
def list_records(path: Path, limit: int, as_json: bool, **filters: str | None) -> None:
    """Show the latest calls and events, oldest first."""
    queries, wanted, _ = _open(path, filters)
    records = _latest(queries, wanted, limit)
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
    import time
    from contextlib import suppress

    from gateway.protocol.rawjson import encode

    def show(records: Iterable[dict[str, Any]]) -> None:
        for record in records:
            click.echo(encode(record) if as_json else printable("  ".join(str(cell) for cell in _row(record) if cell)))

    queries, wanted, indexer = _open(path, filters)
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
    """Check that no record was edited, removed or reordered. Exits 1 if one was."""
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
    """Write calls and events to stdout, oldest first."""
    from gateway.audit.export import as_csv, as_json_lines

    queries, wanted, _ = _open(path, filters)
    records = queries.export(wanted)
    sys.stdout.buffer.writelines(as_csv(records) if form == "csv" and not as_json else as_json_lines(records))


@audit.command()
@_filters
@json_option
def replay(path: Path, as_json: bool, **filters: str | None) -> None:
    """Show which recorded tool calls this configuration would decide differently, and which it cannot tell."""
    from collections import Counter

    from gateway.pipeline.in_force import locked_policy
    from gateway.policy.replay import is_replayable, replayed

    policy, (queries, wanted, _) = (
        locked_policy(load_setup(path)).policy,
        _open(path, filters | {"method": "tools/call"}),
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


@audit.command()
@config_option
@persona_option
@click.option("--since", metavar="TIME", default="30d", show_default=True, help="How far back use counts.")
@json_option
def suggest(path: Path, persona: str | None, since: str, as_json: bool) -> None:
    """Suggest the least access that covers the tools a persona really called."""
    from gateway.catalog.classes import RANK
    from gateway.config.problems import SetupError
    from gateway.pipeline.in_force import locked_policy

    setup = load_setup(path)
    name, policy = chosen_persona(setup, persona), locked_policy(setup).policy
    queries, wanted, _ = _open(path, {"since": since})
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


def _row(record: dict[str, Any]) -> tuple[object, ...]:
    about = record.get("name") or record.get("server") or record.get("address")
    outcome = record.get("outcome") or record.get("cause") or "; ".join(record.get("changes", ()))
    rule = record.get("rule") if record.get("decision") != "allow" else None
    time, what = record["time"][:19].replace("T", " "), record.get("method") or record["type"]
    return time, record.get("caller"), record.get("persona"), what, about, outcome, rule, record.get("latency_ms")


COMMANDS = (audit,)
