"""The one decision: a pure function of the configuration, the catalogue, a persona and a request."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

from gateway.catalog.classes import RANK
from gateway.catalog.entries import Catalog, Entry
from gateway.catalog.uris import expose_uri
from gateway.config.people import Persona
from gateway.config.problems import Location
from gateway.config.schema import Config
from gateway.config.section import ToolClass
from gateway.config.servers import Server
from gateway.policy.converting import Arguments, converted, with_text_read, without
from gateway.policy.filters import FoundIn, NameFilter, UriFilter, compile_globs
from gateway.policy.rules import Applied, RuleFailed, apply_rules, reads, rules_for
from gateway.policy.skills import SkillFiles
from gateway.policy.validation import ArgumentCheck
from gateway.ports import Caller
from gateway.protocol.offer import Definition, Kind
from gateway.protocol.rawjson import Object, members
from gateway.protocol.revisions import STATELESS
from gateway.protocol.skills import name_of
from gateway.recipes.applying import recipe_at


@dataclass(frozen=True)
class Decision:
    effect: Literal["allow", "deny", "approve"]
    # The place in the configuration that decided, or one word for a rule that is built in.
    location: Location
    # What the caller is told. Without it, a denied thing is answered as one that does not exist.
    reason: str | None = None
    # Set when a rule gave the call another class than its tool's.
    tool_class: ToolClass | None = None
    # Of the caller's personas, the one that lets the call through.
    persona: str = ""
    # For the operator: the setting that would let such a call through.
    advice: str | None = None

    @cached_property
    def rule(self) -> str:
        return ".".join(map(str, self.location))


NOT_FOUND = Decision("deny", ("not_found",))
_NO_PERSONA = Decision("deny", ("no_persona",))


class _Lists:
    def __init__(self, holder: Server | Persona, location: Location) -> None:
        self.resources = UriFilter(holder.resources, (*location, "resources"))
        self.by_kind: dict[Kind, NameFilter | UriFilter] = {
            "tools": NameFilter(holder, location),
            "prompts": NameFilter(holder.prompts, (*location, "prompts")),
            "templates": self.resources,
            "skills": NameFilter(holder.skills, (*location, "skills")),
        }
        self.limits_skills = holder.skills.allow is not None or bool(holder.skills.deny)


class Policy:
    def __init__(self, config: Config, catalog: Catalog) -> None:
        self.config = config
        self.catalog = catalog
        self._servers = {name: _Lists(config.servers[name], ("servers", name)) for name in catalog.offers}
        self._personas = {name: _Lists(persona, ("personas", name)) for name, persona in config.personas.items()}
        self._allowed = {name: Decision("allow", ("personas", name), persona=name) for name in config.personas}
        self.skills = {
            name: SkillFiles(catalog.by_server[name], is_followed=config.servers[name].on_drift == "accept")
            for name, offer in catalog.offers.items()
            if offer.skills or offer.declares_skills
        }
        self.has_resource_lists = bool(self.skills) or not all(
            lists.resources.is_empty for lists in (*self._servers.values(), *self._personas.values())
        )
        # These are bounded by the configuration and the lock.
        self._decided: dict[tuple[str, Entry], Decision] = {}
        self._conditions: dict[tuple[str, Entry], tuple[list[Applied], frozenset[ToolClass]]] = {}
        self._checks: dict[tuple[Entry, str], ArgumentCheck] = {}
        self._own_checks: dict[str, ArgumentCheck] = {}

        self.clashes: list[tuple[Entry, Entry]] = []
        self._routes: dict[tuple[str | None, Kind, str], Entry] = {}
        self._by_own_name: dict[tuple[str | None, Kind, str], Entry] = {}
        # A server that is followed live goes last, so that it cannot take a reviewed tool's name.
        for server in sorted(catalog.offers, key=lambda name: config.servers[name].on_drift == "accept"):
            for entry in catalog.by_server[server]:
                self._route(entry)

    def find(self, only_server: str | None, kind: Kind, name: str) -> Entry | None:
        # An MCP App calls its server's tools by their original names.
        return self._routes.get(key := (only_server, kind, name)) or self._by_own_name.get(key)

    def tool_of(self, server: str, own_name: str) -> Entry | None:
        return self._by_own_name.get((server, "tools", own_name))

    def decide(self, persona: str, entry: Entry) -> Decision:
        """Whether the persona may see and use `entry`."""
        decision = self._decided.get((persona, entry))
        if decision is None:
            decision = self._decided[persona, entry] = self._best(persona, lambda one: self._objection(one, entry))
        return decision

    def users_of(self, entry: Entry) -> list[str]:
        return [persona for persona in self.config.personas if self.decide(persona, entry).effect == "allow"]

    def decide_as_sent(
        self, caller: Caller, entry: Entry, sent: Object, raw: object
    ) -> tuple[Decision, Arguments | None]:
        """The decision on a host's call and, if its arguments had to be converted, those that were judged."""
        if entry.checks_args and sent.keys().isdisjoint(self.config.ignore_args):
            # Valid arguments, which most are, go through the schema once.
            decision = self.decide_call(caller, entry, sent)
            if decision.effect != "deny" or decision.location != ("schema",):
                return decision, None
        elif (decision := self.decide(caller.persona, entry)).effect == "deny":
            return decision, None
        # Which branch of a schema applies may depend on a fixed argument.
        whole = Arguments(entry.fixed | sent, entry.fixed | members(raw))
        # A server that takes more than its schema says may give null a meaning.
        judged = self._converted(self.check_for(entry), whole, drops_null=entry.checks_args)
        if judged is whole:
            return self.decide_call(caller, entry, sent), None
        judged = without(judged, entry.fixed.keys() - sent.keys())
        return self.decide_call(caller, entry, judged.values), judged

    def converted_for_own(self, tool: Definition, sent: Arguments) -> Arguments:
        """For one of the gateway's own tools."""
        if (check := self._own_checks.get(tool["name"])) is None:
            check = self._own_checks[tool["name"]] = ArgumentCheck(tool["inputSchema"])
        return self._converted(check, sent, drops_null=True)

    def decide_call(self, caller: Caller, entry: Entry, arguments: Object) -> Decision:
        """Takes the arguments exactly as they are."""
        decision = self.decide(caller.persona, entry)
        if decision.effect == "deny":
            return decision
        if decision.persona != caller.persona:
            each = (replace(caller, persona=one) for one in self.personas_of(caller.persona))
            return min((self.decide_call(one, entry, arguments) for one in each), key=_strictness)
        if entry.fixed:
            if given := next((name for name in arguments if _overrules(name, arguments[name], entry.fixed)), None):
                return Decision(
                    "deny", ("schema",), f"Invalid arguments: this tool takes no {given[:64]!r}. Nothing was run."
                )
            arguments = arguments | entry.fixed
        try:
            check, (rules, held_classes) = self.check_for(entry), self.conditions_on(caller.persona, entry)
            # A rule was written for the types in the schema, and could miss a value of another.
            if wrong := check.objection(arguments, None if entry.checks_args else partial(reads, rules)):
                advice = _advice(entry, check, arguments)
                return Decision("deny", ("schema",), f"Invalid arguments: {wrong}. Nothing was run.", advice=advice)
            return self.apply_conditions(caller, entry, arguments) if rules or held_classes else decision
        except Exception as error:
            return Decision(
                "deny", ("error",), f"Refused, as these arguments cannot be checked ({type(error).__name__})."
            )

    def conditions_on(self, persona: str, entry: Entry) -> tuple[list[Applied], frozenset[ToolClass]]:
        """The rules on a tool, and the classes in which a call of it needs approval."""
        conditions = self._conditions.get((persona, entry))
        if conditions is None:
            approve = self.config.personas[persona].approve
            is_named = any(map(compile_globs(approve).match, entry.spellings))
            # Holding writes and letting worse calls through would make no sense.
            lowest = min(
                (RANK[name] for name in RANK if is_named or name in map(str.lower, approve)), default=len(RANK)
            )
            held = frozenset(name for name in RANK if RANK[name] >= lowest)
            conditions = self._conditions[persona, entry] = rules_for(self.config, persona, entry), held
        return conditions

    def has_rule_that_reads(self, server: str, tool: str, arguments: Collection[str | None]) -> bool:
        if not arguments or (entry := self.tool_of(server, tool)) is None:
            return False
        rules = [rule for persona in self.users_of(entry) for rule in self.conditions_on(persona, entry)[0]]
        return any(reads(rules, argument) for argument in arguments)

    def decide_server(self, persona: str, server: str) -> Decision:
        return self._best(persona, lambda one: self._server_objection(one, server))

    def decide_resource(self, persona: str, server: str, uri: str, found_in: FoundIn = "resource") -> Decision:
        def objection(one: str) -> Location | None:
            return (
                self._server_objection(one, server)
                or self._uri_objection(one, server, uri, found_in)
                or self._skill_objection(one, server, uri, found_in)
            )

        return self._best(persona, objection)

    def limits_resources(self, persona: str, server: str) -> bool:
        """Whether any list stands between the persona and the server's resources."""
        if server not in self._servers:
            return False
        holders = self._servers[server], *(self._personas[one] for one in self.personas_of(persona))
        return server in self.skills or not all(lists.resources.is_empty for lists in holders)

    def personas_of(self, persona: str) -> list[str]:
        return [one for one in persona.split("+") if one in self._personas]

    def server_objection_to(self, entry: Entry) -> Location | None:
        """Why nobody may use `entry`, if so."""
        if entry.mended.problem:
            return ("bad_definition",)
        if entry.kind == "tools" and self._breaks_header_rules(entry):
            return ("x-mcp-header",)
        if entry.kind == "skills":
            listed = self._servers[entry.server].by_kind["skills"].objection(entry.name, name_of(entry.name))
            return listed or (("unusable_skill",) if entry in self.skills[entry.server].unusable else None)
        objection = self._servers[entry.server].by_kind[entry.kind].objection(entry.name)
        if not objection and entry.recipe and entry.recipe.denies(entry.kind, entry.name):
            return entry.recipe.place(entry.server, *(("deny",) if entry.kind == "tools" else ("prompts", "deny")))
        return objection

    def check_for(self, entry: Entry, schema: str = "inputSchema") -> ArgumentCheck:
        check = self._checks.get((entry, schema))
        if check is None:
            check = self._checks[entry, schema] = ArgumentCheck(members(entry.mended.definition.get(schema)))
        return check

    def apply_conditions(self, caller: Caller, entry: Entry, arguments: Object) -> Decision:
        """For a caller of one persona, which may use the tool."""
        decision, check = self._by_conditions(caller, entry, arguments), self.check_for(entry)
        if not check.ignored and _keeps_its_types(entry):
            return decision
        rules = self.conditions_on(caller.persona, entry)[0]
        # A server that writes `type: bool` may well take "yes" for true, which a rule would miss.
        if rules and (meant := check.with_types_respelled):
            typed = converted(meant.validator, Arguments(arguments, arguments), drops_null=True)
            if wrong := meant.objection(typed.values, partial(reads, rules)):
                return Decision("deny", ("schema",), f"Invalid arguments: {wrong}. Nothing was run.")
        # Without its type, "true" may be text or a boolean to the server, so the stricter reading counts.
        read = arguments | with_text_read(check.not_plain_text(arguments))
        return max(decision, self._by_conditions(caller, entry, read), key=_severity)

    def _by_conditions(self, caller: Caller, entry: Entry, arguments: Object) -> Decision:
        at, (rules, held_classes) = ("personas", caller.persona), self.conditions_on(caller.persona, entry)
        try:
            tool_class, classed_by, denied_by, held_by = apply_rules(rules, caller, entry, arguments)
        except RuleFailed as failure:
            problem = f"Refused, as a rule cannot judge these arguments: {failure}."
            return Decision("deny", failure.location, problem + _origin(failure.location))
        if denied_by:
            return Decision(
                "deny",
                denied_by.location,
                f"Refused: {denied_by.rule.reason or 'a rule forbids this call.'}{_origin(denied_by.location)}",
                tool_class,
            )
        if classed_by and RANK[tool_class] > RANK[self.config.personas[caller.persona].access]:
            problem = (
                f"Refused: with these arguments the call is of the class {tool_class}, which this caller may not use."
            )
            problem = f"{problem} {classed_by.rule.reason or ''}".strip()
            return Decision("deny", classed_by.location, problem + _origin(classed_by.location), tool_class)
        if held_by:
            return Decision("approve", held_by.location, held_by.rule.reason, tool_class, caller.persona)
        if tool_class in held_classes:
            return Decision("approve", (*at, "approve"), None, tool_class, caller.persona)
        return Decision("allow", at, None, tool_class, caller.persona)

    def _converted(self, check: ArgumentCheck, given: Arguments, *, drops_null: bool) -> Arguments:
        given = without(given, (name for name in self.config.ignore_args if name not in check.declared))
        return converted(check.validator, given, drops_null=drops_null)

    def _best(self, persona: str, objection_of: Callable[[str], Location | None]) -> Decision:
        """Someone with several personas may do what any one of them allows."""
        objection = None
        for one in self.personas_of(persona):
            if not (objection := objection_of(one)):
                return self._allowed[one]
        return Decision("deny", objection) if objection else _NO_PERSONA

    def _objection(self, persona: str, entry: Entry) -> Location | None:
        if objection := self.server_objection_to(entry) or self._server_objection(persona, entry.server):
            return objection
        if RANK[entry.tool_class] > RANK[self.config.personas[persona].access]:
            return ("personas", persona, "access")
        if entry.kind == "skills" and (objection := self._uri_objection(persona, entry.server, entry.name, "resource")):
            return objection
        return self._personas[persona].by_kind[entry.kind].objection(*entry.spellings)

    def _uri_objection(self, persona: str, server: str, uri: str, found_in: FoundIn) -> Location | None:
        if objection := self._servers[server].resources.objection(uri, found_in=found_in):
            return objection
        exposed = expose_uri(self.catalog.tags[server], uri)
        return self._personas[persona].resources.objection(uri, exposed, found_in=found_in)

    def _skill_objection(self, persona: str, server: str, uri: str, found_in: FoundIn) -> Location | None:
        """A skill's file goes by its skill. Whatever else may be one has not been reviewed."""
        if (files := self.skills.get(server)) is None:
            return None
        if skill := files.skill_of(uri):
            decision = self.decide(persona, skill)
            return decision.location if decision.effect == "deny" else None
        is_limited = self._servers[server].limits_skills or self._personas[persona].limits_skills
        if self.catalog.offers[server].predates_skills and not is_limited:
            return None
        return ("unlocked_skill",) if files.may_include(uri, found_in, by_name=is_limited) else None

    def _server_objection(self, persona: str, server: str) -> Location | None:
        servers = self.config.personas[persona].servers
        return None if servers is None or server in servers else ("personas", persona, "servers")

    def _breaks_header_rules(self, entry: Entry) -> bool:
        """The specification has HTTP clients hide such a tool."""
        is_http = self.config.servers[entry.server].url is not None
        return is_http and self.catalog.offers[entry.server].protocol == STATELESS and bool(entry.mirrored.problem)

    def _route(self, entry: Entry) -> None:
        self._by_own_name[entry.server, entry.kind, entry.name] = entry
        for endpoint, name in ((entry.server, entry.unprefixed), (None, entry.exposed)):
            first = self._routes.setdefault((endpoint, entry.kind, name), entry)
            # A clash is settled by denying one of the two on its server.
            if first is not entry and not self.server_objection_to(entry):
                if self.server_objection_to(first):
                    self._routes[endpoint, entry.kind, name] = entry
                elif endpoint is None:
                    self.clashes.append((first, entry))


