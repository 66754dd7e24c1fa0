"""How each contender is put in front of the echo upstream."""

import json
import secrets
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template
from typing import Any

import psutil
from ruamel.yaml import YAML

from benchmarks.cases import ERAS, Era, Stage
from benchmarks.document import TOKEN
from benchmarks.issuer import issuer_and_token
from benchmarks.rig import BIN, CACHE, HERE, Command, Rig, answers, free_port, listens, pinned, run
from gateway.config.loading import load
from gateway.config.people import hash_key
from gateway.config.secrets import marker
from gateway.sanitising.sanitiser import seal_from
from gateway.store.state import open_state

# A server, as a host's configuration file has it.
Entry = dict[str, str | list[str]]


@dataclass(frozen=True)
class Endpoint:
    url: str
    process: psutil.Process
    headers: Mapping[str, str] = field(default_factory=dict)
    prefix: str = ""
    uri_prefix: str = ""
    ready_seconds: float = 0
    shows_token_as: str = TOKEN
    relays_progress: bool = True


@dataclass(frozen=True)
class Contender:
    title: str
    start: Callable[[Rig, Stage], AbstractContextManager[Endpoint]]
    eras: tuple[Era, ...] = ERAS


@contextmanager
def direct(rig: Rig, stage: Stage) -> Iterator[Endpoint]:
    """The echo server on HTTP. It is the baseline for stdio too, which wrk cannot speak."""
    port = free_port()
    with rig.running("echo", [*rig.echo_command(stage), "--port", str(port)], lambda: listens(port)) as process:
        yield Endpoint(f"http://127.0.0.1:{port}/{'stream' if stage.transport == 'sse' else 'json'}", process)


@contextmanager
def echo_server(rig: Rig, stage: Stage) -> Iterator[Entry]:
    if stage.transport == "stdio":
        command, *args = rig.echo_command(stage)
        yield {"command": command, "args": args}
    else:
        with direct(rig, stage) as echo:
            yield {"url": echo.url}


@contextmanager
def peer(rig: Rig, name: str, command: Command, port: int) -> Iterator[Endpoint]:
    with rig.running(name, pinned(rig.gateway_core, command), lambda: listens(port)) as process:
        yield Endpoint(f"http://127.0.0.1:{port}/mcp", process)


def environment(name: str) -> Path:
    """Bring a peer's own environment into line with its pins, and return its `bin` folder."""
    folder = CACHE / "envs" / name
    run([BIN / "uv", "venv", "--allow-existing", "--python", sys.executable, folder])
    run([BIN / "uv", "pip", "sync", "--python", folder / "bin" / "python", HERE / "peers" / f"{name}.txt"])
    return folder / "bin"


def locked_config(rig: Rig, stage: Stage, server: Entry, **more: object) -> Path:
    settings: dict[str, Any] = {"servers": {"echo": server}, "personas": {"writer": {"access": "write"}}, **more}
    if stage.is_crowded:
        add_crowd(settings, server)
    config = Path(tempfile.mkdtemp(prefix="wicket-", dir=rig.folder), "wicket.yaml")
    YAML().dump(settings, config)
    run([BIN / "wicket", "lock", "--yes", "-c", config])
    return config


def add_crowd(settings: dict[str, Any], server: Entry) -> None:
    settings["servers"] |= {f"s{n}": dict(server) for n in range(199)}
    for n in range(99):
        servers = [f"s{other}" for other in range(n, 199, 4)]
        settings["personas"][f"p{n}"] = {"access": "write", "servers": servers, "deny": [f"s{n}__write"]}
    settings["callers"] |= {f"c{n}": holder(f"p{n % 99}", secrets.token_urlsafe(32)) for n in range(9999)}


def holder(persona: str, key: str) -> dict[str, str]:
    return {"persona": persona, "key_sha256": hash_key(key)}


@contextmanager
def wicket(rig: Rig, stage: Stage, **more: object) -> Iterator[Endpoint]:
    address, key = f"127.0.0.1:{free_port()}", secrets.token_urlsafe(32)
    with echo_server(rig, stage) as server:
        config = locked_config(rig, stage, server, listen=address, callers={"bench": holder("writer", key)}, **more)
        serve, started = pinned(rig.gateway_core, [BIN / "wicket", "serve", "-c", config]), time.monotonic()
        with rig.running("wicket", serve, lambda: answers(f"http://{address}/readyz")) as process:
            headers, took = {"Authorization": f"Bearer {key}"}, time.monotonic() - started
            seal = seal_from(open_state(load(config).config).key("secret.key"))
            yield Endpoint(
                f"http://{address}/mcp", process, headers, "echo__", "wicket.echo+", took, marker("github-token", seal)
            )


@contextmanager
def wicket_with_jwt(rig: Rig, stage: Stage) -> Iterator[Endpoint]:
    with issuer_and_token("wicket") as (issuer, token):
        oidc = {"issuer": issuer, "audience": "wicket", "personas": {"group-1": "writer"}}
        with wicket(rig, stage, oidc=oidc) as endpoint:
            yield replace(endpoint, headers={"Authorization": f"Bearer {token}"})


def wicket_with_guards(rig: Rig, stage: Stage) -> AbstractContextManager[Endpoint]:
    rule = {"tools": ["*"], "when": 'args.message.startsWith("rm ")', "then": "deny"}
    persona = {"access": "write", "rules": [rule], "rate_limit": "100000/second", "concurrency": 1000}
    return wicket(rig, stage, personas={"writer": persona}, sanitise={"personal": ["email", "phone", "card"]})


def fastmcp_command(server: Entry) -> Command:
    return [environment("fastmcp") / "python", HERE / "peers" / "fastmcp_proxy.py", json.dumps(server)]


@contextmanager
def fastmcp(rig: Rig, stage: Stage) -> Iterator[Endpoint]:
    with echo_server(rig, stage) as server:
        port = free_port()
        with peer(rig, "fastmcp", [*fastmcp_command(server), str(port)], port) as endpoint:
            # To relay progress it must connect anew for each request, which would make a poor comparison.
            yield replace(endpoint, relays_progress=False)


@contextmanager
def mcp_proxy(rig: Rig, stage: Stage) -> Iterator[Endpoint]:
    program, port = environment("mcp-proxy") / "mcp-proxy", free_port()
    options = ["--port", str(port), "--log-level", "WARNING"]
    with peer(rig, "mcp-proxy", [program, *options, "--", *rig.echo_command(stage)], port) as endpoint:
        yield endpoint


@contextmanager
def nginx(rig: Rig, stage: Stage) -> Iterator[Endpoint]:
    with direct(rig, stage) as echo:
        port, config = free_port(), rig.folder / "nginx.conf"
        _, _, address, path = echo.url.split("/")
        template = Template((HERE / "peers" / "nginx.conf").read_text())
        config.write_text(template.substitute(port=port, address=address, path=path))
        with peer(rig, "nginx", ["nginx", "-p", rig.folder, "-c", config], port) as endpoint:
            yield endpoint


CONTENDERS = {
    "wicket": Contender("Wicket", wicket),
    "wicket-jwt": Contender("Wicket, JWT", wicket_with_jwt),
    "wicket-guards": Contender("Wicket, more guards", wicket_with_guards),
    "fastmcp": Contender("FastMCP", fastmcp),
    # Built on version 1 of the SDK, which predates the stateless era.
    "mcp-proxy": Contender("mcp-proxy", mcp_proxy, eras=("session",)),
    "nginx": Contender("nginx", nginx),
    "direct": Contender("No gateway", direct),
}
