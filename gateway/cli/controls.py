"""Commands that act on running gateways: blocks and approvals."""

import os
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gateway.cli.common import config_option, counted, json_option, print_json, print_table, run, say
from gateway.config.problems import SetupError
from gateway.environment import operator_name
from gateway.protocol.text import printable

if TYPE_CHECKING:
    from gateway.config.loading import Setup
    from gateway.pipeline.controls import Controls
    from gateway.store.state import StateDirectory

T = TypeVar("T")

_KIND = click.Choice(["caller", "server", "tool"], case_sensitive=False)


class NotPermitted(SetupError):
    """WICKET_KEY is set, and is not a key that may act."""


def with_controls(path: Path, act: Callable[["Controls", str], Awaitable[T]], *, is_audited: bool = True) -> T:
    """`act` is also given the name of whoever is acting."""
    from contextlib import ExitStack, closing

    from gateway.audit.recording import recording
    from gateway.catalog.entries import Catalog
    from gateway.catalog.lock import read_lock
    from gateway.config.loading import load_essentials
    from gateway.pipeline.controls import Controls
    from gateway.policy.decision import Policy
    from gateway.sanitising.masking import Masker, use_masker
    from gateway.store.blocks import blocked_names
    from gateway.store.control_database import ControlDatabase
    from gateway.store.state import open_state

    key = os.environ.get("WICKET_KEY") if is_audited else None
    setup, error = load_essentials(path, ("audit",) if is_audited else ())
    use_masker(Masker(setup.config.sanitise, setup.secrets))
    if error:
        say(f"warning: {path} has errors, so names are not checked. See `{setup.command('check')}`.")
    config, state, actor = setup.config, open_state(setup.config), _actor(setup, key)

    def policy() -> Policy | None:
        try:
            return None if error else Policy(config, Catalog(config, read_lock(setup.lock_path).servers))
        except SetupError as unreadable:
            say(f"warning: {unreadable}")
            return None

    async def work() -> T:
        with ExitStack() as stack:
            journal = None
            try:
                if is_audited:
                    journal, _ = stack.enter_context(recording(state, config.audit))
            except SetupError as error:
                say(f"warning: {error}")
            database = stack.enter_context(closing(ControlDatabase(state)))
            if key and ("caller", actor) in await database.read_off_loop(blocked_names):
                raise NotPermitted(f"WICKET_KEY is the key of {actor}, who is blocked. Unset it to act as yourself.")
            return await act(Controls(database, journal, policy), actor)

    return run(work())


def _actor(setup: "Setup", key: str | None) -> str:
    from gateway.identity.keys import KeyRing

    if not key:
        return operator_name()
    caller = KeyRing(setup.config.callers).identify(key.strip().encode())
    if caller is None or "approver" not in caller.roles or caller.expires <= time.time():
        raise NotPermitted("WICKET_KEY is not the valid key of an approver. Unset it to act as yourself.")
    return caller.name


@click.command()
@click.argument("kind", type=_KIND, required=False)
@click.argument("name", required=False)
@config_option
@click.option("--reason", help="For the audit journal and other operators.")
@json_option
def block(kind: str | None, name: str | None, path: Path, reason: str | None, as_json: bool) -> None:
    """Switch a caller, server or tool off at once. With no arguments, list the blocks."""
    from gateway.audit.times import shown_time

    if kind and name:
        return _block(path, kind, name, reason, as_json)
    if kind:
        raise click.UsageError(f"Name the {kind} to block.")
    blocks = with_controls(path, lambda controls, _: controls.blocks(), is_audited=False)
    if as_json or not blocks:
        return print_json(blocks) if as_json else say("Nothing is blocked.")
    rows = ((row["kind"], row["name"], shown_time(row["created"]), row["blocked_by"], row["reason"]) for row in blocks)
    return print_table(("KIND", "NAME", "SINCE (UTC)", "BY", "REASON"), rows)


def _block(path: Path, kind: str, name: str, reason: str | None, as_json: bool) -> None:
    from gateway.cli.confirming import confirm

    async def act(controls: "Controls", by: str) -> tuple[dict[str, Any], tuple[str, int] | None]:
        return await controls.block(kind, name, by, reason), controls.last_written

    done, stamp = with_controls(path, act)
    print_json(done) if as_json else say(f"The {kind} {done['name']} is blocked.")
    confirm(path, stamp=stamp)


@click.command()
@click.argument("kind", type=_KIND)
@click.argument("name")
@config_option
def unblock(kind: str, name: str, path: Path) -> None:
    """Switch a caller, server or tool on again."""
    with_controls(path, lambda controls, by: controls.unblock(kind, name, by))
    say(f"The {kind} {name} is no longer blocked.")


