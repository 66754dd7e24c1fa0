"""A host's file as a list of entries, each with what the rest of the host's settings say about it."""

import json
import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import json5

from gateway.config.problems import SetupError
from gateway.importing.hosts import SECTIONS, Host, host_of, paths_in, paths_of, project_of

Settings = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """One server as a host's file has it."""

    name: str
    fields: Any
    host: Host
    project: Path | None
    file: Path
    # The file's own settings and those of its companions, which can switch servers and tools off.
    context: tuple[Settings, ...]


def read_entries(path: Path, host: Host | None = None) -> list[Entry]:
    path = path.absolute()
    content = _read(path)
    host = host or host_of(path, content)
    project = project_of(path, host)
    groups = [(project, content)]
    if host.name == "claude-code":
        projects = _table(content, "projects", path)
        groups += [(Path(folder), _table(projects, folder, path)) for folder in projects]
    entries = []
    for folder, group in groups:
        if servers := _servers_in(group, host, path):
            context = (content, group, *_companions(host, folder, path, content))
            entries += [Entry(name, fields, host, folder, path, context) for name, fields in servers]
    return entries


def _servers_in(group: Settings, host: Host, path: Path) -> list[tuple[str, Any]]:
    """People copy entries between hosts, section and all, so every host's section is read in every file."""
    _table(group, host.section, path)
    tables = [group.get(section) for section in SECTIONS if section != "mcp"]
    if isinstance(nested := group.get("mcp"), dict):
        # Beside servers, `mcp` holds settings: lists in Gemini CLI, and `timeout` in opencode 2.
        own = {name: fields for name, fields in nested.items() if name not in ("servers", "timeout")}
        tables += [nested.get("servers"), own if host.section == "mcp" else None]
    return [item for table in tables if isinstance(table, dict) for item in table.items()]


def _companions(host: Host, project: Path | None, path: Path, content: Settings) -> list[Settings]:
    """What any one project holds back from a user's server is held back."""
    found: list[Settings] = []
    # A file in the home folder is a user's own, even while a variable sends the host elsewhere.
    folders = [project or Path.cwd(), *([Path.cwd()] if project == Path.home() else [])]
    files = paths_of(host.rule_files)
    patterns = host.project_rule_files
    if host.name == "claude-code":
        state = content if "projects" in content else _read_if_present(host.user_paths()[0])
        projects = _table(state, "projects", path)
        found += [_table(projects, folder, path) for folder in projects if project in (None, Path(folder))]
        folders += [] if project else map(Path, projects)
        if path.name == ".claude.json":
            # It may belong to another account than the one that CLAUDE_CONFIG_DIR names now.
            own = path.parent / ".claude" if (path.parent / ".claude").is_dir() else path.parent
            files += [own / "settings.json", own / "settings.local.json"]
    elif host.name in ("codex", "gemini", "opencode", "zed"):
        # These merge a user's file with a project's.
        files, patterns = files + host.user_paths(), patterns + host.project_files
    files += [file for folder in folders for pattern in patterns for file in paths_in(folder, pattern)]
    found += [_read_if_present(file) for file in dict.fromkeys(files) if file != path]
    return found + (_more_of_gemini(host, path, [content, *found], folders[0]) if host.name == "gemini" else [])


def _more_of_gemini(host: Host, path: Path, settings: list[Settings], project: Path) -> list[Settings]:
    files = [file.with_name("mcp-server-enablement.json") for file in (path, *host.user_paths())]
    switches = [switch for file in files for switch in _read_if_present(file).items()]
    off = [name for name, state in switches if isinstance(state, dict) and state.get("enabled") is False]
    lists = [each.get(key) for each in settings for key in ("policyPaths", "adminPolicyPaths")]
    places = [project / os.path.expanduser(str(name)) for names in lists if isinstance(names, list) for name in names]
    policies = [file for place in places for file in (place, *paths_in(place, "*.toml"))]
    return [{"excludeMCPServers": off}, *map(_read_if_present, policies)]


def _read_if_present(path: Path) -> Settings:
    return _read(path) if os.path.isfile(path) else {}


def _read(path: Path) -> Settings:
    try:
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix == ".toml":
            return tomllib.loads(text)
        # Claude Code writes this file itself. It grows to megabytes, which json5 takes minutes to read.
        content = (json.loads if path.name == ".claude.json" else json5.loads)(text if text.strip() else "{}")
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}. Check the path and its permissions.") from None
    except UnicodeError:
        raise SetupError(f"Cannot read {path}: it is not UTF-8. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"Cannot read {path}: {str(error).replace('<string>:', 'line ')}. Correct it there.") from None
    if not isinstance(content, dict):
        raise SetupError(f"{path} does not hold an object, as a host's file does. Name another file.")
    return content


def _table(settings: Settings, key: str, path: Path) -> Settings:
    table = settings.get(key) or {}
    if not isinstance(table, dict):
        raise SetupError(f"In {path}, `{key}` does not hold names with their settings. Correct it there.")
    return table
