"""What a host holds back. Every host's spelling is heeded in every file, so that a wrong guess widens nothing."""

import glob
import itertools
from fnmatch import fnmatchcase
from typing import Any

from gateway.config.variables import Expander, escaped
from gateway.importing.candidate import CannotImport, ServerSettings, as_list
from gateway.importing.files import Entry
from gateway.importing.tool_rules import only_tools, tools_under
from gateway.protocol.rawjson import dig

_ALLOW = ("enabled_tools", "includeTools")
_DENY = ("disabled_tools", "excludeTools", "disabledTools")
_SERVERS_OFF = ("disabledMcpServers", "disabledMcpjsonServers", "excludeMCPServers", "mcp.excluded")
_SERVERS_ON = ("allowMCPServers", "mcp.allowed")

RESTRICTING_KEYS = ("enabled", "disabled", *_ALLOW, *_DENY)


def restrictions_of(entry: Entry) -> ServerSettings:
    found: ServerSettings = {} if _is_on(entry) else {"enabled": "false"}
    for fields, (setting, keys) in itertools.product(_tables(entry), (("allow", _ALLOW), ("deny", _DENY))):
        for key in keys:
            if fields.get(key) is not None:
                # Gemini CLI ignores what follows a name in brackets.
                names = [name.partition("(")[0] for name in as_list(fields[key], key)]
                found = narrowed(found, {setting: _exactly(names)})
    for names in only_tools(entry):
        found = narrowed(found, {"allow": _exactly(names)})
    return narrowed(found, {"deny": list(map(escaped, tools_under(entry, "deny")))})


def _exactly(names: list[str]) -> list[str]:
    return [escaped(glob.escape(name)) for name in names]


def _tables(entry: Entry) -> list[dict[str, Any]]:
    """In Codex, Gemini CLI and opencode, a table of the same name in another file adds to this one."""
    places: list[tuple[str, ...]] = [("mcp_servers",), ("mcp",), ("mcp", "servers")]
    places += [("mcpServers",)] if entry.host.name == "gemini" else []
    others = (dig(settings, *place, entry.name) for settings in entry.context for place in places)
    return [entry.fields, *(table for table in others if isinstance(table, dict))]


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
        and not any(_is_named(entry, rule) for rules in _server_rules(entry, "deniedMcpServers") for rule in rules)
        and all(_is_allowed(entry, rules) for rules in _server_rules(entry, "allowedMcpServers"))
    )


def _server_rules(entry: Entry, key: str) -> list[list[Any]]:
    """Claude Code's lists, each of whose items gives a server's name, address or command line."""
    return [settings[key] for settings in entry.context if isinstance(settings.get(key), list)]


def _is_allowed(entry: Entry, rules: list[Any]) -> bool:
    """Once a list names any address, a name no longer lets a remote server in. The same goes for commands."""
    exact = [rule for rule in rules if dig(rule, "serverCommand" if "command" in entry.fields else "serverUrl")]
    return any(_is_named(entry, rule) for rule in exact or rules)


def _is_named(entry: Entry, rule: Any) -> bool:
    fields = entry.fields
    if pattern := dig(rule, "serverUrl"):
        if "url" not in fields:
            return False
        # The host reads no `.env`, so a project's must not decide what a rule matches.
        expand = Expander(entry.file.parent, with_env_file=False).expand
        url, pattern = (expand(str(text)).lower() for text in (fields["url"], pattern))
        # A pattern with no path covers every path.
        return fnmatchcase(url, pattern) or (pattern.count("/") == 2 and fnmatchcase(url, f"{pattern}/*"))
    if command := dig(rule, "serverCommand"):
        return bool(command == [fields.get("command"), *as_list(fields.get("args"), "args")])
    return str(dig(rule, "serverName")).lower() == entry.name.lower()


def _switch(fields: dict[str, Any], key: str, default: bool) -> bool:
    if (value := str(fields.get(key, default)).lower()) not in ("true", "false"):
        raise CannotImport(f"`{key}` is neither true nor false. Correct it in the host's file.")
    return value == "true"


def _lists(entry: Entry, *keys: str) -> list[list[str]]:
    values = ((key, dig(settings, *key.split("."))) for settings in entry.context for key in keys)
    return [as_list(value, key) for key, value in values if value is not None]
