"""Commands that let a caller in, and that offboard one."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gateway.cli.audit import has_records_of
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
from gateway.cli.controls import NotPermitted, with_controls
from gateway.cli.login import log_out_everywhere
from gateway.config.problems import NotFound, SetupError

if TYPE_CHECKING:
    from gateway.pipeline.controls import Controls, Revoked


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
    import secrets

    from gateway.cli.confirming import confirm
    from gateway.config.editing import on_one_line
    from gateway.config.people import hash_key
    from gateway.config.units import caller_name
    from gateway.identity.keys import mint_key
    from gateway.store.caller_folders import owners_of_folders
    from gateway.store.config_file import change_section
    from gateway.store.state import open_state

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
        if not existing:
            callers[name]["id"] = secrets.token_hex(6)
        if end:
            callers[name]["expires"] = end

    async def make_way(controls: "Controls", _: str) -> None:
        await controls.vacate(name, str(path.absolute()), has_files=name in owners_of_folders(open_state(setup.config)))
        if any((block["kind"], block["name"]) == ("caller", name) for block in await controls.blocks()):
            say(f"warning: {name} is blocked. The key works after `{setup.command('unblock')} caller {name}`.")

    if not existing and setup.config.state_dir.exists():
        with_controls(path, make_way, is_audited=False)
    change_section(setup, "callers", add)
    if as_json:
        print_json({"caller": name, "persona": persona, "key": minted})
    else:
        say(f"The key for {name} ({persona}) is shown only this once; {path} has its hash.")
        click.echo(minted)
    if existing:
        confirm(path, keys=True)


def _end_of(when: str) -> str:
    from datetime import UTC, datetime, timedelta

    from gateway.config.units import parse_duration, parse_moment

    now = datetime.now(UTC)
    end = parse_moment(when) if "-" in when else now + timedelta(seconds=min(parse_duration(when), 10**10))
    if end <= now:
        raise ValueError(f"{when} is in the past. Give a later time")
    return end.isoformat(timespec="seconds")


@click.command()
@click.argument("caller")
@config_option
def revoke(caller: str, path: Path) -> None:
    """Offboard someone: block them, and remove their key, upstream tokens, approvals and processes."""
    from gateway.cli.confirming import confirm
    from gateway.config.loading import load_essentials, read_sections
    from gateway.store.config_file import change_section

    async def act(controls: "Controls", by: str) -> tuple["Revoked", tuple[str, int] | None]:
        done = await controls.revoke(caller, by, partial(log_out_everywhere, path))
        return done, controls.last_written if done.is_blocked else None

    # Each step is tried whatever became of the others, as any one of them ends some access.
    setup, stamp, failures = load_essentials(path)[0], None, []
    try:
        done, stamp = with_controls(path, act)
    except (NotFound, NotPermitted):
        raise
    except SetupError as error:
        failures.append(f"Could not block them. {error}")
    else:
        failures += [f"Could not {', or '.join(steps)}. {cause}" for cause, steps in done.failures.items()]
        removed = f"{counted(done.approvals, 'approval')}, and their tokens for {counted(done.tokens, 'server')}"
        if done.is_blocked:
            say(f"{caller} is blocked." + ("" if failures else f" Removed {removed}."))

    callers, is_key_removed = read_sections(path.read_bytes(), ["callers"]).get("callers", {}), False
    if callers is None or caller in callers:
        try:
            change_section(setup, "callers", lambda callers: callers.pop(caller, None))
            is_key_removed = True
            say(f"Their key is removed from {path}.")
        except SetupError as error:
            failures.append(f"Could not remove their key. {error}")
    elif not failures and not has_records_of(path, caller):
        say(f"warning: nobody has called under this name. Check it against `{setup.command('audit list')}`.")

    try:
        # Replicas may get their file by other means, and the block is enough for them.
        if stamp or is_key_removed:
            confirm(path, stamp=stamp, keys=is_key_removed and not (stamp and setup.config.cluster))
    except SetupError as error:
        failures.append(str(error))
    if failures:
        raise SetupError("\n".join([*failures, f"Run `{setup.command('revoke')} {caller}` again to finish."]))


COMMANDS = (key, revoke)
