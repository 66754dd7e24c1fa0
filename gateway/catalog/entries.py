"""The catalogue: every locked tool, prompt and template, by the name under which hosts reach it."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from gateway.catalog.classes import class_of
from gateway.catalog.names import exposed_names, qualified
from gateway.catalog.uris import expose_app, expose_uri, tag_of
from gateway.config.schema import Config
from gateway.config.section import ToolClass
from gateway.protocol.headers import MirroredParams
from gateway.protocol.offer import KINDS, NAME_FIELD, Definition, Kind, Offer
from gateway.protocol.rawjson import dig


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

    @cached_property
    def mirrored(self) -> MirroredParams:
        return MirroredParams(self.definition.get("inputSchema"))

    @property
    def lasting_name(self) -> str:
        """The same whatever it is exposed as."""
        return f"{self.server}/{self.name}"

    @property
    def spellings(self) -> tuple[str, str]:
        """What a persona's patterns are matched against."""
        return self.exposed, self.name if self.kind == "templates" else self.qualified

    @cached_property
    def task_support(self) -> object:
        return dig(self.definition, "execution", "taskSupport")

    def listed(self, tag: str, *, prefixed: bool) -> Definition:
        definition = {**self.definition, NAME_FIELD[self.kind]: self.exposed if prefixed else self.unprefixed}
        if prefixed:
            expose_app(tag, definition)
        return definition


class Catalog:
    def __init__(self, config: Config, offers: dict[str, Offer]) -> None:
        self.offers = {server: offers[server] for server in config.enabled_servers if server in offers}
        self.tags = {server: tag_of(config.prefix_of(server)) for server in self.offers}
        self.by_server: dict[str, list[Entry]] = {
            server: list(_entries(config, server, offer)) for server, offer in self.offers.items()
        }


def _entries(config: Config, server: str, offer: Offer) -> Iterator[Entry]:
    prefix, limit = config.prefix_of(server), config.limits.name_length
    for kind in KINDS:
        definitions = offer.named(kind)
        if kind == "templates":
            exposed = {name: expose_uri(tag_of(prefix), name) for name in definitions}
            unprefixed = {name: name for name in definitions}
        else:
            exposed, unprefixed = exposed_names(prefix, definitions, limit), exposed_names("", definitions, limit)
        for name, definition in definitions.items():
            tool_class = class_of(definition, config.servers[server].classify) if kind == "tools" else "read"
            caps = [tool.max_result for tool in config.servers[server].settings_for(name) if tool.max_result]
            yield Entry(
                kind,
                server,
                name,
                qualified(prefix, name),
                exposed[name],
                unprefixed[name],
                tool_class,
                definition,
                min(caps, default=None),
            )
