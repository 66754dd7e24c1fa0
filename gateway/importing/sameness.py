"""Whether two entries are one server, and whether one is the gateway itself."""

import json
import os
from pathlib import Path
from urllib.parse import urlsplit

from gateway.config.schema import Config
from gateway.config.supply import Spec
from gateway.config.units import LOOPBACK_NAMES
from gateway.config.variables import escaped, pieces
from gateway.importing.candidate import Candidate, ServerSettings, with_values
from gateway.importing.launchers import program_of

_THIS_MACHINE = (*LOOPBACK_NAMES, "0.0.0.0")


def package_of(settings: ServerSettings) -> Spec | None:
    return Spec.parse("npm", settings.get("npm") or "") or Spec.parse("pypi", settings.get("pypi") or "")


def with_variables(settings: ServerSettings, variables: dict[str, str]) -> ServerSettings:
    def filled(_key: str, value: str) -> str:
        return "".join(
            escaped(text + variables[name]) if name in variables else escaped(text) + (f"${{{name}}}" if name else "")
            for text, name in ((text, name or "") for text, name in pieces(value))
        )

    return with_values(settings, filled)


def identity(settings: ServerSettings, variables: dict[str, str], directory: Path) -> str:
    """What is run or called, and with what. Versions, filters and where a secret is kept make no difference."""
    settings, package = with_variables(settings, variables), package_of(settings)
    return json.dumps(
        [
            package and (package.registry, package.name, package.extras),
            [settings.get(key) or None for key in ("bin", "command", "args", "env", "url")],
            {name.lower(): value for name, value in (settings.get("headers") or {}).items()},
            os.path.realpath(directory / os.path.expanduser(settings.get("cwd") or "")),
        ],
        sort_keys=True,
    )


def is_the_gateway(candidate: Candidate, config: Config) -> bool:
    settings, package = candidate.settings, package_of(candidate.settings)
    argv = [settings.get("command", ""), *settings.get("args", ())]
    words = [argv[0], *(word for arg in argv for word in arg.split())]
    return (
        candidate.name.lower() == "wicket"
        or (package is not None and package.name == "mcp-wicket")
        or ("stdio" in words and any(program_of(word) == "wicket" or word == "gateway.cli" for word in words))
        or "WICKET_KEY" in json.dumps(settings)
        or any(_is_own_address(word, config) for word in (settings.get("url", ""), *words))
    )


def _is_own_address(url: str, config: Config) -> bool:
    if config.public_origin and f"{url}/".lower().startswith(f"{config.public_origin}/".lower()):
        return True
    try:
        parts = urlsplit(url)
        return parts.port == config.listen.port and parts.hostname in (*_THIS_MACHINE, config.listen.host)
    except ValueError:
        return False