@click.group()
def approvals() -> None:
    """Decide calls that wait for a person. You act as local:USER, or as the approver whose key is in WICKET_KEY."""


@approvals.command("list")
@config_option
@click.option("--all", "settled_too", is_flag=True, help="Settled requests too.")
@json_option
def list_approvals(path: Path, settled_too: bool, as_json: bool) -> None:
    """Show waiting calls, with their arguments. Secrets in them are masked."""
    from msgspec import Raw

    from gateway.audit.times import shown_time

    requests = with_controls(
        path, lambda controls, _: controls.approvals(waiting_only=not settled_too), is_audited=False
    )
    if as_json:
        return print_json([{**request, "arguments": Raw(request["arguments"])} for request in requests])
    for request in requests:
        click.echo(printable("{id}  {state}  {caller} ({persona}) calls {tool} [{tool_class}]".format_map(request)))
        click.echo(
            f"  asked at {shown_time(request['created'])} UTC"
            + printable(f": {request['reason']}" if request["reason"] else "")
        )
        click.echo(printable(f"  {request['arguments']}"))
        _print_headers(request)
    for grant in with_controls(path, lambda controls, _: controls.grants(), is_audited=False):
        line = "{approval}  grant  {caller} may call {tool}".format_map(grant)
        click.echo(printable(f"{line} until {shown_time(grant['expires'])} UTC"))
        _print_headers(grant)
    return None if requests else say("No call is waiting.")


def _print_headers(row: dict[str, Any]) -> None:
    for name, value in row.get("headers", {}).items():
        click.echo(printable(f"  header {name}: {value}"))


@approvals.command()
@click.argument("approval", metavar="ID")
@config_option
@click.option("--note", help="For the audit journal.")
@click.option(
    "--for", "duration", metavar="DURATION", help="Also let this caller use this tool for so long, such as 30m."
)
def approve(approval: str, path: Path, note: str | None, duration: str | None) -> None:
    """Let one call run, once."""
    from gateway.config.units import parse_duration

    try:
        grant = None if duration is None else parse_duration(duration)
    except ValueError as error:
        raise SetupError(f"{error}.") from None
    done = with_controls(path, lambda controls, by: controls.approve(approval, by, note, grant))
    say(f"Approved: {done['for_caller']} may call {done['name']} {f'for {duration}' if grant else 'once'}.")


@approvals.command()
@click.argument("approval", metavar="ID")
@config_option
@click.option("--note", help="The caller is told this.")
def deny(approval: str, path: Path, note: str | None) -> None:
    """Refuse a call, take back an unused approval, or end the grant that it led to."""
    done = with_controls(path, lambda controls, by: controls.deny(approval, by, note))
    say(f"The request {approval} is {done['outcome']}.")


@click.command()
@config_option
@click.option(
    "--accept-missing", is_flag=True, help="Also record that you accept what `audit verify` says may be missing."
)
def recover(path: Path, accept_missing: bool) -> None:
    """Go on after the journal, a key or the database of blocks was deleted, damaged or replaced."""
    from gateway.audit.recovery import acknowledge_doubts, recover_journal_and_keys
    from gateway.config.loading import load_essentials
    from gateway.store.state import open_state

    config = load_essentials(path, ("audit",))[0].config
    for loss in recover_journal_and_keys(state := open_state(config), config.audit):
        say(f"Given up: {loss}.")
    say("Gateways that stopped for a damaged journal or key go on. `wicket audit verify` shows what is missing.")
    _recover_control_database(path, state)
    if accept_missing:
        accepted = [f"Accepted: {doubt.place}: {doubt.cause}." for doubt in acknowledge_doubts(state, config.audit)]
        for line in accepted or ["The journal has no doubt to accept."]:
            say(line)


def _recover_control_database(path: Path, state: "StateDirectory") -> None:
    from gateway.store import control_database

    if (done := control_database.recover(state)) is None:
        return say("The database of blocks and approvals is in order, so nothing was changed in it.")

    async def record(controls: "Controls", by: str) -> None:
        controls.recovered(by, done.cause, done.blocks)

    if done.set_aside:
        say(f"The damaged database is kept in {done.set_aside}.")
    say(f"Recovered, with {counted(done.blocks, 'block')} in force. Check them with `wicket block`.")
    say("Unused approvals and grants have ended. Callers whose logins it lacks will be asked to connect again.")
    return with_controls(path, record)


COMMANDS = (block, unblock, approvals, recover)
