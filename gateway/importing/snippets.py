"""What to put in a host's file so that it uses the gateway."""

import json
import os
import shutil
import sys
import sysconfig
from typing import Any

from gateway.config.loading import Setup
from gateway.config.problems import SetupError
from gateway.config.schema import Config
from gateway.importing.hosts import Host

KEY_PLACEHOLDER = "PASTE-YOUR-KEY-HERE"


def remote_entry(host: Host, config: Config) -> dict[str, Any]:
    url = f"{_origin(config)}/mcp"
    if not host.key_settings:
        return _running(host, ["--url", url], {} if config.oidc else {"WICKET_KEY": KEY_PLACEHOLDER})
    kind = {"type": host.remote_type} if host.remote_type else {}
    return kind | {host.url_key: url} | ({} if config.oidc else host.key_settings)


def local_entry(host: Host, setup: Setup, persona: str) -> dict[str, Any]:
    # A host that is started from the desktop lacks the shell's PATH, on which servers and Node.js are found.
    env = {"PATH": os.environ.get("PATH", os.defpath)} if host.name == "claude-desktop" else {}
    return _running(host, ["--config", str(setup.directory / setup.path.name), "--persona", persona], env)


def snippet(host: Host, entry: dict[str, Any]) -> str:
    if host.name != "codex":
        return json.dumps({host.section: {"wicket": entry}}, indent=2, ensure_ascii=False)
    # JSON's strings and lists are TOML's too.
    lines = (f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in entry.items())
    return "\n".join([f"[{host.section}.wicket]", *lines])


def _running(host: Host, options: list[str], env: dict[str, str]) -> dict[str, Any]:
    script = shutil.which("wicket", path=sysconfig.get_path("scripts"))
    command, *args = [script] if script else [sys.executable, "-P", "-m", "gateway.cli"]
    kind = {"type": "stdio"} if host.remote_type else {}
    return kind | {"command": command, "args": [*args, "stdio", *options]} | ({"env": env} if env else {})


def _origin(config: Config) -> str:
    if config.public_origin:
        return config.public_origin
    if config.listen.port == 0:
        raise SetupError(
            "`listen` has port 0, so the address changes at each start. Give it a port, or set `public_url`."
        )
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(config.listen.host, config.listen.host)
    return f"{'https' if config.tls else 'http'}://{config.listen._replace(host=host)}"
