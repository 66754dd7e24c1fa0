"""What is wrong or suspicious in a configuration and its lock, taken together."""

import re
from collections.abc import Iterable, Iterator

from gateway.catalog.classes import RANK
from gateway.catalog.drift import version_objection
from gateway.catalog.entries import Entry
from gateway.catalog.lock import covers
from gateway.config.problems import Location, Problem, choose_from
from gateway.config.section import Filter
from gateway.config.supply import Spec
from gateway.policy.audited import audited_names
from gateway.policy.decision import Policy
from gateway.policy.filters import compile_globs
from gateway.policy.validation import ArgumentCheck
from gateway.protocol.rawjson import dig, elements, members
from gateway.protocol.skills import name_of

# Strings are matched too, so that their text is passed over. A name before a bracket is a method of the map.
_ARGUMENT = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|(?<![\w.])args\.(\w+)\b(?!\s*\()""")
_ORIGIN = re.compile(r"[\w+.-]+://[^/*?]+/*|null|.*\$\{.*")
_URI_START = re.compile(r"[\w+.-]*[:*?\[$]")


def lock_errors(policy: Policy, lock_command: str) -> Iterator[Problem]:
    """What stops the gateway from serving."""
    for name, server in policy.config.enabled_servers.items():
        offer = policy.catalog.offers.get(name)
        if offer is None:
            yield Problem(("servers", name), f"this server is not locked. Run `{lock_command} {name}`.")
        elif not covers(offer, server):
            was = offer.tree.spec if offer.tree else "no package"
            now = server.npm or server.pypi or "none"
            cause = f"the lock has {was}, and this names {now}"
            if offer.tree and was == str(Spec.of(server)):
                cause = f"its `constraints` differ from the lock's, which are {list(offer.tree.constraints)}"
            yield Problem(("servers", name), f"{cause}. Run `{lock_command} {name}`.")
        elif objection := version_objection(server, None, offer.version):
            fix = f"Change `version`, or run `{lock_command} {name}`."
            yield Problem(("servers", name, "version"), f"when it was locked {objection}. {fix}")
    yield from clashes(policy)
    yield from _idle_fixed_arguments(policy)
    yield from _unfit_fixed_arguments(policy)


def clashes(policy: Policy) -> Iterator[Problem]:
    for first, second in policy.clashes:
        yield Problem(
            ("servers", second.server),
            f"its {second.kind[:-1]} {second.name!r} would be exposed as {second.exposed!r}, and so would "
            f"{first.name!r} of {first.server}. Give one of them another `prefix`, or deny one of the two.",
        )


def _idle_fixed_arguments(policy: Policy) -> Iterator[Problem]:
    """An error and not a warning: the argument that was meant would be left to the model."""
    for server, entries in policy.catalog.by_server.items():
        for glob, settings in policy.config.servers[server].tools.items():
            matches = compile_globs([glob]).match
            tools = (
                [entry for entry in entries if entry.kind == "tools" and matches(entry.name)] if settings.args else []
            )
            declared = _arguments_of(tools)
            for name in settings.args.keys() - declared:
                problem = f"no tool that matches {glob!r} has this argument. {choose_from(name, sorted(declared))}"
                yield Problem(("servers", server, "tools", glob, "args", name), problem)


def _unfit_fixed_arguments(policy: Policy) -> Iterator[Problem]:
    """Every call would fail, over an argument that its caller cannot see."""
    for tool in policy.catalog.tools:
        if tool.fixed and tool.checks_args and not policy.server_objection_to(tool):
            schema = tool.mended.definition["inputSchema"]
            parts = {key: schema[key] for key in ("$schema", "$defs", "definitions", "properties") if key in schema}
            if wrong := ArgumentCheck(parts).objection(tool.fixed):
                yield Problem(("servers", tool.server, "tools"), f"{tool.name} refuses its fixed arguments: {wrong}.")


def unusable_tools(policy: Policy) -> Iterator[Problem]:
    """The tools, prompts, templates and skills that are not served, or not checked, as their server wrote them."""
    for server, entries in policy.catalog.by_server.items():
        for entry in entries:
            for flaw in _flaws_of(policy, entry):
                yield Problem(("servers", server), f"the {entry.kind[:-1]} {entry.name} {flaw}.")


def _flaws_of(policy: Policy, entry: Entry) -> Iterator[str]:
    objection = policy.server_objection_to(entry)
    if entry.mended.problem:
        yield f"is withheld, as clients would refuse the whole list over it: {entry.mended.problem}"
    elif objection == ("x-mcp-header",):
        yield f"is hidden: {entry.mirrored.problem}"
    elif objection == ("unusable_skill",):
        yield f"is withheld: {policy.skills[entry.server].unusable[entry]}"
    elif objection is None:
        if entry.mended.notes:
            yield f"has a form that clients refuse, so {', and '.join(entry.mended.notes)}"
        if entry.has_clashing_schema:
            yield "is listed without its output schema, as another tool's has the same `$id`"
        if entry.kind == "tools" and (ignored := policy.check_for(entry).ignored):
            yield f"has parts in its input schema that cannot be used, and are ignored: {', '.join(ignored)}"


def idle_patterns(policy: Policy) -> Iterator[Problem]:
    """Globs that match nothing, and other settings that do nothing: a misspelt `deny` protects nothing."""
    yield from _idle_settings(policy)
    yield from _idle_argument_names(policy)
    yield from _idle_skill_patterns(policy)
    everywhere: dict[str, set[str]] = {"tools": set(), "prompts": set()}
    for name, entries in policy.catalog.by_server.items():
        server = policy.config.servers[name]
        for kind, lists, at in (("tools", server, ()), ("prompts", server.prompts, ("prompts",))):
            own = {entry.name for entry in entries if entry.kind == kind}
            everywhere[kind] |= {n for e in entries if e.kind == kind for n in (e.exposed, e.qualified)}
            yield from _unmatched(("servers", name, *at, "allow"), lists.allow or (), own)
            yield from _unmatched(("servers", name, *at, "deny"), lists.deny, own)
            if kind == "tools":
                yield from _unmatched(("servers", name, "classify"), tuple(server.classify), own)
                yield from _unmatched(("servers", name, "tools"), tuple(server.tools), own)
                for index, rule in enumerate(server.rules):
                    yield from _unmatched(("servers", name, "rules", index, "tools"), rule.tools, own)
    for name, persona in policy.config.personas.items():
        yield from _unmatched(("personas", name, "listed"), persona.listed, everywhere["tools"])
        yield from _unmatched(("personas", name, "approve"), persona.approve, everywhere["tools"] | RANK.keys())
        for index, rule in enumerate(persona.rules):
            yield from _unmatched(("personas", name, "rules", index, "tools"), rule.tools, everywhere["tools"])
        for kind, rules, at in (("tools", persona, ()), ("prompts", persona.prompts, ("prompts",))):
            yield from _unmatched(("personas", name, *at, "allow"), rules.allow or (), everywhere[kind])
            yield from _unmatched(("personas", name, *at, "deny"), rules.deny, everywhere[kind])


def _idle_skill_patterns(policy: Policy) -> Iterator[Problem]:
    def unmatched(at: Location, lists: Filter, names: set[str]) -> Iterator[Problem]:
        yield from _unmatched((*at, "skills", "allow"), lists.allow or (), names)
        yield from _unmatched((*at, "skills", "deny"), lists.deny, names)

    everywhere: set[str] = set()
    for name, entries in policy.catalog.by_server.items():
        skills = [entry for entry in entries if entry.kind == "skills"]
        everywhere.update(spelling for skill in skills for spelling in skill.spellings)
        own = {spelling for skill in skills for spelling in (skill.name, name_of(skill.name))}
        yield from unmatched(("servers", name), policy.config.servers[name].skills, own)
    for name, persona in policy.config.personas.items():
        yield from unmatched(("personas", name), persona.skills, everywhere)


def _idle_argument_names(policy: Policy) -> Iterator[Problem]:
    """Where no tool declares an argument, there is nothing to compare a name with."""
    config, tools = policy.config, policy.catalog.tools
    for name in policy.catalog.by_server:
        declared = _arguments_of(tool for tool in tools if tool.server == name)
        declared |= {
            str(dig(argument, "name"))
            for prompt in policy.catalog.offers[name].prompts
            for argument in elements(prompt.get("arguments"))
        }
        if any(_arguments_of([tool]) for tool in tools if tool.server == name):
            for index, glob in enumerate(config.servers[name].audit_args):
                if not audited_names(declared, (glob,)):
                    problem = f"no tool has an argument {glob!r}, so it records nothing."
                    yield Problem(
                        ("servers", name, "audit_args", index), f"{problem} {choose_from(glob, sorted(declared))}"
                    )
        for index, rule in enumerate(config.servers[name].rules):
            matches = compile_globs(rule.tools).match
            ruled = (tool for tool in tools if tool.server == name and matches(tool.name))
            yield from _unknown_in(("servers", name, "rules", index, "when"), rule.when, _arguments_of(ruled))
    for name, persona in config.personas.items():
        for index, rule in enumerate(persona.rules):
            matches = compile_globs(rule.tools).match
            ruled = (tool for tool in tools if any(map(matches, tool.spellings)))
            yield from _unknown_in(("personas", name, "rules", index, "when"), rule.when, _arguments_of(ruled))


def _unknown_in(at: Location, condition: str, declared: set[str]) -> Iterator[Problem]:
    """A rule that asks whether a misspelt argument is there never applies."""
    for name in sorted(set(_ARGUMENT.findall(condition)) - declared - {""}) if declared else ():
        yield Problem(at, f"no tool under this rule has the argument {name!r}. {choose_from(name, sorted(declared))}")


def _arguments_of(tools: Iterable[Entry]) -> set[str]:
    return {name for tool in tools for name in members(dig(tool.definition, "inputSchema", "properties"))}


def _idle_settings(policy: Policy) -> Iterator[Problem]:
    config = policy.config
    for index, origin in enumerate(config.allowed_origins):
        if not _ORIGIN.fullmatch(origin):
            problem = f"no page has the origin {origin!r}. Write each in full, like https://app.example.com"
            yield Problem(("allowed_origins", index), problem)
    for name, server in config.enabled_servers.items():
        if server.url and "concurrent_writes" in server.model_fields_set:
            problem = "this has no effect on a `url` server. Use `concurrency` to limit its calls."
            yield Problem(("servers", name, "concurrent_writes"), problem)
        if not server.url and server.transport != "auto":
            yield Problem(("servers", name, "transport"), "this has no effect without `url`. Remove it.")
        yield from _schemeless(("servers", name, "resources"), server.resources)
    for name, persona in config.personas.items():
        if persona.listed and persona.catalog != "search":
            yield Problem(
                ("personas", name, "listed"),
                "this has no effect without `catalog: search`. To hide tools, use `allow`.",
            )
        yield from _schemeless(("personas", name, "resources"), persona.resources)


def _schemeless(at: Location, lists: Filter) -> Iterator[Problem]:
    for key, globs in (("allow", lists.allow or ()), ("deny", lists.deny)):
        for index, glob in enumerate(globs):
            if not _URI_START.match(glob):
                problem = f"{glob!r} matches no URI, as each starts with a scheme. Start it with one, or with `*`."
                yield Problem((*at, key, index), problem)


def _unmatched(at: Location, globs: tuple[str, ...], names: set[str]) -> Iterator[Problem]:
    for index, glob in enumerate(globs):
        if glob not in names and not any(map(compile_globs([glob]).match, names)):
            step = glob if at[-1] == "classify" or at[::2] == ("servers", "tools") else index
            yield Problem((*at, step), f"{glob!r} matches nothing that is locked. {choose_from(glob, sorted(names))}")
