"""`wicket login` and `wicket rekey`."""

import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

import click

from gateway.cli.common import config_option, counted, load_setup, one_of, run, say
from gateway.config.problems import SetupError
from gateway.environment import operator_name

if TYPE_CHECKING:
    from gateway.upstreams.credentials.login import Login


@click.command()
@click.argument("server")
@config_option
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="For the browser's return. Default: any.")
@click.option("--no-browser", is_flag=True, help="Only print the address to open.")
@click.option("--forget", is_flag=True, help="Delete the login instead.")
def login(server: str, path: Path, port: int, no_browser: bool, forget: bool) -> None:
    """Log in to a server: for everyone if its login is shared, and otherwise for your own lock, call and stdio."""
    from gateway.store.state import open_state
    from gateway.upstreams.failures import UpstreamFailure
    from gateway.upstreams.server import Upstream

    setup = load_setup(path, "servers")
    auth = setup.config.servers[one_of("enabled server", server, setup.config.enabled_servers)].auth
    if not (auth and auth.needs_a_person):
        raise SetupError(
            f"{server} takes no login. Set its `auth.type` to shared_login, user_login, user_token or id_jag."
        )

    async def change() -> None:
        upstream = Upstream(server, setup, open_state(setup.config), stateless=True)
        assert upstream.credentials
        try:
            own = upstream.credentials.login_of(operator_name())
            await (own.disconnect() if forget else _connect(own, port, no_browser))
        except UpstreamFailure as failure:
            raise SetupError(setup.secrets.mask(f"Cannot log in to {server}: {failure}.")) from None
        finally:
            await upstream.close()

    run(change())
    say(f"The login to {server} is {'deleted' if forget else 'stored'}.")


async def log_out_everywhere(path: Path, caller: str) -> None:
    """Asks each issuer to revoke the caller's login, which deleting the gateway's copy would leave valid."""
    from gateway.store.state import open_state
    from gateway.upstreams.failures import UpstreamFailure
    from gateway.upstreams.server import Upstream

    try:
        setup = load_setup(path, "servers")
    except SetupError as error:
        return say(f"warning: their logins were not revoked at the issuers. {error}")
    for name, server in setup.config.enabled_servers.items():
        if server.auth and server.auth.type in ("user_login", "id_jag"):
            upstream = Upstream(name, setup, open_state(setup.config), stateless=True)
            assert upstream.credentials
            try:
                await upstream.credentials.login_of(caller).disconnect()
            except UpstreamFailure as failure:
                say(setup.secrets.mask(f"warning: their login to {name} was not revoked at its issuer: {failure}."))
            finally:
                await upstream.close()
    return None


async def _connect(own: "Login", port: int, no_browser: bool) -> None:
    import threading
    import webbrowser

    from gateway.upstreams.credentials.oauth import OAuthLogin
    from gateway.upstreams.credentials.own_token import OwnToken

    async def open_url(url: str) -> None:
        say(f"To log in, open {url}")
        if not no_browser:
            # Some browsers block until they are closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    if isinstance(own, OAuthLogin):
        await own.in_browser(port, open_url)
    elif isinstance(own, OwnToken):
        await own.save(click.prompt("Token", hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline())


@click.command()
@config_option
def rekey(path: Path) -> None:
    """Encrypt every stored upstream token under the first of `token_keys`, so that the others can be removed."""
    from gateway.store.state import open_state
    from gateway.upstreams.credentials.vault import Vault

    config = load_setup(path, "servers").config
    with closing(Vault(open_state(config), config.token_keys)) as vault:
        done, unreadable = vault.rekey()
    say(f"Encrypted {counted(done, 'value')} again.")
    if unreadable:
        raise SetupError(f"No key opens {counted(unreadable, 'value')}. Add the old key to `token_keys`, and repeat.")


COMMANDS = (login, rekey)
