"""What to put in a host's file so that it uses the gateway."""

import json
import os
import shutil
import sys
import sysconfig
from dataclasses import dataclass, field
from typing import Any

from gateway.config.loading import Setup
from gateway.config.oidc import Issuer
from gateway.config.problems import SetupError
from gateway.config.schema import Config
from gateway.importing.hosts import Host, paths_of

_KEY_PLACEHOLDER = "PASTE-YOUR-KEY-HERE"
# A registered client's redirect URI must be known beforehand, so its port is fixed.
_CALLBACK_PORT = 8377
_CALLBACK = f"http://127.0.0.1:{_CALLBACK_PORT}/callback"

Settings = dict[str, Any]


@dataclass(frozen=True)
class Snippet:
    """Text for a host's file, and what its reader must do besides."""

    text: str
    advice: str


@dataclass(frozen=True)
class _Remote:
    """How a host is told to call an address. A host that has no such form runs the stdio bridge."""

    # What stands for the key in a header.
    key: str
    kind: dict[str, str] = field(default_factory=dict)
    url_key: str = "url"


_HTTP = {"type": "http"}
_REMOTES = {
    "claude-code": _Remote("${WICKET_KEY}", _HTTP),
    "cursor": _Remote("${env:WICKET_KEY}"),
    # VS Code does not always expand `${env:...}` in a header.
    "vscode": _Remote("${input:wicket-key}", _HTTP),
    "codex": _Remote("WICKET_KEY"),
    "gemini": _Remote("${WICKET_KEY}", url_key="httpUrl"),
    "windsurf": _Remote("${env:WICKET_KEY}", url_key="serverUrl"),
    "devin": _Remote("${env:WICKET_KEY}", {"transport": "http"}),
    "cline": _Remote("${env:WICKET_KEY}", {"type": "streamableHttp"}),
    "opencode": _Remote("{env:WICKET_KEY}", {"type": "remote"}),
    "generic": _Remote(_KEY_PLACEHOLDER, _HTTP),
}


def remote_snippet(host: Host, setup: Setup) -> Snippet:
    url, remote, issuer = _address(setup.config), _REMOTES.get(host.name), _advertised(setup.config)
    entry: Settings = {**remote.kind, remote.url_key: url} if remote else _running(host, ["--url", url])
    if issuer is None:
        return _with_key(host, entry, f"Make a key with `{setup.command('key')} NAME`, and ")
    advice = "It needs no key: you sign in through the browser. "
    if not (client_id := issuer.host_client_id):
        advice += f"If {issuer.label} does not let hosts register themselves, set `host_client_id` under `oidc`."
        return Snippet(_written(host, entry), advice)
    if registered := _registered_client(host, client_id):
        entry, redirect = entry | registered[0], registered[1]
    else:
        options = ["--url", url, "--client-id", client_id, "--callback-port", str(_CALLBACK_PORT)]
        entry, redirect = _running(host, options), _CALLBACK
    return Snippet(_written(host, entry), f"{advice}At {issuer.label}, {client_id} must allow a redirect to {redirect}")


def local_snippet(host: Host, setup: Setup, persona: str) -> Snippet:
    entry = _running(host, ["--config", str(setup.directory / setup.path.name), "--persona", persona])
    if host.name == "claude-desktop":
        # A host that is started from the desktop lacks the shell's PATH, on which servers and Node.js are found.
        entry["env"] = {"PATH": os.environ.get("PATH", os.defpath)}
    elif host.name == "codex":
        # Codex waits one second for a server that is not required, and then goes on without its tools.
        entry |= {"required": True, "startup_timeout_sec": 60}
    advice = f"It may not have your shell's variables. Put those that servers need in {setup.directory / '.env'}."
    if host.name == "claude-code":
        advice += " For `claude -p`, set CLAUDE_CODE_MCP_STARTUP_WAIT_MS=30000, so that it waits for the gateway."
    return Snippet(_written(host, entry), advice)


