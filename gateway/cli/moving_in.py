"""Commands that bring servers from hosts' files, and point hosts at the gateway."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gateway.cli.common import chosen_persona, config_option, counted, load_setup, run, say
from gateway.config.problems import SetupError
from gateway.importing.hosts import HOSTS, SECTIONS, files_on_this_machine

if TYPE_CHECKING:
    from gateway.config.loading import Setup
    from gateway.importing.files import Entry
    from gateway.importing.plan import Plan

_HOST = click.Choice(list(HOSTS), case_sensitive=False)


@click.command("import")
@click.argument("files", nargs=-1, type=click.Path(path_type=Path))
@config_option
@click.option("--host", type=_HOST, help="Whose files these are, if their names do not say.")
@click.option("-y", "--yes", is_flag=True, help="Take every file that is found, without asking.")
@click.option("--dry-run", is_flag=True, help="Say what would be added, and write nothing.")
def import_servers(files: tuple[Path, ...], path: Path, host: str | None, yes: bool, dry_run: bool) -> None:
    """Add the servers in hosts' files to the configuration. With no FILES, look for them."""
    from importlib import resources

    from gateway.config.loading import parse
    from gateway.importing.plan import pin_versions, plan_import

    if host and not files:
        raise click.UsageError("--host says whose FILES these are. Name them too.")
    starter = None if path.exists() else resources.files("gateway.config").joinpath("starter.yaml").read_bytes()
    setup = parse(starter, path, credentials_for=()) if starter else load_setup(path)
    plan = plan_import(_named(files, host) if files else _offered(ask=not (yes or dry_run)), setup)
    run(pin_versions(plan))
    if plan.added and not dry_run:
        _save(plan, setup, starter)
    _report(plan)
    if not plan.added:
        return say("Nothing to add.")
    say(f"{'Would add' if dry_run else 'Added'} {counted(len(plan.added), 'server')} to {path}.")
    if plan.variables:
        say(f"Secrets go in {path.parent / '.env'}: {', '.join(plan.variables)}.")
    return say("Nothing was written. Run it without --dry-run.") if dry_run else _name_next_steps(setup)


def _named(files: tuple[Path, ...], host: str | None) -> list["Entry"]:
    from gateway.importing.files import read_entries

    found = {file: read_entries(file, HOSTS.get(host or "")) for file in files}
    if empty := [file for file, entries in found.items() if not entries]:
        sections = ", ".join(SECTIONS)
        message = f"{', '.join(map(str, empty))}: no servers found. Hosts keep them under one of {sections}."
        if len(empty) == len(found):
            raise SetupError(message)
        say(message)
    return [entry for entries in found.values() for entry in entries]


def _offered(*, ask: bool) -> list["Entry"]:
    from gateway.importing.files import read_entries

    found = {}
    for file in files_on_this_machine():
        try:
            if entries := read_entries(file):
                found[f"{counted(len(entries), 'server')} of {entries[0].host.title} in {file}"] = entries
        except SetupError as error:
            say(str(error))
    if not found:
        raise SetupError("Found no host's file with servers. Name one, or start afresh with `wicket init`.")
    chosen = []
    for offer, entries in found.items():
        say(f"Found {offer}.")
        try:
            chosen += entries if not ask or click.confirm("Import?", default=True, err=True) else []
        except click.Abort:
            raise SetupError("\nNothing was written. To import without being asked, add --yes.") from None
    return chosen


def _save(plan: "Plan", setup: "Setup", starter: bytes | None) -> None:
    from gateway.config.editing import with_short_lists
    from gateway.importing.version_control import ignore, refuse_unless_ignored
    from gateway.store.config_file import change_section

    def add(servers: dict[str, Any]) -> None:
        for candidate in plan.added:
            if candidate.name in servers:
                raise SetupError(f"{candidate.name} was added to {setup.path} meanwhile. Try again.")
            servers[candidate.name] = with_short_lists(candidate.settings)

    env_file = setup.directory / ".env"
    if ignored := ignore(env_file, setup.config.state_dir):
        say(f"Added {' and '.join(ignored)} to {setup.directory / '.gitignore'}.")
    if plan.variables:
        refuse_unless_ignored(env_file)
    if starter:
        try:
            with setup.path.open("xb") as file:
                file.write(starter)
        except OSError as error:
            raise SetupError(f"Cannot write {setup.path}: {error.strerror}. Name another file with -c.") from None
    change_section(setup, "servers", add, plan.variables)


def _report(plan: "Plan") -> None:
    """Names only: an argument or an address may hold a secret that nothing recognises."""
    from gateway.importing.sameness import package_of
    from gateway.protocol.text import printable

    for candidate in plan.added:
        source = package_of(candidate.settings) or ("url" if "url" in candidate.settings else "command")
        state = ", switched off" if "enabled" in candidate.settings else ""
        click.echo(printable(f"+ {candidate.name} ({source}{state}) from {candidate.host.title}"))
        for note in candidate.notes:
            click.echo(printable(f"    {note}"))
    for entry, reason in plan.left_out:
        click.echo(printable(f"- {entry.name} from {entry.host.title} is left out: {reason}"))


def _name_next_steps(setup: "Setup") -> None:
    personas = list(setup.config.personas)
    say("Next, run these, and then remove the servers from your hosts, or they will go around the gateway:")
    say(f"  {setup.command('lock')}")
    say(f"  {setup.command('key')} NAME --persona {personas[0] if personas else 'PERSONA'}")
    say(f"  {setup.command('connect')} HOST")
    say(f"  {setup.command('serve')}")


@click.command()
@click.argument("host_name", metavar="HOST", type=_HOST)
@config_option
@click.option("-p", "--persona", help="Have the host run its own gateway as this persona, with no key and no `serve`.")
@click.option("--managed", is_flag=True, help="Print an administrator's settings that allow no other server.")
def connect(host_name: str, path: Path, persona: str | None, managed: bool) -> None:
    """Print what a host needs to use the gateway.

    HOST is claude-desktop, claude-code, cursor, vscode, codex, gemini, windsurf, devin, zed, cline or opencode. For
    any other, use generic.
    """
    from gateway.importing.snippets import local_snippet, managed_snippet, remote_snippet

    if managed and persona:
        raise click.UsageError("--managed allows a shared gateway, and --persona runs a user's own. Choose one.")
    setup, host = load_setup(path), HOSTS[host_name]
    if managed:
        snippet = managed_snippet(host, setup.config)
    else:
        snippet = local_snippet(host, setup, chosen_persona(setup, persona)) if persona else remote_snippet(host, setup)
        places = [*map(str, host.user_paths()), *(f"a project's {file}" for file in host.project_files[:1])]
        say(f"Merge this into {' or '.join(places) or 'its list of MCP servers'}, and restart {host.title}.")
    say(snippet.advice)
    click.echo(snippet.text)


COMMANDS = (import_servers, connect)
