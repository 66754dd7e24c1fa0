"""Which configured values are secrets."""

import os
import re
from collections.abc import Iterable, Iterator
from urllib.parse import parse_qsl, unquote

from gateway.config.schema import Config
from gateway.config.secrets import Secrets
from gateway.config.servers import Server
from gateway.config.variables import FROM_A_FILE

# Of values inside values, as a password in a URL in a query.
_MAX_DEPTH = 16
_SECRET_NAME = re.compile(
    r"token|secret|pass|credential|auth(?!or(?!iz))|cookie|key(?!w|b)|(^|_)pat$|_pwd$|dsn$", re.IGNORECASE
)
_RANDOM_LOOKING = re.compile(r"(?=.*[0-9])(?=.*[A-Za-z])[A-Za-z0-9+/=_.~-]{20,}")
# Such as MAX_TOKENS and AUTH_MODE: masking their values would damage results.
_SETTING_NAME = re.compile(r"^-*max[_-]|[_-](mode|type|method|limit|ttl|timeout|enabled)$", re.IGNORECASE)
# Such as the name of a model or a bucket.
_WORDS_AND_NUMBERS = re.compile(r"(([a-z]{1,12}[0-9]?|[0-9]{1,8}[a-z]?)([-_./]|$))+")
_PATH = re.compile(r"(/|\./|~/|[A-Za-z]:[\\/]|\$\{)[\w ./\\${}~-]*")
_URL = re.compile(r"[a-z][a-z0-9+.:-]*://(?:([^/\s]*)@)?[^/?\s]*([^?\s]*)\??(\S*)", re.IGNORECASE)
_PAIR = re.compile(r"""([A-Za-z_]+)=('[^']*'|"[^"]*"|[^;&\s]+)""")
_HEADER = re.compile(r"([A-Za-z][A-Za-z0-9-]+): ?(?!//)(.+)")
_PLAIN_WORD = re.compile(r"[A-Za-z_]{1,15}")
_AUTH_SCHEME = re.compile(r"^(bearer|basic|token)\s+", re.IGNORECASE)


def find_secrets(config: Config, filled: Iterable[tuple[str, str]]) -> Secrets:
    """Values with a secret's name, values that look random, and the credentials inside URLs.

    Callers' keys are left out: the gateway never prints or forwards them, and there may be thousands.
    """
    keys = {caller.key for caller in config.callers.values()}
    named = [pair for pair in filled if pair[1] not in keys]
    named.extend(("url", webhook.url) for webhook in config.webhooks)
    declared = list(config.token_keys)
    if cluster := config.cluster:
        named += [("url", cluster.database), ("url", cluster.redis or "")]
        declared.append(cluster.key or "")
    named.extend(("secret", issuer.client_secret or "") for issuer in config.oidc)
    for server in config.servers.values():
        declared.extend(filter(None, _declared_secrets(server)))
        named.extend(_named_values(server))
    return Secrets([*declared, *(secret for name, value in named for secret in _secret_parts(name, value))])


def _declared_secrets(server: Server) -> Iterator[str | None]:
    if server.auth:
        yield from (server.auth.client_secret, server.auth.lock_token)
    if server.caller_header:
        yield server.caller_header.key


def _named_values(server: Server) -> Iterator[tuple[str, str]]:
    yield from server.env.items()
    yield from server.headers.items()
    yield "url", server.url or ""
    yield "url", server.proxy or ""
    for settings in server.tools.values():
        # By name only: a fixed id looks random too, and belongs in results.
        fixed = ((name, value) for name, value in settings.args.items() if isinstance(value, str))
        yield from (pair for pair in fixed if _names_a_secret(*pair))
    for before, argument in zip(("", *server.args), server.args, strict=False):
        option, equals, value = argument.partition("=")
        if argument.startswith("-") and equals:
            yield option, value
            continue
        if header := _HEADER.fullmatch(argument):
            yield header[1], header[2]
        is_secret_option = before.startswith("-") and _SECRET_NAME.search(before) and argument[:1] != "-"
        if is_secret_option or ("://" in argument and not header):
            yield before, argument


def _secret_parts(name: str, value: str, depth: int = 0) -> Iterator[str]:
    if url := _URL.fullmatch(value):
        user, _, password = (url[1] or "").partition(":")
        # A password such as "postgres" is masked only where it is one.
        yield from [f":{password}@"] if password.isalpha() and len(password) < 12 else [password, unquote(password)]
        inner = [("", user), *(("", step) for step in url[2].split("/")), *_pairs(value), *parse_qsl(url[3])]
    elif re.match(r'{\s*"', value):
        inner = re.findall(r'"([^"]+)"\s*:\s*"([^"]+)"', value)
    else:
        inner = _pairs(value) if _PAIR.search(value) else []
        if not _is_a_path(value) and (_names_a_secret(name, value) or _looks_random(value)):
            yield _AUTH_SCHEME.sub("", value)
    if name == FROM_A_FILE and not url:
        yield _AUTH_SCHEME.sub("", value)
    for part_name, part in inner if depth < _MAX_DEPTH else ():
        yield from _secret_parts(part_name, part, depth + 1)


def _pairs(value: str) -> list[tuple[str, str]]:
    """As in a database's connection string."""
    return [("password" if name.lower() == "pwd" else name, part.strip("'\"")) for name, part in _PAIR.findall(value)]


def _is_a_path(value: str) -> bool:
    """One base64 token in 64 starts with a slash."""
    return bool(_PATH.fullmatch(value)) and (
        "." in value or value.islower() or os.path.exists(os.path.dirname(value).rstrip("/"))
    )


def _names_a_secret(name: str, value: str) -> bool:
    # Such as SORT_KEY: created_at.
    if _PLAIN_WORD.fullmatch(value) and "api" not in name.lower():
        name = name.lower().replace("key", "")
    return bool(_SECRET_NAME.search(name)) and not _SETTING_NAME.search(name)


def _looks_random(value: str) -> bool:
    return bool(_RANDOM_LOOKING.fullmatch(value)) and not _WORDS_AND_NUMBERS.fullmatch(value)
