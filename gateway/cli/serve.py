"""Commands that run the gateway."""

import os
from pathlib import Path

import click

from gateway.cli.common import (
    config_option,
    load_setup,
    log_format_option,
    log_option,
    one_of,
    operator,
    persona_option,
    run,
)
from gateway.config.problems import SetupError


@click.command()
@click.option("--dir", "folder", type=click.Path(path_type=Path), default=".wicket-demo", show_default=True,
              help="Where the demo keeps its configuration and data.")  # fmt: skip
def demo(folder: Path) -> None:
    """Run the gateway on three bundled servers."""
    from gateway.demo.run import run_demo

    run(run_demo(folder, click.echo))


@click.command()
@config_option
@log_option
@log_format_option
def serve(path: Path, log_level: str, log_format: str) -> None:
    """Serve hosts over HTTP."""
    import logging

    from gateway.app import serve_http

    setup = load_setup(path, "servers", "callers", "audit", log_level=log_level, log_format=log_format)
    config, log = setup.config, logging.getLogger(__name__)

    def started(url: str) -> None:
        if not config.callers:
            log.warning("Nobody can sign in yet. Make a key with `%s NAME`", setup.command("key"))
        if not config.tls and not config.listen.is_loopback:
            log.warning("Keys cross the network unencrypted, unless a proxy adds TLS. Set `tls` to add it here")
        log.info("Serving %s at %s/mcp", ", ".join(config.enabled_servers) or "no servers", url)

    run(serve_http(setup, started))


@click.command()
@config_option
@persona_option
@click.option("--server", help="Serve this one server, with no prefixes.")
@click.option("--url", help="Bridge to the gateway at this address instead, with the key in WICKET_KEY.")
@log_option
@log_format_option
def stdio(
    path: Path, persona: str | None, server: str | None, url: str | None, log_level: str, log_format: str
) -> None:
    """Serve one host over stdin and stdout."""
    if url:
        if persona or server:
            raise click.UsageError("With --url, the key decides the persona, and /mcp/SERVER in the URL the server.")
        return _bridge(url, log_level, log_format)
    from gateway.app import serve_stdio

    setup = load_setup(path, "servers", "audit", log_level=log_level, log_format=log_format)
    only_server = server and one_of("server", server, setup.config.enabled_servers)
    return run(serve_stdio(setup, operator(setup, persona), only_server))


def _bridge(url: str, log_level: str, log_format: str) -> None:
    from urllib.parse import urlsplit

    from gateway.config.secrets import Secrets
    from gateway.hosts.bridge import Bridge
    from gateway.telemetry.logs import start_logging

    parts, key = urlsplit(url), os.environ.get("WICKET_KEY", "").strip()
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise SetupError(f"{url!r} is not an HTTP address. Write it like https://wicket.example.com/mcp")
    if not key or not (key.isascii() and key.isprintable()):
        raise SetupError("Put your key in the variable WICKET_KEY. An operator makes one with `wicket key`.")
    start_logging(Secrets([key]), log_level, log_format)

    async def credential(_refused: str | None) -> str:
        return key

    run(Bridge(url if parts.path.strip("/") else parts._replace(path="/mcp").geturl(), credential).run())


COMMANDS = (demo, serve, stdio)
