"""What one persona is shown on one endpoint."""

import re
from collections import Counter
from functools import cached_property

from msgspec import Raw

from gateway.catalog.classes import RANK
from gateway.catalog.entries import Entry
from gateway.policy.decision import Policy
from gateway.policy.filters import compile_globs
from gateway.policy.search_tools import OWN_NAMES, own_tools
from gateway.protocol.eras import tool_for
from gateway.protocol.offer import KINDS, LIST_OF, Definition, Kind
from gateway.protocol.rawjson import Object, dig, encode
from gateway.protocol.revisions import LATEST_SESSION, SKILLS_EXTENSION, STATELESS, TASKS_EXTENSION, UI_EXTENSION
from gateway.sanitising.sanitiser import Sanitiser


class View:
    def __init__(self, policy: Policy, sanitiser: Sanitiser, persona: str, only_server: str | None) -> None:
        self._policy = policy
        self._sanitiser = sanitiser
        self._persona = persona
        self._only_server = only_server
        self._offers = policy.catalog.offers
        self._listings: dict[tuple[Kind, bool], Raw] = {}
        self._capabilities: dict[str, Object] = {}
        self.servers = [
            server
            for server in self._offers
            if only_server in (None, server) and policy.decide_server(persona, server).effect == "allow"
        ]

    @cached_property
    def entries(self) -> list[Entry]:
        policy = self._policy
        return [
            entry
            for server in self.servers
            for entry in policy.catalog.by_server[server]
            if policy.decide(self._persona, entry).effect == "allow"
            and (self._only_server or policy.find(None, entry.kind, entry.exposed) is entry)
            # Once masked, a skill's entry would no longer match its files.
            and not (entry.kind == "skills" and self._sanitiser.clean(dict(entry.definition)))
        ]

    @cached_property
    def tools(self) -> frozenset[Entry]:
        return frozenset(entry for entry in self.entries if entry.kind == "tools")

    @cached_property
    def own_tools(self) -> dict[str, Definition]:
        """The gateway's own, for a persona that searches. One server's endpoint is small enough to list."""
        config = self._policy.config
        personas = [config.personas[name] for name in self._policy.personas_of(self._persona)]
        if self._only_server or not any(persona.catalog == "search" for persona in personas):
            return {}
        rules = [rule for persona in personas for rule in persona.rules]
        rules += [rule for name in self.servers for rule in config.servers[name].rules]
        rules += [rule for name in self.servers if (one := self._policy.catalog.recipes[name]) for rule in one.rules]
        possible = {tool.tool_class for tool in self.tools} | {rule.then for rule in rules}
        classes = [
            name for name in RANK if name in possible and any(RANK[name] <= RANK[one.access] for one in personas)
        ]
        servers = Counter(entry.server for entry in self.entries if entry.kind == "tools")
        return {tool["name"]: tool for tool in own_tools(servers, classes)}

    def _is_listed(self, entry: Entry) -> bool:
        if entry.kind != "tools" or not self.own_tools:
            return True
        return entry.exposed not in OWN_NAMES and any(map(self._listed_directly.match, entry.spellings))

    @cached_property
    def _listed_directly(self) -> re.Pattern[str]:
        personas = self._policy.personas_of(self._persona)
        return compile_globs(glob for name in personas for glob in self._policy.config.personas[name].listed)

    @cached_property
    def resource_servers(self) -> list[str]:
        return self._offering("resources")

    def tag_of(self, server: str) -> str:
        """What this endpoint puts in the server's URIs."""
        return "" if self._only_server else self._policy.catalog.tags[server]

    def listing(self, kind: Kind, revision: str) -> Raw:
        """The whole list, encoded once. Some hosts never ask for a second page."""
        key = kind, revision == STATELESS
        if key not in self._listings:
            prefixed = self._only_server is None
            listed = [
                entry.listed(self.tag_of(entry.server), prefixed=prefixed)
                for entry in self.entries
                if entry.kind == kind and self._is_listed(entry)
            ]
            listed[:0] = self.own_tools.values() if kind == "tools" else ()
            body: Object = {
                kind: Raw(encode([tool_for(revision, item) for item in listed] if kind == "tools" else listed))
            }
            self._sanitiser.clean(body)
            self._listings[key] = Raw(encode(body[kind]))
        return self._listings[key]

    def lists_differing_from(self, old: "View") -> list[str]:
        differing = [kind for kind in KINDS if self.listing(kind, STATELESS) != old.listing(kind, STATELESS)]
        lists = [LIST_OF[kind] for kind in differing]
        return list(dict.fromkeys(lists if self._resource_rules == old._resource_rules else [*lists, "resources"]))

    @property
    def _resource_rules(self) -> object:
        config, personas = self._policy.config, self._policy.personas_of(self._persona)
        servers = [(self.tag_of(name), config.servers[name].resources) for name in self.resource_servers]
        return servers, [config.personas[name].resources for name in personas]

    def introduction(self, revision: str) -> Object:
        """The capabilities and instructions for `initialize` and `server/discover`."""
        if revision not in self._capabilities:
            self._capabilities[revision] = self._capabilities_for(revision)
        return {"capabilities": self._capabilities[revision], **self._clean_instructions}

    def _capabilities_for(self, revision: str) -> Object:
        capabilities: Object = {"tools": {"listChanged": True}, "logging": {}}
        if self._offering("prompts"):
            capabilities["prompts"] = {"listChanged": True}
        if self.resource_servers:
            capabilities["resources"] = {
                "listChanged": True,
                "subscribe": bool(self._offering("resources", "subscribe")),
            }
        if self._offering("completions"):
            capabilities["completions"] = {}
        if revision == LATEST_SESSION and self._offering("tasks", "requests", "tools", "call"):
            capabilities["tasks"] = {"list": {}, "cancel": {}, "requests": {"tools": {"call": {}}}}
        relayed = (UI_EXTENSION, TASKS_EXTENSION) if revision == STATELESS else (UI_EXTENSION,)
        extensions = {name: Object() for name in relayed if self._offering("extensions", name)}
        if any(name in self._policy.skills and not self._offers[name].predates_skills for name in self.servers):
            extensions[SKILLS_EXTENSION] = {}
        if extensions:
            capabilities["extensions"] = extensions
        return capabilities

    @cached_property
    def _clean_instructions(self) -> Object:
        self._sanitiser.clean(body := {"instructions": self._instructions()})
        return body if body["instructions"] else {}

    def _offering(self, *capability: str) -> list[str]:
        return [
            server
            for server in self.servers
            if dig(self._offers[server].capabilities, *capability) not in (None, False)
        ]

    def _instructions(self) -> str:
        usable = {entry.server for entry in self.entries} | set(self.resource_servers)
        texts = {
            server: text for server in self.servers if server in usable and (text := self._offers[server].instructions)
        }
        if len(self.servers) == 1 and not self.tag_of(self.servers[0]):
            return "".join(texts.values())
        # Shortest first: some hosts cut instructions at 2 KB, and this way the cut costs the fewest servers.
        return "\n\n".join(
            f"{self._heading(server)}\n{text.strip()}"
            for server, text in sorted(texts.items(), key=lambda item: len(item[1]))
        )

    def _heading(self, server: str) -> str:
        prefix = self._policy.config.prefix_of(server)
        return f"## {server} (its tools' names start with {prefix}__)" if prefix else f"## {server}"
