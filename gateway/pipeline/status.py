"""How the gateway is doing: one account for `wicket status`, `/api/status` and the metrics."""

from collections import Counter
from typing import Any

from gateway.pipeline.pipeline import Pipeline
from gateway.sanitising.masking import mask, mask_secrets


def status_of(pipeline: Pipeline) -> dict[str, Any]:
    in_force, pool, decisions = pipeline.in_force, pipeline.pool, pipeline.decisions
    connections = Counter(key.server for key, slot in pool.slots.items() if slot.connection)
    return {
        "config": in_force.setup.digest,
        "config_error": pipeline.config_error and mask_secrets(pipeline.config_error),
        "audit_error": pipeline.recorder.journal.failure,
        "audit_behind": list(map(mask_secrets, pipeline.audit_failures())),
        "control_error": None if decisions.is_loaded else decisions.failure,
        "failing": pipeline.supervisor.failures,
        # What `block`, `revoke` and `key --replace` wait for.
        "applied": {"store": decisions.applied[0], "changes": decisions.applied[1], "keys": pipeline.keys_digest},
        "sessions": len(pipeline.subscriptions.sessions),
        "in_flight": pipeline.in_flight.total(),
        **({"cluster": cluster} if (cluster := pipeline.cluster_status()) else {}),
        "servers": [
            {
                "name": name,
                "owner": upstream.settings.owner,
                "state": "blocked"
                if ("server", name) in pool.blocked
                else "down"
                if upstream.failure
                else "up"
                if connections[name]
                else "idle",
                "cause": upstream.failure and mask(upstream.failure),
                "version": mask(in_force.offers[name].version),
                "protocol": in_force.offers[name].protocol,
                "tools": len(in_force.offers[name].tools),
                "connections": connections[name],
                "restarts": upstream.restarts,
                "drift": pipeline.watch.drift.drift_of(name),
                "changed_packages": list(map(mask, upstream.changed_trees.notes())),
            }
            for name, upstream in pool.upstreams.items()
        ],
    }


def servers_of(statuses: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The first replica's servers, each in the worst state that any replica finds it in."""
    servers = {server["name"]: dict(server) for server in statuses[0]["servers"]}
    for seen in (server for status in statuses[1:] for server in status["servers"]):
        if merged := servers.get(seen["name"]):
            merged["state"] = min(merged["state"], seen["state"], key=("blocked", "down", "up", "idle").index)
            merged["cause"] = merged["cause"] or seen["cause"]
            merged["drift"] = sorted({*merged["drift"], *seen["drift"]})
            merged["changed_packages"] = [*merged.get("changed_packages", ()), *seen.get("changed_packages", ())]
            for count in ("connections", "restarts"):
                merged[count] += seen[count]
    return list(servers.values())
