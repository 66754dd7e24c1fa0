"""How each contender is put in front of the echo upstream."""

import json
import os
import secrets
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from string import Template

import psutil

from benchmarks.cases import ERAS, Era, Upstream
from benchmarks.issuer import issuer_and_token
from benchmarks.rig import BIN, CACHE, HERE, Command, Rig, answers, free_port, listens, pinned, run


@dataclass(frozen=True)
class Endpoint:
    url: str
    process: psutil.Process
    headers: Mapping[str, str] = field(default_factory=dict)
    prefix: str = ""


@dataclass(frozen=True)
class Contender:
    title: str
    start: Callable[[Rig, Upstream], AbstractContextManager[Endpoint]]
    eras: tuple[Era, ...] = ERAS


@contextmanager
def direct(rig: Rig, upstream: Upstream) -> Iterator[Endpoint]:
    """The echo server on HTTP. It is the baseline for stdio too, which wrk cannot speak."""
    port = free_port()
    with rig.running("echo", [*rig.echo_command(), "--port", str(port)], lambda: listens(port)) as process:
        yield Endpoint(f"http://127.0.0.1:{port}/{'stream' if upstream == 'sse' else 'json'}", process)


@contextmanager
def echo_server(rig: Rig, upstream: Upstream) -> Iterator[dict[str, str | list[str]]]:
    """The upstream, as an entry of a host's configuration file."""
    if upstream == "stdio":
        command, *args = rig.echo_command()
        yield {"command": command, "args": args}
    else:
        with direct(rig, upstream) as echo:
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


@contextmanager
def wicket(rig: Rig, upstream: Upstream, **more: object) -> Iterator[Endpoint]:
    port, key = free_port(), secrets.token_urlsafe(32)
    url, env = f"http://127.0.0.1:{port}", os.environ | {"BENCH_KEY": key}
    config = Path(tempfile.mkdtemp(prefix=f"wicket-{upstream}-", dir=rig.folder), "wicket.yaml")
    with echo_server(rig, upstream) as server:
        settings = {
            "listen": f"127.0.0.1:{port}",
            "servers": {"echo": server},
            "personas": {"writer": {"access": "write"}},
            "callers": {"bench": {"persona": "writer", "key": "${BENCH_KEY}"}},
            **more,
        }
        config.write_text(json.dumps(settings, indent=2))
        run([BIN / "wicket", "lock", "--yes", "-c", config], env)
        serve = pinned(rig.gateway_core, [BIN / "wicket", "serve", "-c", config])
        with rig.running("wicket", serve, lambda: answers(f"{url}/readyz"), env) as process:
            yield Endpoint(f"{url}/mcp", process, {"Authorization": f"Bearer {key}"}, prefix="echo__")


@contextmanager
def wicket_with_jwt(rig: Rig, upstream: Upstream) -> Iterator[Endpoint]:
    with issuer_and_token("wicket") as (issuer, token):
        oidc = {"issuer": issuer, "audience": "wicket", "personas": {"group-1": "writer"}}
        with wicket(rig, upstream, oidc=oidc) as endpoint:
            yield replace(endpoint, headers={"Authorization": f"Bearer {token}"})


@contextmanager
def fastmcp(rig: Rig, upstream: Upstream) -> Iterator[Endpoint]:
    script = [environment("fastmcp") / "python", HERE / "peers" / "fastmcp_proxy.py"]
    with echo_server(rig, upstream) as server:
        port = free_port()
        with peer(rig, "fastmcp", [*script, str(port), json.dumps(server)], port) as endpoint:
            yield endpoint


@contextmanager
def mcp_proxy(rig: Rig, upstream: Upstream) -> Iterator[Endpoint]:
    program, port = environment("mcp-proxy") / "mcp-proxy", free_port()
    options = ["--port", str(port), "--log-level", "WARNING"]
    with peer(rig, "mcp-proxy", [program, *options, "--", *rig.echo_command()], port) as endpoint:
        yield endpoint


@contextmanager
def nginx(rig: Rig, upstream: Upstream) -> Iterator[Endpoint]:
    with direct(rig, upstream) as echo:
        port, config = free_port(), rig.folder / "nginx.conf"
        _, _, address, path = echo.url.split("/")
        template = Template((HERE / "peers" / "nginx.conf").read_text())
        config.write_text(template.substitute(port=port, address=address, path=path))
        with peer(rig, "nginx", ["nginx", "-p", rig.folder, "-c", config], port) as endpoint:
            yield endpoint


CONTENDERS = {
    "wicket": Contender("Wicket", wicket),
    "wicket-jwt": Contender("Wicket, JWT", wicket_with_jwt),
    "fastmcp": Contender("FastMCP", fastmcp),
    # Built on version 1 of the SDK, which predates the stateless era.
    "mcp-proxy": Contender("mcp-proxy", mcp_proxy, eras=("session",)),
    "nginx": Contender("nginx", nginx),
    "direct": Contender("No gateway", direct),
}
