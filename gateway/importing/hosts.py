"""What differs between hosts: where their files are, and how those are written."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_ENV = rf"\$\{{env:(?P<name>{_NAME})\}}"
_BRACED = rf"\$\{{(?P<name>{_NAME})(?::-(?P<default>[^{{}}]*))?\}}"
_EDITOR = rf"{_ENV}|\$\{{(?P<editor>userHome|workspace[^{{}}]*|pathSeparator|/|cwd|(input|config|command):[^{{}}]+)\}}"
_CLINE_FILE = "settings/cline_mcp_settings.json"


@dataclass(frozen=True)
class Host:
    name: str
    title: str
    # `~` is the home folder, and `%` the platform's folder for applications' settings.
    user_files: tuple[str, ...]
    project_file: str | None = None
    section: str = "mcpServers"
    # What it expands, as a regular expression.
    variables: str = "(?!)"
    # The seconds in one unit of its `timeout`.
    timeout_unit: float | None = None
    url_key: str = "url"
    remote_type: str | None = None
    # What makes it send the key from a variable. A host without this runs the stdio bridge.
    key_settings: dict[str, Any] = field(default_factory=dict)

    def user_paths(self) -> list[Path]:
        roots = {"~": Path.home(), "%": _settings_folder()}
        return [roots[file[0]] / file[2:] for file in self.user_files]


def _bearer(variable: str) -> dict[str, Any]:
    return {"headers": {"Authorization": f"Bearer {variable}"}}


_ALL = (
    Host("claude-desktop", "Claude Desktop", ("%/Claude/claude_desktop_config.json",)),
    Host("claude-code", "Claude Code", ("~/.claude.json",), ".mcp.json", variables=_BRACED, timeout_unit=0.001,
         remote_type="http", key_settings=_bearer("${WICKET_KEY}")),
    Host("cursor", "Cursor", ("~/.cursor/mcp.json",), ".cursor/mcp.json", variables=_EDITOR,
         key_settings=_bearer("${env:WICKET_KEY}")),
    Host("vscode", "VS Code", ("%/Code/User/mcp.json",), ".vscode/mcp.json", "servers", _EDITOR,
         remote_type="http", key_settings=_bearer("${env:WICKET_KEY}")),
    Host("codex", "Codex", ("~/.codex/config.toml",), ".codex/config.toml", "mcp_servers",
         key_settings={"bearer_token_env_var": "WICKET_KEY"}),
    Host("gemini", "Gemini CLI", ("~/.gemini/settings.json",), ".gemini/settings.json",
         variables=rf"{_BRACED}|\$(?P<bare>{_NAME})", timeout_unit=0.001, url_key="httpUrl",
         key_settings=_bearer("${WICKET_KEY}")),
    Host("windsurf", "Windsurf", ("~/.codeium/windsurf/mcp_config.json",),
         variables=rf"{_ENV}|\$\{{file:(?P<file>[^{{}}]+)\}}", url_key="serverUrl",
         key_settings=_bearer("${env:WICKET_KEY}")),
    Host("zed", "Zed", ("%/Zed/settings.json" if sys.platform == "win32" else "~/.config/zed/settings.json",),
         ".zed/settings.json", "context_servers", timeout_unit=1),
    Host("cline", "Cline",
         (f"~/.cline/data/{_CLINE_FILE}", f"%/Code/User/globalStorage/saoudrizwan.claude-dev/{_CLINE_FILE}"),
         variables=_ENV, timeout_unit=1, remote_type="streamableHttp", key_settings=_bearer("${env:WICKET_KEY}")),
)  # fmt: skip
HOSTS = {host.name: host for host in _ALL}
# Six hosts share this layout, and read a `$` in five ways.
UNKNOWN = Host("imported", "an unknown host", (), variables=r"(?P<ambiguous>\$\{[^{}]*\}|\$[A-Za-z_])")


def files_on_this_machine() -> list[Path]:
    in_project = [Path.cwd() / host.project_file for host in _ALL if host.project_file]
    paths = [*in_project, *(path for host in _ALL for path in host.user_paths())]
    return [path for path in dict.fromkeys(paths) if os.path.isfile(path)]


def host_of(path: Path, content: dict[str, Any]) -> Host:
    """By the file's place, or else by a name or section that only one host uses."""
    for host in _ALL:
        names = [Path(file).name for file in host.user_files]
        is_telling = path.name in names and path.name not in ("mcp.json", "settings.json")
        if is_telling or (host.project_file and path.match(host.project_file)):
            return host
    if path.name == "settings.json" and UNKNOWN.section in content:
        return HOSTS["gemini"]
    if UNKNOWN.section not in content and isinstance(nested := content.get("mcp"), dict):
        content = content | nested
    return next((host for host in _ALL if host.section != UNKNOWN.section and host.section in content), UNKNOWN)


def project_of(path: Path, host: Host) -> Path | None:
    """The folder in which the host starts this file's servers. A user's own file has none."""
    if any(path.resolve() == file.resolve() for file in host.user_paths()):
        return None
    if host.project_file and path.match(host.project_file):
        return path.parents[host.project_file.count("/")]
    return path.parent if host.project_file or host is UNKNOWN else None


def _settings_folder() -> Path:
    if sys.platform == "darwin":
        return Path.home() / "Library/Application Support"
    return Path(os.environ.get("APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME") or Path.home() / ".config")
