"""Rules that a host keeps apart from a server's entry, as globs over that server's own tool names."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any, Literal

from gateway.importing.candidate import as_list
from gateway.importing.files import Entry, Settings
from gateway.protocol.rawjson import dig

Decision = Literal["deny", "ask"]

_GEMINI_CONDITIONS = {"argsPattern", "toolAnnotations", "modes", "interactive", "subagent"}


def tools_under(entry: Entry, decision: Decision) -> list[str]:
    """A rule counts even where it has a condition or an exception, so the result is never wider than the host."""
    readers = (_permission_lists, _gemini, _zed, _opencode)
    globs = [glob for settings in entry.context for read in readers for glob in read(settings, entry.name, decision)]
    return ["*"] if "*" in globs else list(dict.fromkeys(globs))


def only_tools(entry: Entry) -> Iterator[list[str]]:
    """Each list of names outside which the host offers no tool of this server."""
    for settings in entry.context:
        profile = _zed_profile(settings)
        if profile["enable_all_context_servers"] is not True:
            yield [tool for tool, is_on in _items(profile, "context_servers", entry.name, "tools") if is_on is True]
        is_trusted = entry.fields.get("trust") is True or entry.name in _names(settings, "mcp", "allowed")
        if dig(settings, "tools", "core") is not None and not is_trusted:
            names = [*_names(settings, "tools", "core"), *_names(settings, "tools", "allowed")]
            prefix = f"mcp_{entry.name}_"
            if not {"*", "mcp_*", f"{prefix}*"} & set(names):
                yield [name.removeprefix(prefix) for name in names if name.startswith(prefix)]


def _permission_lists(settings: Settings, server: str, decision: Decision) -> Iterator[str]:
    """Claude Code and Devin write `mcp__SERVER__TOOL`, and Cursor writes `Mcp(SERVER:TOOL)`."""
    for rule in _names(settings, "permissions", decision):
        if call := re.fullmatch(r"Mcp\((.*)\)", rule, re.IGNORECASE):
            yield from _after(f"{server}:", call[1] if ":" in call[1] else f"{call[1]}:*")
        elif rule.startswith(("mcp", "*")):
            name = rule.partition("(")[0]
            yield from _after(f"mcp__{server}__", f"{name}__*" if name.count("__") == 1 and "*" not in name else name)


def _gemini(settings: Settings, server: str, decision: Decision) -> Iterator[str]:
    lists = [("excludeTools",), ("tools", "exclude")] if decision == "deny" else [("tools", "confirmationRequired")]
    for name in (name for path in lists for name in _names(settings, *path)):
        yield from _gemini_tool(name, server)
    for rule in _tables(settings, "rule"):
        is_for_the_shell = rule.keys() & {"commandPrefix", "commandRegex"}
        if rule.get("decision") != {"ask": "ask_user"}.get(decision, decision) or is_for_the_shell:
            continue
        names = rule.get("toolName") or "*"
        for name in [names] if isinstance(names, str) else as_list(names, "toolName"):
            # With a condition and no server, a bare name means one of the host's own tools.
            is_built_in = "mcpName" not in rule and rule.keys() & _GEMINI_CONDITIONS and not re.match(r"mcp_|\*", name)
            if rule.get("mcpName", "*") in ("*", server) and not is_built_in:
                yield from _gemini_tool(name, server)


def _gemini_tool(name: str, server: str) -> Iterator[str]:
    """It is `mcp_SERVER_TOOL`, the older `SERVER__TOOL`, or any server's `TOOL`. One with brackets is the shell."""
    # Gemini CLI cuts the middle out of a long name.
    name = name.replace("...", "*")
    if name.startswith("mcp_"):
        yield from _after(f"mcp_{server.removeprefix('mcp_')}_", name)
    elif "(" not in name:
        yield from _after(f"{server}__" if "__" in name else "", name)


def _zed(settings: Settings, server: str, decision: Decision) -> Iterator[str]:
    for name, rule in _items(settings, "agent", "tool_permissions", "tools"):
        if dig(rule, "default") == {"ask": "confirm"}.get(decision, decision):
            yield from _after(f"mcp:{server}:", name)
    if decision == "deny":
        switches = _items(_zed_profile(settings), "context_servers", server, "tools")
        yield from (tool for tool, is_on in switches if is_on is False)
        if dig(settings, "agent", "tool_permissions", "default") == "deny":
            yield "*"


def _zed_profile(settings: Settings) -> Settings:
    """Only the built-in `write` profile has every server's tools without saying so."""
    name = str(dig(settings, "agent", "default_profile") or "write")
    return {"enable_all_context_servers": name == "write"} | dict(_items(settings, "agent", "profiles", name))


def _opencode(settings: Settings, server: str, decision: Decision) -> Iterator[str]:
    """Its tools are `SERVER_TOOL`. Version 1 has `tools` and `permission`, and version 2 has `permissions`."""
    agent = str(settings.get("default_agent") or "build")
    for scope in (settings, dig(settings, "agent", agent), dig(settings, "agents", agent)):
        effects = [("*", dig(scope, "permission")), *_items(scope, "permission")]
        effects += [(name, effect) for name, _ in effects[1:] for _, effect in _items(scope, "permission", name)]
        effects += [(name, "deny") for name, is_on in _items(scope, "tools") if is_on is False]
        effects += [(str(rule.get("action")), rule.get("effect")) for rule in _tables(scope, "permissions")]
        for name, effect in effects:
            if effect == decision:
                yield from _after(f"{server}_", name)


def _after(prefix: str, pattern: str) -> Iterator[str]:
    """The globs for TOOL that cover what `pattern` matches among names of the form PREFIX + TOOL.

    Hosts write `_` for a character that a model's API refuses, so in a tool's name it may stand for any one.
    """
    spellings = [re.sub(refused, "_", prefix) for refused in ("(?!)", r"[^\w.:-]", r"[^A-Za-z0-9_-]")]
    for cut in range(len(pattern) + 1):
        head, tail = pattern[:cut], pattern[cut:]
        if any(fnmatchcase(spelling, head) for spelling in spellings) and (rest := "*" * head.endswith("*") + tail):
            yield rest.replace("_", "?")


def _names(settings: Settings, *path: str) -> list[str]:
    return as_list(dig(settings, *path), ".".join(path))


def _items(settings: Any, *path: str) -> list[tuple[str, Any]]:
    return list(table.items()) if isinstance(table := dig(settings, *path), dict) else []


def _tables(settings: Any, key: str) -> list[Settings]:
    return [item for item in found if isinstance(item, dict)] if isinstance(found := dig(settings, key), list) else []
