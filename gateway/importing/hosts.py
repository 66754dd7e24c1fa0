"""What differs between hosts: where their files are, and how those are written."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_ENV = rf"\$\{{env:(?P<name>{_NAME})\}}"
_BRACED = rf"\$\{{(?P<name>{_NAME})(?::-(?P<default>[^{{}}]*))?\}}"
_EDITOR = rf"{_ENV}|\$\{{(?P<editor>userHome|workspace[^{{}}]*|pathSeparator|/|cwd|(input|config|command):[^{{}}]+)\}}"
_ENV_OR_FILE = rf"{_ENV}|\$\{{file:(?P<file>[^{{}}]+)\}}"
_CLINE_FILE = "settings/cline_mcp_settings.json"
_DESKTOP_FILE = "Claude/claude_desktop_config.json"
_OPENCODE_FILES = ("opencode.json", "opencode.jsonc")


@dataclass(frozen=True)
class Host:
    """A program that uses MCP servers. Each of its paths begins with a name that `paths_of` knows."""

    name: str
    title: str
    user_files: tuple[str, ...] = ()
    project_files: tuple[str, ...] = ()
    section: str = "mcpServers"
    # What it expands, as a regular expression.
    variables: str = "(?!)"
    # The seconds in one unit of its `timeout`.
    timeout_unit: float | None = None
    # The user's and the machine's other files that can switch servers or tools off, and then a project's.
    rule_files: tuple[str, ...] = ()
    project_rule_files: tuple[str, ...] = ()

    def user_paths(self) -> list[Path]:
        return paths_of(self.user_files)


_ALL = (
    Host("claude-desktop", "Claude Desktop",
         (f"LOCAL/Packages/Claude_*/LocalCache/Roaming/{_DESKTOP_FILE}", f"APPS/{_DESKTOP_FILE}")),
    Host("claude-code", "Claude Code", ("CLAUDE_STATE/.claude.json",), (".mcp.json",), variables=_BRACED,
         timeout_unit=0.001,
         rule_files=("CLAUDE/settings.json", "CLAUDE/settings.local.json", "CLAUDE_SYSTEM/managed-settings.json",
                     "CLAUDE_SYSTEM/managed-settings.d/*.json"),
         project_rule_files=(".claude/settings.json", ".claude/settings.local.json")),
    Host("cursor", "Cursor", ("HOME/.cursor/mcp.json",), (".cursor/mcp.json",), variables=_EDITOR,
         rule_files=("HOME/.cursor/cli-config.json",), project_rule_files=(".cursor/cli.json",)),
    Host("vscode", "VS Code", ("APPS/Code/User/mcp.json",), (".vscode/mcp.json",), "servers", _EDITOR),
    Host("codex", "Codex", ("CODEX/config.toml",), (".codex/config.toml",), "mcp_servers"),
    Host("gemini", "Gemini CLI", ("GEMINI/.gemini/settings.json",), (".gemini/settings.json",),
         variables=rf"{_BRACED}|\$(?P<bare>{_NAME})", timeout_unit=0.001,
         rule_files=("GEMINI/.gemini/policies/*.toml", "GEMINI_SYSTEM/policies/*.toml", "GEMINI_SETTINGS",
                     "GEMINI_DEFAULTS"),
         project_rule_files=(".gemini/policies/*.toml",)),
    Host("windsurf", "Windsurf", ("HOME/.codeium/windsurf/mcp_config.json",), variables=_ENV_OR_FILE),
    Host("devin", "Devin Desktop", ("CONFIG/devin/mcp_config.json",),
         (".devin/mcp_config.json", ".devin/mcp_config.local.json"), variables=_ENV_OR_FILE,
         rule_files=("CONFIG/devin/config.json",),
         project_rule_files=(".devin/config.json", ".devin/config.local.json")),
    Host("zed", "Zed", ("APPS/Zed/settings.json" if sys.platform == "win32" else "CONFIG/zed/settings.json",),
         (".zed/settings.json",), "context_servers", timeout_unit=1),
    Host("cline", "Cline",
         (f"HOME/.cline/data/{_CLINE_FILE}", f"APPS/Code/User/globalStorage/saoudrizwan.claude-dev/{_CLINE_FILE}"),
         variables=_ENV, timeout_unit=1),
    Host("opencode", "opencode", tuple(f"XDG/opencode/{file}" for file in _OPENCODE_FILES),
         (*_OPENCODE_FILES, *(f".opencode/{file}" for file in _OPENCODE_FILES)), "mcp",
         rf"\{{env:(?P<name>{_NAME})\}}|\{{file:(?P<file>[^{{}}]+)\}}", timeout_unit=0.001,
         rule_files=("XDG/opencode/config.json", "OPENCODE_FILE",
                     *(f"{root}/{file}" for root in ("OPENCODE", "OPENCODE_SYSTEM") for file in _OPENCODE_FILES))),
    Host("generic", "your host"),
)  # fmt: skip
HOSTS = {host.name: host for host in _ALL}
SECTIONS = tuple(dict.fromkeys(host.section for host in _ALL))
# Most hosts share this layout, and they read a `$` in five ways.
UNKNOWN = Host("imported", "an unknown host", variables=r"(?P<ambiguous>\$\{[^{}]*\}|\$[A-Za-z_])")


def paths_of(files: tuple[str, ...]) -> list[Path]:
    roots = _roots()
    return [path for root, _, rest in (file.partition("/") for file in files) for path in paths_in(roots[root], rest)]


def paths_in(folder: Path, pattern: str) -> list[Path]:
    """A pattern with no wildcard gives its path whether or not the file is there."""
    return sorted(folder.glob(pattern)) if "*" in pattern else [folder / pattern]


def files_on_this_machine() -> list[Path]:
    in_project = [Path.cwd() / file for host in _ALL for file in host.project_files]
    paths = [*in_project, *(path for host in _ALL for path in host.user_paths())]
    return [path for path in dict.fromkeys(paths) if os.path.isfile(path)]


def host_of(path: Path, content: dict[str, Any]) -> Host:
    """By the file's place, or else by a name or section that only one host uses."""
    for host in _ALL:
        if path in host.user_paths() or any(map(path.match, host.project_files)):
            return host
    if path.parent.name == "devin":
        return HOSTS["devin"]
    for host in _ALL if path.name not in ("mcp.json", "settings.json") else ():
        if path.name in (Path(file).name for file in host.user_files):
            return host
    if UNKNOWN.section in content:
        return HOSTS["gemini"] if path.name == "settings.json" else UNKNOWN
    if isinstance(nested := content.get("mcp"), dict):
        # Both VS Code's settings.json and opencode 2 have `mcp.servers`.
        is_vscode = "servers" in nested and "opencode" not in str(content.get("$schema"))
        return HOSTS["vscode" if is_vscode else "opencode"]
    return next((host for host in _ALL if host.section in content), UNKNOWN)


