"""A host's file as a list of entries, each with what the rest of the host's settings say about it."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import json5

from gateway.config.problems import SetupError
from gateway.importing.hosts import HOSTS, Host, host_of, project_of

Settings = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    name: str
    fields: Any
    host: Host
    project: Path | None
    # The file's own settings and those of its companions, which can switch servers and tools off.
    context: tuple[Settings, ...]


def read_entries(path: Path, host: Host | None = None) -> list[Entry]:
    path = path.absolute()
    content = _read(path)
    host = host or host_of(path, content)
    project = project_of(path, host)
    # VS Code once kept its servers under `mcp` in settings.json.
    groups = [(project, content if host.section in content else _table(content, "mcp", path))]
    if host.name == "claude-code":
        projects = _table(content, "projects", path)
        groups += [(Path(folder), _table(projects, folder, path)) for folder in projects]
    entries = []
    for folder, group in groups:
        if servers := _table(group, host.section, path):
            context = (content, group, *_companions(host, folder, path, content))
            entries += [Entry(name, fields, host, folder, context) for name, fields in servers.items()]
    return entries


def _companions(host: Host, project: Path | None, path: Path, content: Settings) -> list[Settings]:
    home = Path.home()
    if host.name == "gemini":
        switches = _read_if_present(home / ".gemini/mcp-server-enablement.json")
        off = [name for name, state in switches.items() if isinstance(state, dict) and state.get("enabled") is False]
        return [{"excludeMCPServers": off}, _read_if_present(host.user_paths()[0])]
    if host.name == "codex":
        return [_read_if_present((project or Path.cwd()) / ".codex/config.toml")]
    if host.name != "claude-code":
        return []
    state = content if "projects" in content else _read_if_present(HOSTS["claude-code"].user_paths()[0])
    projects = _table(state, "projects", path)
    # A user's server that is off in any one project counts as off.
    found = [_table(projects, folder, path) for folder in projects if project in (None, Path(folder))]
    folders = dict.fromkeys([home, project] if project else [home, Path.cwd(), *map(Path, projects)])
    files = [folder / ".claude" / name for folder in folders for name in ("settings.json", "settings.local.json")]
    return [*found, *map(_read_if_present, files)]


def _read_if_present(path: Path) -> Settings:
    return _read(path) if path.is_file() else {}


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