def managed_snippet(host: Host, config: Config) -> Snippet:
    """The gateway is allowed by its address, as anyone can give another server its name."""
    settings: Settings = {"allowedMcpServers": [{"serverUrl": _address(config)}]}
    if host.name == "claude-code":
        # Without this, a user's own settings add to the list.
        settings["allowManagedMcpServersOnly"] = True
        place = f"{paths_of(('CLAUDE_SYSTEM/managed-settings.json',))[0]} on each machine"
    elif host.name == "vscode":
        place = "your enterprise's managed-settings.json for GitHub Copilot, whose built-in servers stay allowed"
    else:
        raise SetupError("--managed is for claude-code, and for vscode, which means GitHub Copilot. Name one of those.")
    advice = f"Merge this into {place}. Users still add the gateway, with `wicket connect {host.name}`."
    return Snippet(json.dumps(settings, indent=2), advice)


def _advertised(config: Config) -> Issuer | None:
    """Hosts are sent to the first one."""
    return next((issuer for issuer in config.oidc if issuer.advertise), None)


def _with_key(host: Host, entry: Settings, advice: str) -> Snippet:
    remote, beside = _REMOTES.get(host.name), {}
    if remote is None:
        entry["env"] = {"WICKET_KEY": _KEY_PLACEHOLDER}
    elif host.name == "codex":
        entry["bearer_token_env_var"] = remote.key
    else:
        entry["headers"] = {"Authorization": f"Bearer {remote.key}"}
    if host.name == "vscode":
        beside["inputs"] = [{"id": "wicket-key", "type": "promptString", "description": "Wicket key", "password": True}]
        advice += "enter it when VS Code asks."
    elif remote and remote.key != _KEY_PLACEHOLDER:
        advice += "set WICKET_KEY to it where the host starts."
    else:
        advice += f"put it for {_KEY_PLACEHOLDER}."
    return Snippet(_written(host, entry, **beside), advice)


def _registered_client(host: Host, client_id: str) -> tuple[Settings, str] | None:
    """The settings that name a client, and where the host then has the browser sent."""
    by_name = f"http://localhost:{_CALLBACK_PORT}/callback"
    codex = {"client_id": client_id, "callback_url": _CALLBACK, "callback_port": _CALLBACK_PORT}
    known: dict[str, tuple[Settings, str]] = {
        "claude-code": ({"oauth": {"clientId": client_id, "callbackPort": _CALLBACK_PORT}}, by_name),
        "codex": ({"oauth": codex}, _CALLBACK),
        "cursor": ({"auth": {"CLIENT_ID": client_id}}, "the address in Cursor's documentation."),
        "vscode": ({"oauth": {"clientId": client_id}}, "the addresses in VS Code's documentation."),
    }
    return known.get(host.name)


def _running(host: Host, options: list[str]) -> Settings:
    script = shutil.which("wicket", path=sysconfig.get_path("scripts"))
    argv = [*([script] if script else [sys.executable, "-P", "-m", "gateway.cli"]), "stdio", *options]
    if host.name == "opencode":
        return {"type": "local", "command": argv}
    kind = {"type": "stdio"} if host.name in ("claude-code", "vscode", "cline") else {}
    return kind | {"command": argv[0], "args": argv[1:]}


def _written(host: Host, entry: Settings, **beside: Any) -> str:
    if host.name != "codex":
        return json.dumps({host.section: {"wicket": entry}, **beside}, indent=2, ensure_ascii=False)
    pairs = [(key, value) for key, value in entry.items() if key != "oauth"]
    pairs += [(f"oauth.{key}", value) for key, value in entry.get("oauth", {}).items()]
    # JSON's strings and lists are TOML's too.
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in pairs)
    return "\n".join([f"[{host.section}.wicket]", *lines])


def _address(config: Config) -> str:
    if config.public_origin:
        return f"{config.public_origin}/mcp"
    if config.listen.port == 0:
        raise SetupError(
            "`listen` has port 0, so the address changes at each start. Give it a port, or set `public_url`."
        )
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.listen.host, config.listen.host)
    return f"{'https' if config.tls else 'http'}://{config.listen._replace(host=host)}/mcp"
