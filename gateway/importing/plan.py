"""What an import would add, worked out before anything is written."""

import asyncio
import itertools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from gateway.config.env_file import env_file_in
from gateway.config.loading import Setup, parse
from gateway.config.problems import SetupError
from gateway.importing.candidate import Candidate, CannotImport, ServerSettings
from gateway.importing.credentials import move_secrets
from gateway.importing.entries import candidate_for
from gateway.importing.files import Entry
from gateway.importing.names import name_among, shortened, usable
from gateway.importing.recipes import recipe_notes
from gateway.importing.restrictions import narrowed
from gateway.importing.sameness import identity, is_the_gateway, package_of, with_variables
from gateway.packages.installers import PackageError
from gateway.packages.registries import pinned

_LOOKUPS_AT_ONCE = 4
_LOOKUP_SECONDS = 30


@dataclass
class Plan:
    added: list[Candidate] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    # Each entry that adds no server, with the reason.
    left_out: list[tuple[Entry, str]] = field(default_factory=list)


def plan_import(entries: Iterable[Entry], setup: Setup) -> Plan:
    plan, stored = Plan(), env_file_in(setup.directory).values
    new = _distinct_and_new(entries, setup, stored, plan)
    # A secret must not land in a variable that another server reads.
    written = json.dumps([setup.document.data, *(candidate.settings for _, candidate in new)])
    taken = {*stored, *re.findall(r"\$\{(?:env:)?(\w+)", written)}
    names = {entry.name for entry, _ in new}
    for entry, candidate in new:
        in_use = [*setup.config.servers, *(other.name for other in plan.added)]
        candidate.name = _free_name(name_among(entry.name, names), entry.host.name, in_use)
        if candidate.name != entry.name:
            candidate.notes.append(f"In {entry.host.title} it is {entry.name!r}, which is taken, long or not usable.")
        variables = move_secrets(candidate, {*taken, *plan.variables})
        try:
            _check(candidate, variables, setup)
        except CannotImport as error:
            plan.left_out.append((entry, str(error)))
        else:
            plan.added.append(candidate)
            plan.variables |= variables
    return plan


async def pin_versions(plan: Plan) -> None:
    turns = asyncio.Semaphore(_LOOKUPS_AT_ONCE)

    async def pin(candidate: Candidate) -> None:
        if spec := package_of(candidate.settings):
            try:
                async with turns, asyncio.timeout(_LOOKUP_SECONDS):
                    candidate.settings[spec.registry] = str(await pinned(spec))
            except (PackageError, OSError) as error:
                cause = str(error) or "the registry did not answer."
                candidate.notes.append(f"Its version could not be looked up: {cause}")
                candidate.notes.append(f"Before locking, write `{spec.registry}: {spec.at('VERSION')}`.")

    await asyncio.gather(*map(pin, plan.added))


def _distinct_and_new(
    entries: Iterable[Entry], setup: Setup, stored: dict[str, str], plan: Plan
) -> list[tuple[Entry, Candidate]]:
    data = setup.document.data
    existing: dict[str, ServerSettings] = (data.get("mcpServers") or {}) | (data.get("servers") or {})
    present = {identity(settings, stored, setup.directory): name for name, settings in existing.items()}
    new: dict[str, tuple[Entry, Candidate]] = {}
    for entry in entries:
        try:
            candidate = candidate_for(entry, setup.directory)
            key = identity(candidate.settings, stored, setup.directory)
            if is_the_gateway(candidate, setup.config):
                raise CannotImport("it is Wicket itself.")
            if name := present.get(key):
                raise CannotImport(_already_there(name, candidate, setup))
            if key in new:
                _merge(new[key][1], candidate)
                raise CannotImport(f"it is the same server as {new[key][0].name} in {new[key][0].host.title}.")
            spellings = usable(entry.name).lower(), shortened(entry.name).lower()
            if name := next((name for name in existing if name.lower() in spellings), None):
                raise CannotImport(f"{setup.path} has another server of that name, {name}. To have both, rename it.")
            new[key] = entry, candidate
        except CannotImport as error:
            plan.left_out.append((entry, str(error)))
    return list(new.values())


def _already_there(name: str, candidate: Candidate, setup: Setup) -> str:
    server = setup.config.servers[name]
    lists = {"deny": list(server.deny)} | ({} if server.allow is None else {"allow": list(server.allow)})
    allowed = {"enabled": str(server.enabled).lower(), **lists}
    # A host's `delete_repo` is imported as `delete?repo`, and an operator writes the name itself.
    denied = [glob for glob in candidate.settings.get("deny", ()) if glob.replace("?", "_") not in server.deny]
    is_wider = narrowed(allowed, candidate.settings | {"deny": denied}) != allowed
    return f"it is there already, as {name}." + " That allows more than this host does; compare the two." * is_wider


def _merge(kept: Candidate, other: Candidate) -> None:
    merged = narrowed(kept.settings, other.settings)
    if any(kept.settings.get(key) != other.settings.get(key) for key in ("enabled", "allow", "deny")):
        kept.notes.append(f"{other.host.title} restricts it differently. It gets only what both allow.")
    if (ours := package_of(merged)) and (theirs := package_of(other.settings)) and theirs.is_exact and ours != theirs:
        if ours.is_exact:
            kept.notes.append(f"{other.host.title} runs {theirs}.")
        else:
            merged[theirs.registry] = str(theirs)
    kept.settings = merged | {key: value for key, value in other.settings.items() if key not in merged}
    kept.notes += [note for note in other.notes if note not in kept.notes]


def _free_name(name: str, host: str, taken: list[str]) -> str:
    choices = itertools.chain([name, f"{name}-{host}"], (f"{name}-{n}" for n in itertools.count(2)))
    return next(choice for choice in choices if choice.lower() not in map(str.lower, taken))


def _check(candidate: Candidate, variables: dict[str, str], setup: Setup) -> None:
    """On its own, so that one bad entry does not keep the others out."""

    def loaded(settings: ServerSettings) -> Setup:
        content = json.dumps({"servers": {candidate.name: settings}}, ensure_ascii=False)
        try:
            return parse(content.encode(errors="replace"), setup.path, credentials_for=())
        except SetupError as error:
            raise CannotImport(str(error).splitlines()[0].removeprefix(f"{setup.path}:1: ")) from None

    alone = loaded(candidate.settings)
    candidate.notes += recipe_notes(alone.config.servers[candidate.name])
    if alone.document.data["servers"][candidate.name] != candidate.settings:
        raise CannotImport("it holds text that YAML would read differently. Add it by hand.")
    try:
        # A value that holds a variable is not judged until that is filled in.
        loaded(with_variables(candidate.settings, variables))
    except CannotImport as error:
        # The rest of the message could quote the secret.
        raise CannotImport(f"{str(error).partition(': ')[0]} is not valid. Correct it in the host's file.") from None
    for message in dict.fromkeys(problem.message for problem in alone.unset):
        if not variables.keys() & set(re.findall(r"\w+", message)):
            candidate.notes.append(message[0].upper() + message[1:])