def _origin(rule: Location) -> str:
    """An operator would look for a recipe's rule in their own file in vain."""
    return f" The rule is from the {recipe} recipe." if (recipe := recipe_at(rule)) else ""


def _strictness(decision: Decision) -> tuple[int, bool]:
    return ("allow", "approve", "deny").index(decision.effect), decision.reason is None


def _keeps_its_types(entry: Entry) -> bool:
    """Whether mending left the schema alone, or at least the properties that it declares."""
    written, mended = entry.definition.get("inputSchema"), entry.mended.definition.get("inputSchema")
    if mended is written:
        return True
    properties = members(written).get("properties")
    return bool(properties) and members(mended).get("properties") is properties


def _severity(decision: Decision) -> tuple[int, int]:
    return _strictness(decision)[0], RANK[decision.tool_class or "read"]


def _advice(entry: Entry, check: ArgumentCheck, arguments: Object) -> str:
    """It is recorded, so it quotes nothing that the caller sent."""
    if not entry.checks_args:
        return "The schema refuses an argument that a rule reads, and `check_args: false` does not cover those."
    setting = f"`check_args: false` for this tool under `servers.{entry.server}.tools`"
    if check.fits_without_undeclared(arguments):
        return (
            "An argument is not in the schema. If the host always adds it, name it in `ignore_args`. "
            f"If the server takes it, set {setting}."
        )
    return f"The schema refuses the arguments. If the server takes them, set {setting}."


def _overrules(name: str, value: object, fixed: Object) -> bool:
    """Replacing the value quietly would leave a model believing that it acted on something else."""
    return any(name.casefold() == other.casefold() and (name, value) != (other, fixed[other]) for other in fixed)
