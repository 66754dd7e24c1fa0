"""What is configured and who may use it, as plain data for both the pages and the API."""

from collections import Counter
from typing import TYPE_CHECKING, Any

from gateway.catalog.entries import Entry
from gateway.config.problems import NotFound
from gateway.dashboard.diffs import drift_diffs
from gateway.pipeline.pipeline import Pipeline
from gateway.pipeline.status import servers_of, status_of
from gateway.policy.decision import Policy
from gateway.ports import Caller, Host
from gateway.protocol.revisions import STATELESS
from gateway.sanitising.masking import mask

if TYPE_CHECKING:
    from gateway.cluster.replica import Replica

Data = dict[str, Any]

_BYTES_A_TOKEN = 4
_MAX_CELLS = 3000
_WHY_NOT = {
    "access": "Its class is above the persona's access",
    "servers": "The server is not among the persona's",
    "allow": "It is not in the allow list",
    "deny": "It is in the deny list",
}


class Inventory:
    def __init__(self, pipeline: Pipeline, replica: "Replica | None") -> None:
        self._pipeline = pipeline
        self._replica = replica
        if replica:
            replica.answers["server"] = self._seen_here

    @property
    def _policy(self) -> Policy:
        return self._pipeline.in_force.policy

    async def replicas(self) -> list[Data]:
        """Each one's status, this one's first."""
        return [status_of(self._pipeline), *(await self._replica.statuses() if self._replica else ())]

    async def servers(self) -> list[Data]:
        settings = self._policy.config.servers
        return [{**server, "kind": settings[server["name"]].source} for server in servers_of(await self.replicas())]

    async def server(self, name: str) -> Data:
        found = next((server for server in await self.servers() if server["name"] == name), None)
        if found is None:
            raise NotFound(f"There is no server {name[:100]!r}.")
        seen = self._seen_here(name)
        for replica, there in (await self._replica.ask_others("server", name=name) if self._replica else {}).items():
            seen["stderr"] += [f"{replica}: {line}" for line in there["stderr"]]
            seen["diffs"] = seen["diffs"] or there["diffs"]
        tools = [self._about(entry) for entry in self._tools(name)]
        return {**found, **seen, "listed": tools, "lock": self._pipeline.in_force.setup.command("lock")}

    def _seen_here(self, name: str) -> Data:
        pipeline, in_force, drift = self._pipeline, self._pipeline.in_force, self._pipeline.watch.drift
        upstream = pipeline.pool.upstreams.get(name)
        said = list(map(mask, upstream.stderr if upstream else ()))
        diffs = drift_diffs(in_force.lock.servers[name], drift.as_last_seen(name)) if upstream else []
        return {"stderr": said, "diffs": diffs}

    def tool(self, name: str) -> Data:
        entry = self._policy.find(None, "tools", name)
        if entry is None:
            raise NotFound(f"There is no tool {name[:100]!r} in the lock.")
        personas = {persona: self._standing(persona, entry) for persona in self._policy.config.personas}
        return {**self._about(entry), "definition": entry.definition, "personas": personas}

    def caller(self, name: str) -> Data:
        holder = self._policy.config.callers.get(name)
        about = {"persona": holder.persona, "roles": holder.roles} if holder else {"persona": None, "roles": ()}
        return {"name": name, **about, "is_blocked": ("caller", name) in self._pipeline.decisions.blocked}

    def own_tools(self, caller: Caller) -> list[Data]:
        entries = self._pipeline.in_force.view(Host(caller, STATELESS)).entries
        return [
            {**self._about(entry), "needs_approval": self._standing(caller.persona, entry)["state"] == "approval"}
            for entry in entries
            if entry.kind == "tools"
        ]

    def access(self, usage: dict[tuple[str, str], int], server: str = "", start: int = 0) -> Data:
        used: Counter[tuple[str, str]] = Counter()
        for (held, tool), count in usage.items():
            used.update({(persona, tool): count for persona in held.split("+")})
        names, entries = list(self._policy.config.personas), self._tools(server)
        end = start + max(10, _MAX_CELLS // max(len(names), 1))
        rows = [
            {
                **self._about(entry),
                "personas": {
                    name: {**self._standing(name, entry), "calls": used[name, entry.exposed]} for name in names
                },
            }
            for entry in entries[start:end]
        ]
        personas = [self._persona(name, used) for name in names]
        return {"personas": personas, "tools": rows, "total": len(entries), "next": end if end < len(entries) else None}

    def _persona(self, name: str, used: Counter[tuple[str, str]]) -> Data:
        config, view = self._policy.config, self._pipeline.in_force.view(Host(Caller("", name), STATELESS))
        granted = [entry.exposed for entry in view.entries if entry.kind == "tools"]
        return {
            "name": name,
            "access": config.personas[name].access,
            "callers": sum(holder.persona == name for holder in config.callers.values()),
            "tools": len(granted),
            "tokens": len(view.listing("tools", STATELESS)) // _BYTES_A_TOKEN,
            "unused": [tool for tool in granted if not used[name, tool]],
        }

    def _tools(self, server: str = "") -> list[Entry]:
        return [tool for tool in self._policy.catalog.tools if server in ("", tool.server)]

    def _about(self, entry: Entry) -> Data:
        blocked, about = self._pipeline.decisions.blocked, entry.shown.get("description")
        return {
            "name": entry.exposed,
            "server": entry.server,
            "class": entry.tool_class,
            "description": about if isinstance(about, str) else "",
            "is_blocked": not blocked.isdisjoint([("tool", entry.exposed), ("tool", entry.lasting_name)]),
        }

    def _standing(self, persona: str, entry: Entry) -> Data:
        decision, setup = self._policy.decide(persona, entry), self._pipeline.in_force.setup
        if decision.effect == "deny":
            where = f"{decision.rule}, line {setup.document.line_of(decision.location)}"
            return {
                "state": "denied",
                "reason": f"{_WHY_NOT.get(str(decision.location[-1]), 'It is hidden')} ({where})",
            }
        rules, held = self._policy.conditions_on(decision.persona, entry)
        if entry.tool_class in held:
            return {
                "state": "approval",
                "reason": f"Each call needs a person's yes (personas.{decision.persona}.approve)",
            }
        if rules:
            return {"state": "rules", "reason": "; ".join(f"{item.rule.then} when {item.rule.when}" for item in rules)}
        return {"state": "allowed", "reason": f"Its class, {entry.tool_class}, is within the persona's access"}
