"""Which configured values are secrets."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote

from gateway.config.credentials import Auth, IdentityProvider
from gateway.config.schema import Config
from gateway.config.secret_signs import Naming, is_a_uuid, is_an_identifier, is_weak, looks_random, naming_of
from gateway.config.secrets import Secrets
from gateway.config.servers import Server
from gateway.config.variables import FROM_A_FILE

# Of values inside values, as a password in a URL in a query.
_MAX_DEPTH = 16
# In place of a name, for a URL that is connected to. A random part of it may be all that lets the gateway in.
_ENDPOINT = "endpoint"
_LINK_TO_A_DOCUMENT = re.compile(
    r"notion\.(?:so|site)/|(?:docs|drive)\.google\.com/|figma\.com/|login\.microsoftonline\.com/"
    r"|/(?:commits?|blob|tree|archive|pages|databases|projects|accounts|tenants|workspaces)/"
)
_PATH = re.compile(r"(/|\./|~/|[A-Za-z]:[\\/]|\$\{)[\w ./\\${}~-]*")
_FILE_NAME = re.compile(r"[\w./\\-]+\.(?:json|ya?ml|toml|txt|pem|key|p8|p12|pfx)|id_(?:rsa|ecdsa|ed25519)")
_URL = re.compile(r"[a-z][a-z0-9+.:-]*://(?:([^/\s]*)@)?[^/?\s]*([^?\s]*)\??(\S*)", re.IGNORECASE)
_PAIR = re.compile(r"""([A-Za-z_]+)=('[^']*'|"[^"]*"|[^;&\s]+)""")
_HEADER = re.compile(r"([A-Za-z][A-Za-z0-9-]+): ?(?!//)(.+)")
_AUTH_SCHEME = re.compile(r"^(bearer|basic|token)\s+", re.IGNORECASE)
_LINE_OF_A_KEY = re.compile(r"[A-Za-z0-9+/]{40,}")


class _Found(NamedTuple):
    """A value that is taken for a secret."""

    value: str
    name: str = ""
    # For a part of a longer value: enough of that to tell it from ordinary text.
    within: str = ""
    # Nothing but its look says so.
    is_a_guess: bool = False


def find_secrets(config: Config, filled: Iterable[tuple[str, str]]) -> Secrets:
    """Values with a secret's name, values that look random and are not ids, and the credentials inside URLs.

    A weak one is masked only together with its name or surroundings. Alone, it would be masked in ordinary text,
    which would harm that text and show the reader what the secret is.
    """
    named = list(_named(config, filled))
    public = {value for name, value in named if name != FROM_A_FILE and naming_of(name) is Naming.PUBLIC}
    values, weak = [], []
    for found in _found(config, named):
        if not (is_weak(found.value) or (found.value in public and is_an_identifier(found.value))):
            if not (found.is_a_guess and found.value in public):
                values.append(found.value)
        elif found.within:
            values.append(found.within)
        elif found.name not in ("", found.value):
            weak.append((found.name, found.value))
    return Secrets(values, weak)


def secret_values(config: Config, filled: Iterable[tuple[str, str]]) -> list[str]:
    """Every one, the weak ones too."""
    return list(Secrets(found.value for found in _found(config, _named(config, filled))).given)


