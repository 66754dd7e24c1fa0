"""Checks between sections. They read the plain data, so that they are reported together with the schema's errors."""

import hashlib
import re
from collections.abc import Iterator
from typing import Any

from gateway.config.problems import Problem, choose_from


def check_references(data: dict[str, Any]) -> Iterator[Problem]:
    servers, personas, callers = (_entries(data, section) for section in ("servers", "personas", "callers"))
    for name, persona in personas.items():
        named = persona.get("servers")
        for index, server in enumerate(named if isinstance(named, list) else [named]):
            if isinstance(server, str) and server not in servers:
                message = f"there is no server {server!r}. {choose_from(server, servers)}"
                yield Problem(("personas", name, "servers", index), message)

    holders: dict[str, str] = {}
    for name, caller in callers.items():
        persona_name = caller.get("persona")
        if isinstance(persona_name, str) and persona_name not in personas:
            message = f"there is no persona {persona_name!r}. {choose_from(persona_name, personas)}"
            yield Problem(("callers", name, "persona"), message)
        key = caller.get("key")
        digest = hashlib.sha256(key.encode()).hexdigest() if isinstance(key, str) else caller.get("key_sha256")
        if isinstance(digest, str) and (first := holders.setdefault(digest.lower(), name)) != name:
            yield Problem(("callers", name), f"it has the same key as {first!r}. Give each caller their own.")

    issuers = data.get("oidc")
    for index, issuer in enumerate(issuers if isinstance(issuers, list) else []):
        mapped = issuer.get("personas") if isinstance(issuer, dict) else None
        for value, persona_name in mapped.items() if isinstance(mapped, dict) else ():
            if isinstance(persona_name, str) and persona_name not in personas:
                message = f"there is no persona {persona_name!r}. {choose_from(persona_name, personas)}"
                yield Problem(("oidc", index, "personas", value), message)

    for name, server in servers.items() if "cluster" in data else ():
        if "replica" not in server and re.search(r"\$\{(server|caller)_dir\}", str(server)):
            step = "Name the one that keeps them in `replica`, or write `replica: any` if they are only a cache."
            yield Problem(("servers", name), f"each replica would give it different files. {step}")

    owners: dict[str, str] = {}
    for name, server in servers.items():
        prefix = server.get("prefix", name)
        if isinstance(prefix, str) and prefix and (first := owners.setdefault(prefix.lower(), name)) != name:
            yield Problem(("servers", name, "prefix"), f"{first!r} has the same prefix. Give each server its own.")


def _entries(data: dict[str, Any], section: str) -> dict[str, dict[str, Any]]:
    entries = data.get(section)
    if not isinstance(entries, dict):
        return {}
    return {name: entry if isinstance(entry, dict) else {} for name, entry in entries.items()}
