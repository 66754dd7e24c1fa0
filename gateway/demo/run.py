"""Setting the demo up, serving it, and saying how to use it."""

import json
import os
import shutil
import socket
import sys
from collections.abc import Callable
from dataclasses import replace
from importlib.resources import files
from pathlib import Path

from gateway.app import serve_http
from gateway.background import Background
from gateway.catalog.lock import read_lock, write_lock
from gateway.config.loading import Setup, load
from gateway.config.problems import SetupError
from gateway.demo.warm_up import make_calls
from gateway.identity.keys import mint_key
from gateway.locking.surveys import survey_servers
from gateway.sanitising.masking import Masker
from gateway.store.state import StateDirectory, replace_file
from gateway.telemetry.logs import start_logging


async def run_demo(folder: Path, show: Callable[[str], None]) -> None:
    setup = _on_a_free_port(load(_configuration_in(folder)))
    start_logging(Masker(setup.config.sanitise, setup.secrets), "warning")
    lock = read_lock(setup.lock_path)
    unlocked = [name for name in setup.config.enabled_servers if name not in lock.servers]
    for name, offer in (await survey_servers(setup, lock, unlocked)).items():
        if isinstance(offer, SetupError):
            raise offer
        lock.servers[name] = offer
    write_lock(setup.lock_path, lock)

    async def begin(url: str) -> None:
        await make_calls(setup.config, url)
        show(_welcome(setup, url))

    background = Background()
    await serve_http(setup, lambda url: background.start(begin(url)))
    await background.stop()


def _configuration_in(folder: Path) -> Path:
    path, python = StateDirectory(folder).folder() / "wicket.yaml", json.dumps(sys.executable)
    if path.exists():
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if python in text:
            return path
        if "Written by `wicket demo`" not in text:
            raise SetupError(f"{path} is not the demo's. Name another folder with --dir.")
        # Another installation wrote it, and its servers may be gone.
        path.replace(path.with_suffix(".yaml.old"))
        path.with_suffix(".lock").unlink(missing_ok=True)
    text = files("gateway.demo").joinpath("wicket.template").read_text(encoding="utf-8")
    for persona in ("analyst", "engineer", "admin"):
        text = text.replace(f"@{persona}", mint_key())
    replace_file(path, text.replace("@python", python).encode())
    return path


def _on_a_free_port(setup: Setup) -> Setup:
    try:
        socket.create_server(setup.config.listen).close()
    except OSError:
        return replace(setup, config=setup.config.model_copy(update={"listen": setup.config.listen._replace(port=0)}))
    return setup


def _welcome(setup: Setup, url: str) -> str:
    keys = {holder.persona: holder.key for holder in setup.config.callers.values() if holder.key}
    headers = {"Authorization": f"Bearer {keys.get('engineer', 'KEY')}"}
    snippet = {"mcpServers": {"wicket": {"type": "http", "url": f"{url}/mcp", "headers": headers}}}
    return "\n".join(
        [
            f"Wicket is serving {', '.join(setup.config.enabled_servers)} at {url}/mcp",
            f"The dashboard is at {url}/ui; sign in with the admin key.",
            "\nA key for each persona:",
            *(f"  {persona:<9} {key}" for persona, key in keys.items()),
            "\nFor a host, such as Claude Code (.mcp.json) or Cursor (.cursor/mcp.json):",
            json.dumps(snippet, indent=2),
            "\nIn another terminal:",
            f"  {_program()}{setup.command('tools')}",
            f"  {_program()}{setup.command('call')} --persona analyst tracker__search query=checkout",
            f"  {_program()}{setup.command('audit list')}",
            "\nPress Ctrl+C to stop.",
        ]
    )


def _program() -> str:
    """What must come before `wicket` when it was not started from the PATH, as under `make demo`."""
    folder = Path(sys.argv[0]).parent
    return "" if shutil.which("wicket") or not shutil.which("wicket", path=folder) else f"{folder}{os.sep}"