def _named(config: Config, filled: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    """Callers' keys are left out: the gateway never prints or forwards them, and there may be thousands."""
    keys = {caller.key for caller in config.callers.values()}
    yield from (pair for pair in filled if pair[1] not in keys)
    yield from ((_ENDPOINT, webhook.url) for webhook in config.webhooks)
    if cluster := config.cluster:
        yield from ((_ENDPOINT, cluster.database), (_ENDPOINT, cluster.redis or ""))
    yield from (("client_secret", issuer.client_secret or "") for issuer in config.oidc)
    for server in config.servers.values():
        yield from _named_values(server)


def _found(config: Config, named: Iterable[tuple[str, str]]) -> Iterator[_Found]:
    yield from (_Found(key, "token_keys") for key in config.token_keys)
    if config.cluster and config.cluster.key:
        yield _Found(config.cluster.key, "key")
    for server in config.servers.values():
        yield from (_Found(value, name) for name, value in _declared_secrets(server) if value)
    for name, value in named:
        yield from _secret_parts(name, value)


def _declared_secrets(server: Server) -> Iterator[tuple[str, str | None]]:
    if server.auth:
        yield "lock_token", server.auth.lock_token
        yield from _client_secrets(server.auth)
        if server.auth.identity_provider:
            yield from _client_secrets(server.auth.identity_provider)
    if server.caller_header:
        yield "key", server.caller_header.key


def _client_secrets(client: Auth | IdentityProvider) -> Iterator[tuple[str, str | None]]:
    yield "client_secret", client.client_secret
    if signing := client.private_key_jwt:
        yield from (("key", part) for part in (signing.key, *_LINE_OF_A_KEY.findall(signing.key)))


def _named_values(server: Server) -> Iterator[tuple[str, str]]:
    yield from server.env.items()
    yield from server.headers.items()
    yield _ENDPOINT, server.url or ""
    yield _ENDPOINT, server.proxy or ""
    for settings in server.tools.values():
        # By name only: a fixed id looks random too, and belongs in results.
        fixed = ((name, value) for name, value in settings.args.items() if isinstance(value, str))
        yield from (pair for pair in fixed if naming_of(pair[0]) is not Naming.SILENT)
    for before, argument in zip(("", *server.args), server.args, strict=False):
        option, equals, value = argument.partition("=")
        if argument.startswith("-") and equals:
            yield option, value
            continue
        if header := _HEADER.fullmatch(argument):
            yield header[1], header[2]
        is_a_value = before.startswith("-") and "=" not in before and argument[:1] != "-"
        if is_a_value and naming_of(before) is not Naming.SILENT:
            yield before, argument
        elif "://" in argument and not header:
            yield _ENDPOINT, argument
        elif _PAIR.match(argument):
            # Such as `docker run -e NAME=value`.
            yield option, value


def _secret_parts(name: str, value: str, within: str = "", depth: int = 0) -> Iterator[_Found]:
    if url := _URL.fullmatch(value):
        user, _, password = (url[1] or "").partition(":")
        if password:
            login = value[url.start(1) : url.end(2)]
            yield from (_Found(spelling, within=login) for spelling in (password, unquote(password)))
        steps = [] if name != _ENDPOINT and _LINK_TO_A_DOCUMENT.search(value) else url[2].split("/")
        query = parse_qsl(url[3])
        steps += [part for _, part in query if name == _ENDPOINT]
        yield from (_Found(step, is_a_guess=True) for step in (user, *steps) if looks_random(step))
        inner = [*_pairs(value), *query]
    elif re.match(r'{\s*"', value):
        inner = re.findall(r'"([^"]+)"\s*:\s*"([^"]+)"', value)
    else:
        inner = _pairs(value)
        yield from _as_a_whole(name, value, within)
    if name == FROM_A_FILE and not url:
        yield _Found(_AUTH_SCHEME.sub("", value))
    for part_name, part in inner if depth < _MAX_DEPTH else ():
        yield from _secret_parts(part_name, part, within or value, depth + 1)


def _as_a_whole(name: str, value: str, within: str) -> Iterator[_Found]:
    if "PRIVATE KEY-----" in value:
        # A reader may be given any few lines of it.
        yield from map(_Found, _LINE_OF_A_KEY.findall(value))
    if _is_a_path(value):
        return
    naming, bare = Naming.SILENT if name == FROM_A_FILE else naming_of(name), _AUTH_SCHEME.sub("", value)
    if naming is Naming.SECRET or (naming is Naming.DOUBTFUL and (bare != value or not is_an_identifier(bare))):
        yield _Found(bare, name, within)
    elif naming is Naming.SILENT and looks_random(bare) and not is_a_uuid(value):
        yield _Found(bare, name, within, is_a_guess=True)


def _pairs(value: str) -> list[tuple[str, str]]:
    """As in a database's connection string."""
    return [("password" if name.lower() == "pwd" else name, part.strip("'\"")) for name, part in _PAIR.findall(value)]


def _is_a_path(value: str) -> bool:
    """One base64 token in 64 starts with a slash."""
    if _FILE_NAME.fullmatch(value):
        # A password can end like a file's name too.
        stem = value.rpartition(".")[0]
        return not stem.isalnum() or is_an_identifier(stem)
    return bool(_PATH.fullmatch(value)) and (
        "." in value or value.islower() or os.path.exists(os.path.dirname(value).rstrip("/"))
    )
