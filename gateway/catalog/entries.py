"""The catalogue: every locked tool, prompt, template and skill, by the name under which hosts reach it."""

import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from gateway.catalog.classes import class_by_recipe, class_of
from gateway.catalog.mending import Mended
from gateway.catalog.names import exposed_names, qualified
from gateway.catalog.uris import expose_app, expose_uri, tag_of
from gateway.catalog.written import typed
from gateway.config.overrides import ToolSettings
from gateway.config.schema import Config
from gateway.config.section import ToolClass
from gateway.protocol.headers import MirroredParams
from gateway.protocol.offer import KINDS, NAME_FIELD, Definition, Kind, Offer
from gateway.protocol.rawjson import Object, dig, members
from gateway.protocol.skills import files_of, is_dynamic, name_of
from gateway.recipes.applying import AppliedRecipe, recipe_for
from gateway.recipes.format import ReviewedRecipe

if TYPE_CHECKING:
    from gateway.catalog.search import ToolIndex


@dataclass(eq=False)
class Entry:
    kind: Kind
    server: str
    # As the server spells it.
    name: str
    # With the prefix, before any character was replaced or cut.
    qualified: str
    # On `/mcp`, and on `/mcp/<server>`.
    exposed: str
    unprefixed: str
    tool_class: ToolClass
    definition: Definition
    max_result: int | None = None
    is_renamed: bool = False
    description: str | None = None
    # Arguments that the configuration gives a value.
    fixed: Object = field(default_factory=dict)
    # Its server's.
    recipe: AppliedRecipe | None = None
    # The recipe that gave it its class, if one did.
    classed_by: str | None = None
    checks_args: bool = True
    # Whether another tool gives a different output schema the same `$id`.
    has_clashing_schema: bool = False

    @cached_property
    def mended(self) -> Mended:
        return Mended(self.kind, self.definition)

    @cached_property
    def mirrored(self) -> MirroredParams:
        return MirroredParams(self.definition.get("inputSchema"))

    @property
    def lasting_name(self) -> str:
        """The same whatever it is exposed as."""
        return f"{self.server}/{self.name}"

    @property
    def spellings(self) -> tuple[str, ...]:
        """What a persona's patterns are matched against."""
        if self.kind == "skills":
            return self.exposed, self.qualified, self.name
        return self.exposed, self.name if self.kind == "templates" else self.qualified

    @cached_property
    def task_support(self) -> object:
        return dig(self.definition, "execution", "taskSupport")

    @cached_property
    def shown(self) -> Definition:
        """The definition in a form that clients take, with the configuration's overrides."""
        shown = self.mended.definition | ({} if self.description is None else {"description": self.description})
        if self.has_clashing_schema:
            shown.pop("outputSchema", None)
        if self.fixed and isinstance(schema := shown.get("inputSchema"), dict):
            shown["inputSchema"] = schema = dict(schema)
            schema["properties"] = {name: item for name, item in schema["properties"].items() if name not in self.fixed}
            if isinstance(schema.get("required"), list):
                schema["required"] = [name for name in schema["required"] if name not in self.fixed]
        return shown

    def listed(self, tag: str, *, prefixed: bool) -> Definition:
        definition = {**self.shown, NAME_FIELD[self.kind]: self.exposed if prefixed else self.unprefixed}
        if prefixed:
            expose_app(tag, definition)
        if prefixed and self.kind == "skills" and not is_dynamic(definition):
            definition["resources"] = [
                file | {"uri": expose_uri(tag, uri)} for uri, file in files_of(definition).items()
            ]
        return definition


class Catalog:
    def __init__(
        self, config: Config, offers: dict[str, Offer], reviewed: Mapping[str, ReviewedRecipe] | None = None
    ) -> None:
        """`reviewed` is the lock's record of recipes. Without it, they only restrict."""
        self.offers = {server: offers[server] for server in config.enabled_servers if server in offers}
        self.tags = {server: tag_of(config.prefix_of(server)) for server in self.offers}
        self.recipes = {name: recipe_for(config.servers[name], (reviewed or {}).get(name)) for name in self.offers}
        self.audit_args = {name: (recipe or config.servers[name]).audit_args for name, recipe in self.recipes.items()}
        self.by_server: dict[str, list[Entry]] = {
            server: list(_entries(config, server, offer, self.recipes[server])) for server, offer in self.offers.items()
        }
        self.tools = [entry for entries in self.by_server.values() for entry in entries if entry.kind == "tools"]
        _mark_clashing_schemas(self.tools)
        self.index: ToolIndex | None = None
        self._indexing = threading.Lock()

    def build_index(self) -> "ToolIndex":
        """For a thread: with thousands of tools, it takes a second."""
        from gateway.catalog.search import ToolIndex

        with self._indexing:
            self.index = self.index or ToolIndex(self.tools)
            return self.index


def _entries(config: Config, server: str, offer: Offer, recipe: AppliedRecipe | None) -> Iterator[Entry]:
    prefix, limit, settings = config.prefix_of(server), config.limits.name_length, config.servers[server]
    for kind in KINDS:
        definitions = offer.named(kind)
        overrides = {name: settings.settings_for(name) if kind == "tools" else [] for name in definitions}
        called = {name: next((item.name for item in overrides[name] if item.name), name) for name in definitions}
        if kind in ("templates", "skills"):
            exposed = {name: expose_uri(tag_of(prefix), name) for name in definitions}
            unprefixed = called
        else:
            exposed, unprefixed = (exposed_names(start, called.values(), limit) for start in (prefix, ""))
        for name, definition in definitions.items():
            tool_class = class_of(definition, settings.classify) if kind == "tools" else "read"
            label = name_of(name) if kind == "skills" else name
            names = qualified(prefix, label), exposed[called[name]], unprefixed[called[name]]
            entry = Entry(kind, server, name, *names, tool_class, definition, recipe=recipe)
            if recipe and kind == "tools" and (given := class_by_recipe(definition, recipe)):
                entry.tool_class, entry.classed_by = given, recipe.name
            if overrides[name]:
                _override(entry, overrides[name])
            yield entry


def _mark_clashing_schemas(tools: list[Entry]) -> None:
    """The TypeScript client keeps schemas by `$id`, and would check one tool's results against the other's."""
    by_id: dict[str, list[Entry]] = {}
    for tool in tools:
        if isinstance(schema := tool.definition.get("outputSchema"), dict) and "$id" in schema:
            by_id.setdefault(str(schema["$id"]), []).append(tool)
    for first, *others in by_id.values():
        if any(other.definition["outputSchema"] != first.definition["outputSchema"] for other in others):
            for tool in (first, *others):
                tool.has_clashing_schema = True


def _override(entry: Entry, overrides: list[ToolSettings]) -> None:
    """Where several match, the first wins. A glob fixes an argument in each tool that has it."""
    schema = entry.definition.get("inputSchema")
    entry.max_result = min((item.max_result for item in overrides if item.max_result), default=None)
    entry.is_renamed = any(item.name for item in overrides)
    entry.description = next((item.description for item in overrides if item.description is not None), None)
    entry.checks_args = next((item.check_args for item in overrides if "check_args" in item.model_fields_set), True)
    written = {name: value for item in reversed(overrides) for name, value in item.args.items()}
    entry.fixed = typed(
        schema, {name: value for name, value in written.items() if name in members(dig(schema, "properties"))}
    )
