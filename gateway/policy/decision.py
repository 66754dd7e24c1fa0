"""The one decision: a pure function of the configuration, the catalogue, a persona and a request."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from gateway.catalog.classes import RANK
from gateway.catalog.entries import Catalog, Entry
from gateway.catalog.uris import expose_uri
from gateway.config.people import Persona
from gateway.config.problems import Location
from gateway.config.schema import Config
from gateway.config.servers import Server
from gateway.policy.filters import NameFilter, UriFilter
from gateway.policy.validation import ArgumentCheck
from gateway.protocol.offer import Kind
from gateway.protocol.rawjson import Object
from gateway.protocol.revisions import STATELESS


@dataclass(frozen=True)
class Decision:
    effect: Literal["allow", "deny"]
    # The place in the configuration that decided, or one word for a rule that is built in.
    location: Location
    # What the caller is told. Without it, a denied thing is answered as one that does not exist.
    reason: str | None = None

    @cached_property
    def rule(self) -> str:
        return ".".join(map(str, self.location))


NOT_FOUND = Decision("deny", ("not_found",))


class _Lists:
    def __init__(self, holder: Server | Persona, location: Location) -> None:
        self.by_kind: dict[Kind, NameFilter] = {
            "tools": NameFilter(holder, location),
            "prompts": NameFilter(holder.prompts, (*location, "prompts")),
            "templates": UriFilter(holder.resources, (*location, "resources")),
        }


class Policy:
    def __init__(self, config: Config, catalog: Catalog) -> None:
        self.config = config
        self.catalog = catalog
        self._servers = {name: _Lists(config.servers[name], ("servers", name)) for name in catalog.offers}
        self._personas = {name: _Lists(persona, ("personas", name)) for name, persona in config.personas.items()}
        self._allowed = {name: Decision("allow", ("personas", name)) for name in config.personas}
        # Both are bounded by the configuration and the lock.
        self._decided: dict[tuple[str, Entry], Decision] = {}
        self._checks: dict[Entry, ArgumentCheck] = {}

        self.clashes: list[tuple[Entry, Entry]] = []
        self._routes: dict[tuple[str | None, Kind, str], Entry] = {}
        # A server that is followed live goes last, so that it cannot take a reviewed tool's name.
        for server in sorted(catalog.offers, key=lambda name: config.servers[name].on_drift == "accept"):
            for entry in catalog.by_server[server]:
                self._route(entry)

    def find(self, only_server: str | None, kind: Kind, name: str) -> Entry | None:
        return self._routes.get((only_server, kind, name))

    def decide(self, persona: str, entry: Entry, arguments: Object | None = None) -> Decision:
        """Whether the persona may see and use `entry`; with `arguments`, whether it may make that call."""
        decision = self._decided.get((persona, entry))
        if decision is None:
            objection = self._objection(persona, entry)
            decision = self._decided[persona, entry] = self._conclude(persona, objection)
        if arguments is None or decision.effect == "deny":
            return decision
        try:
            wrong = self.check_for(entry).objection(arguments)
        except Exception as error:
            wrong = f"they could not be checked ({type(error).__name__})"
        return Decision("deny", ("schema",), f"Invalid arguments: {wrong}. Nothing was run.") if wrong else decision

    def decide_server(self, persona: str, server: str) -> Decision:
        return self._conclude(persona, self._server_objection(persona, server))

    def decide_resource(self, persona: str, server: str, uri: str) -> Decision:
        objection = (
            self._server_objection(persona, server)
            or self._servers[server].by_kind["templates"].objection(uri)
            or self._personas[persona].by_kind["templates"].objection(uri, expose_uri(self.catalog.tags[server], uri))
        )
        return self._conclude(persona, objection)

    def server_objection_to(self, entry: Entry) -> Location | None:
        """Why nobody may use `entry`, if so."""
        if entry.kind == "tools" and self._breaks_header_rules(entry):
            return ("x-mcp-header",)
        return self._servers[entry.server].by_kind[entry.kind].objection(entry.name)

    def check_for(self, entry: Entry) -> ArgumentCheck:
        check = self._checks.get(entry)
        if check is None:
            check = self._checks[entry] = ArgumentCheck(entry.definition.get("inputSchema"))
        return check

    def _conclude(self, persona: str, objection: Location | None) -> Decision:
        return Decision("deny", objection) if objection else self._allowed[persona]

    def _objection(self, persona: str, entry: Entry) -> Location | None:
        if objection := self.server_objection_to(entry) or self._server_objection(persona, entry.server):
            return objection
        if RANK[entry.tool_class] > RANK[self.config.personas[persona].access]:
            return ("personas", persona, "access")
        other_spelling = entry.name if entry.kind == "templates" else entry.qualified
        return self._personas[persona].by_kind[entry.kind].objection(entry.exposed, other_spelling)

    def _server_objection(self, persona: str, server: str) -> Location | None:
        servers = self.config.personas[persona].servers
        return None if servers is None or server in servers else ("personas", persona, "servers")

    def _breaks_header_rules(self, entry: Entry) -> bool:
        """The specification has HTTP clients hide such a tool."""
        is_http = self.config.servers[entry.server].url is not None
        return is_http and self.catalog.offers[entry.server].protocol == STATELESS and bool(entry.mirrored.problem)

    def _route(self, entry: Entry) -> None:
        # An MCP App calls its server's tools by their original names.
        self._routes.setdefault((entry.server, entry.kind, entry.name), entry)
        self._routes[entry.server, entry.kind, entry.unprefixed] = entry
        first = self._routes.setdefault((None, entry.kind, entry.exposed), entry)
        # A clash is settled by denying one of the two on its server.
        if first is not entry and not self.server_objection_to(entry):
            if self.server_objection_to(first):
                self._routes[None, entry.kind, entry.exposed] = entry
            else:
                self.clashes.append((first, entry))
