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
        if not config.callers and not config.oidc:
            log.warning("Nobody can sign in yet. Make a key with `%s NAME`", setup.command("key"))
        if not config.tls and not config.listen.is_loopback:
            log.warning("Keys cross the network unencrypted, unless a proxy adds TLS. Set `tls` to add it here")
        log.info("Serving %s at %s/mcp", ", ".join(config.enabled_servers) or "no servers", url)

    run(serve_http(setup, started))


@click.command()
@config_option
@persona_option
@click.option("--server", help="Serve this one server, with no prefixes.")
@click.option("--url", help="Bridge to the gateway at this address instead. It uses WICKET_KEY, or signs you in.")
@click.option("--client-id", help="For signing in, where the identity provider has no dynamic registration.")
@click.option("--callback-port", type=click.IntRange(1, 65535), help="The port in that client's redirect URI.")
@log_option
@log_format_option
def stdio(
    path: Path,
    persona: str | None,
    server: str | None,
    url: str | None,
    client_id: str | None,
    callback_port: int | None,
    log_level: str,
    log_format: str,
) -> None:
    """Serve one host over stdin and stdout."""
    if url:
        if persona or server:
            raise click.UsageError("With --url, the key decides the persona, and /mcp/SERVER in the URL the server.")
        return _bridge(url, client_id, callback_port, log_level, log_format)
    from gateway.app import serve_stdio

    setup = load_setup(path, "servers", "audit", log_level=log_level, log_format=log_format)
    only_server = server and one_of("server", server, setup.config.enabled_servers)
    return run(serve_stdio(setup, operator(setup, persona), only_server))


def _bridge(url: str, client_id: str | None, callback_port: int | None, log_level: str, log_format: str) -> None:
    from urllib.parse import urlsplit

    from gateway.config.sanitise import Sanitise
    from gateway.config.secrets import Secrets
    from gateway.hosts.bridge import Bridge
    from gateway.sanitising.masking import Masker
    from gateway.telemetry.logs import start_logging

    parts, key = urlsplit(url), os.environ.get("WICKET_KEY", "").strip()
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise SetupError(f"{url!r} is not an HTTP address. Write it like https://wicket.example.com/mcp")
    if not (key.isascii() and key.isprintable()):
        raise SetupError("WICKET_KEY holds characters that no key has. Copy the key again.")
    start_logging(Masker(Sanitise(), Secrets([key])), log_level, log_format)
    url = url if parts.path.strip("/") else parts._replace(path="/mcp").geturl()

    async def with_key(_refused: str | None) -> str:
        return key

    if key:
        return run(Bridge(url, with_key).run())
    from gateway.identity.browser_sign_in import BrowserSignIn, SignInFailed
    from gateway.upstreams.failures import Unavailable

    sign_in = BrowserSignIn(url, Path(click.get_app_dir("wicket"), "tokens"), client_id, callback_port)

    async def with_token(refused: str | None) -> str:
        try:
            return await sign_in.token(refused)
        except SignInFailed as failure:
            raise Unavailable(f"you are not signed in: {failure}") from None

    return run(Bridge(url, with_token).run())


COMMANDS = (demo, serve, stdio)