def project_of(path: Path, host: Host) -> Path | None:
    """The folder in which the host starts this file's servers. A user's own file has none."""
    if path.name == ".claude.json" or any(path.resolve() == file.resolve() for file in host.user_paths()):
        return None
    if depths := [file.count("/") for file in host.project_files if path.match(file)]:
        return path.parents[max(depths)]
    return path.parent if host.project_files or not host.user_files else None


def _roots() -> dict[str, Path]:
    def named(variable: str, default: Path | str) -> Path:
        return Path(os.environ.get(variable) or default)

    def here(linux: Path, mac: Path, windows: Path) -> Path:
        return {"darwin": mac, "win32": windows}.get(sys.platform, linux)

    home, etc, library = Path.home(), Path("/etc"), Path("/Library/Application Support")
    xdg, roaming = named("XDG_CONFIG_HOME", home / ".config"), named("APPDATA", home / "AppData/Roaming")
    shared = named("PROGRAMDATA", "C:/ProgramData")
    gemini = here(etc / "gemini-cli", library / "GeminiCli", shared / "gemini-cli")
    gemini_settings = named("GEMINI_CLI_SYSTEM_SETTINGS_PATH", gemini / "settings.json")
    return {
        "HOME": home,
        "XDG": xdg,
        "APPS": here(xdg, home / "Library/Application Support", roaming),
        "CONFIG": here(xdg, home / ".config", roaming),
        "LOCAL": named("LOCALAPPDATA", home / "AppData/Local"),
        "CLAUDE": named("CLAUDE_CONFIG_DIR", home / ".claude"),
        "CLAUDE_STATE": named("CLAUDE_CONFIG_DIR", home),
        "CLAUDE_SYSTEM": here(etc / "claude-code", library / "ClaudeCode", Path("C:/Program Files/ClaudeCode")),
        "CODEX": named("CODEX_HOME", home / ".codex"),
        "GEMINI": named("GEMINI_CLI_HOME", home),
        "GEMINI_SYSTEM": gemini,
        "GEMINI_SETTINGS": gemini_settings,
        "GEMINI_DEFAULTS": named("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", gemini_settings.parent / "system-defaults.json"),
        "OPENCODE": named("OPENCODE_CONFIG_DIR", home / ".opencode"),
        "OPENCODE_FILE": named("OPENCODE_CONFIG", xdg / "opencode/config.json"),
        "OPENCODE_SYSTEM": here(etc / "opencode", library / "opencode", shared / "opencode"),
    }
