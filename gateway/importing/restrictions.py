"""What a host holds back. Every host's spelling is heeded in every file, so that a wrong guess widens nothing."""

import glob
from typing import Any

from gateway.config.variables import escaped
from gateway.importing.candidate import CannotImport, ServerSettings, as_list
from gateway.importing.files import Entry

_ALLOW = ("enabled_tools", "includeTools")
_DENY = ("disabled_tools", "excludeTools", "disabledTools")
_SERVERS_OFF = ("disabledMcpServers", "disabledMcpjsonServers", "excludeMCPServers", "mcp.excluded")
_SERVERS_ON = ("allowMCPServers", "mcp.allowed")

RESTRICTING_KEYS = ("enabled", "disabled", *_ALLOW, *_DENY)


def restrictions_of(entry: Entry) -> ServerSettings:
    found: ServerSettings = {} if _is_on(entry) else {"enabled": "false"}
    for setting, keys in (("allow", _ALLOW), ("deny", _DENY)):
        for key in keys:
            if entry.fields.get(key) is not None:
                names = [escaped(glob.escape(name)) for name in as_list(entry.fields[key], key)]
                found = narrowed(found, {setting: names})
    for rules in _lists(entry, "permissions.deny"):
        for rule in rules:
            kind, server, tool = [*rule.split("__", 2), "*", "*"][:3]
            if kind == "mcp" and server in (entry.name, "*"):
                found = narrowed(found, {"deny": [escaped(tool)]})
    return found


def narrowed(settings: ServerSettings, other: ServerSettings) -> ServerSettings:
    """`settings`, allowing only what `other` allows too."""
    result = settings | ({"enabled": "false"} if other.get("enabled") == "false" else {})
    if "allow" in other:
        result["allow"] = [name for name in (other | settings)["allow"] if name in other["allow"]]
    if other.get("deny"):
        result["deny"] = list(dict.fromkeys([*settings.get("deny", ()), *other["deny"]]))
    return result


def _is_on(entry: Entry) -> bool:
    name = entry.name.lower()
    return (
        _switch(entry, "enabled", True)
        and not _switch(entry, "disabled", False)
        and not any(name in map(str.lower, names) for names in _lists(entry, *_SERVERS_OFF))
        and all(name in map(str.lower, names) for names in _lists(entry, *_SERVERS_ON))
    )


def _switch(entry: Entry, key: str, default: bool) -> bool:
    if (value := str(entry.fields.get(key, default)).lower()) not in ("true", "false"):
        raise CannotImport(f"`{key}` is neither true nor false. Correct it in the host's file.")
    return value == "true"


def _lists(entry: Entry, *keys: str) -> list[list[str]]:
    found = []
    for settings in entry.context:
        for key in keys:
            value: Any = settings
            for step in key.split("."):
                value = value.get(step) if isinstance(value, dict) else None
            if value is not None:
                found.append(as_list(value, key))
    return found
