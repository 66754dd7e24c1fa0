"""What a host holds back. Every host's spelling is heeded in every file, so that a wrong guess widens nothing."""

import glob
import itertools
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from gateway.config.variables import escaped
from gateway.importing.candidate import CannotImport, ServerSettings, as_list
from gateway.importing.files import Entry
from gateway.protocol.rawjson import dig

_ALLOW = ("enabled_tools", "includeTools")
_DENY = ("disabled_tools", "excludeTools", "disabledTools")
_SERVERS_OFF = ("disabledMcpServers", "disabledMcpjsonServers", "deniedMcpServers", "excludeMCPServers", "mcp.excluded")
_SERVERS_ON = ("allowMCPServers", "mcp.allowed")

RESTRICTING_KEYS = ("enabled", "disabled", *_ALLOW, *_DENY)


def restrictions_of(entry: Entry) -> ServerSettings:
    found: ServerSettings = {} if _is_on(entry) else {"enabled": "false"}
    for fields, (setting, keys) in itertools.product(_tables(entry), (("allow", _ALLOW), ("deny", _DENY))):
        for key in keys:
            if fields.get(key) is not None:
                names = [escaped(glob.escape(name)) for name in as_list(fields[key], key)]
                found = narrowed(found, {setting: names})
    denied = [*tools_named_in(entry, "permissions.deny"), *_excluded_everywhere(entry)]
    return narrowed(found, {"deny": list(map(escaped, denied))})


def tools_named_in(entry: Entry, key: str) -> Iterator[str]:
    """Claude Code's `mcp__SERVER__TOOL`, in which a server's name has only the characters that a tool's may."""
    spellings = entry.name, re.sub(r"[^A-Za-z0-9_-]", "_", entry.name)
    for rule in itertools.chain(*_lists(entry, key)):
        kind, server, tool = [*rule.split("__", 2), "*", "*"][:3]
        if kind == "mcp" and any(fnmatchcase(name, server) for name in spellings):
            yield tool


def _excluded_everywhere(entry: Entry) -> Iterator[str]:
    """Gemini CLI's list names tools of any server, with or without `SERVER__`. One with brackets is the shell."""
    for name in itertools.chain(*_lists(entry, "excludeTools", "tools.exclude")):
        server, _, tool = name.rpartition("__")
        if server in ("", entry.name) and "(" not in tool:
            yield tool


def _tables(entry: Entry) -> list[dict[str, Any]]:
    """In Codex, a project's table of the same name adds to the user's."""
    others = (dig(settings, "mcp_servers", entry.name) for settings in entry.context)
    return [
        entry.fields,
        *(table for table in others if isinstance(table, dict) and not table.keys() & {"command", "url"}),
    ]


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
        all(_switch(table, "enabled", True) and not _switch(table, "disabled", False) for table in _tables(entry))
        and not any(name in map(str.lower, names) for names in _lists(entry, *_SERVERS_OFF))
        and all(name in map(str.lower, names) for names in _lists(entry, *_SERVERS_ON))
    )


def _switch(fields: dict[str, Any], key: str, default: bool) -> bool:
    if (value := str(fields.get(key, default)).lower()) not in ("true", "false"):
        raise CannotImport(f"`{key}` is neither true nor false. Correct it in the host's file.")
    return value == "true"


def _lists(entry: Entry, *keys: str) -> list[list[str]]:
    found = []
    for settings in entry.context:
        for key in keys:
            value = dig(settings, *key.split("."))
            if key == "deniedMcpServers" and isinstance(value, list):
                value = [name for item in value if (name := dig(item, "serverName"))]
            if value is not None:
                found.append(as_list(value, key))
    return found
