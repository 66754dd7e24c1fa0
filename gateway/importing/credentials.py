"""Moving the secrets that are written in a server's settings to variables."""

import itertools
import os
import re
from collections.abc import Iterable
from urllib.parse import unquote_plus

from gateway.config.finding_secrets import secret_values
from gateway.config.schema import Config
from gateway.config.servers import Server
from gateway.config.variables import escaped, pieces
from gateway.importing.candidate import Candidate, ServerSettings, with_values
from gateway.importing.expansion import variable_name


def move_secrets(candidate: Candidate, taken: Iterable[str]) -> dict[str, str]:
    """The new variables. None has a name in `taken`, or one that the environment would override."""
    secrets, unavailable = _secrets_in(candidate.settings), {*taken, *os.environ}
    variables: dict[str, str] = {}

    def reference_to(value: str, key: str) -> str:
        server, own = variable_name(candidate.name), variable_name(key)
        base = own if own.startswith(f"{server}_") else variable_name(server, own)
        names = itertools.chain([base], (f"{base}_{number}" for number in itertools.count(2)))
        name = next(name for name in names if name not in unavailable and variables.get(name, value) == value)
        variables[name] = value
        return f"${{{name}}}"

    def without_secret(key: str, text: str) -> str:
        inside = [secret for secret in secrets if secret in text or secret in unquote_plus(text)]
        if len(inside) == 1 and text.endswith(inside[0]) and not (lead := text.removesuffix(inside[0])).endswith("$"):
            # Such as `Bearer ` or `--token=`.
            return escaped(lead) + reference_to(inside[0], lead if lead.startswith("-") else key)
        return reference_to(text, key) if inside else escaped(text)

    def moved(key: str, value: str) -> str:
        if _is_short_secret(key, value) or (_may_hide_one(key, value) and not any(map(value.__contains__, secrets))):
            return reference_to(value, key)
        written = ""
        for text, reference in pieces(value):
            written += without_secret(key, text)
            name, _, default = (reference or "").partition(":-")
            if default and secret_values(Config(), [(name, default), (key, default)]):
                candidate.notes.append(f"The default of {name} is a secret, so it now has a variable of its own.")
                written += reference_to(default, key)
            elif reference is not None:
                written += f"${{{reference}}}"
        return written

    candidate.settings = with_values(candidate.settings, moved)
    return variables


def _secrets_in(settings: ServerSettings) -> list[str]:
    def plain(_key: str, value: str) -> str:
        return "".join(text + (f"${{{reference}}}" if reference else "") for text, reference in pieces(value))

    settings = with_values(settings, plain)
    args = settings.get("args", [])
    # A shell's script has options of its own.
    words = [
        *args,
        "",
        *(word.strip("'\"") for arg in (settings.get("command", ""), *args) if " " in arg for word in arg.split()),
    ]
    server = Server.model_construct(
        args=tuple(words), env=settings.get("env", {}), headers=settings.get("headers", {}), url=settings.get("url")
    )
    return secret_values(Config.model_construct(servers={"s": server}), [("", word) for word in words])


def _is_short_secret(key: str, value: str) -> bool:
    """Too short to be masked in results, but no more fit for version control."""
    is_setting = value.lower() in ("", "0", "1", "true", "false", "yes", "no", "on", "off", "none") or value[0] == "-"
    return len(value) < 6 and not is_setting and "${" not in value and _names_a_secret(key)


def _may_hide_one(key: str, value: str) -> bool:
    """Moving a value that is no secret costs little, so doubt is enough here."""
    is_odd_path = value.startswith("/") and _names_a_secret(key) and not os.path.exists(value)
    has_login = re.match(r"\w+://[^/:@]+:[^/@]+@", value) is not None
    return "${" not in value and (is_odd_path or has_login or ("webhook" in key.lower() and "://" in value))


def _names_a_secret(key: str) -> bool:
    return bool(secret_values(Config(), [(key, "abc123")]))
