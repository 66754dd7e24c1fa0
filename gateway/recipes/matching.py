"""Which recipe a server has, judged by its package, program or address."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import PureWindowsPath
from typing import NamedTuple
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from gateway.config.servers import Server
from gateway.config.supply import Spec
from gateway.packages.runners import find_runs
from gateway.recipes.format import Match, matches, recipe_named

_IN_NODE_MODULES = re.compile(r".*/node_modules/((?:@[^/]+/)?[^/]+)/")


class Started(NamedTuple):
    """One way to tell what a server runs."""

    # A field of `Match`.
    kind: str
    name: str
    # The package, where its version is written too.
    spec: Spec | None = None
    # The server's own arguments. None if more could not be added at the end of `args`.
    args: tuple[str, ...] | None = None


def recipe_of(server: Server) -> str | None:
    """The recipe's name. None too if the server names one that does not exist."""
    if server.recipe != "auto":
        return server.recipe if server.recipe in matches() else None
    return next((name for way in _ways(server) for name, match in matches().items() if _fits(way, match)), None)


def started_as(server: Server, recipe: str) -> Started | None:
    """How the server is known to be the one that the recipe was written for. A fork or an image is not."""
    return next((way for way in _ways(server) if _fits(way, matches()[recipe])), None)


def keeps_state(server: Server) -> bool:
    """Whether a caller may miss something after the server restarts."""
    name = recipe_of(server)
    return name is None or recipe_named(name).keeps_state


def _ways(server: Server) -> Iterator[Started]:
    if server.url:
        yield Started("url", server.url)
    elif spec := Spec.of(server):
        yield from _package(spec, server.args)
    elif server.command:
        yield from _command(server.command, server.args)


def _command(command: str, args: tuple[str, ...]) -> Iterator[Started]:
    for run in find_runs([command, *args]):
        if run.is_one_package and (spec := run.package.spec):
            # In a shell's script the end of `args` is not the server's, and `npm exec` reads options there itself.
            is_last = run.package.text in args and args[len(args) - len(run.args) :] == run.args
            yield from _package(spec, run.args, is_last=is_last and not run.runner.startswith("npm "))
    program = PureWindowsPath(command).stem.lower()
    yield Started("command", program, args=args)
    if program == "node" and args and (found := _IN_NODE_MODULES.match("/" + PureWindowsPath(args[0]).as_posix())):
        yield Started("npm", found[1], args=args[1:])
    if re.fullmatch(r"py|python\d*", program) and args[:1] == ("-m",) and args[1:]:
        yield Started("pypi", args[1], args=args[2:])


def _package(spec: Spec, args: tuple[str, ...], *, is_last: bool = True) -> Iterator[Started]:
    yield Started(spec.registry, spec.name, spec, args if is_last else None)
    if spec.name == "mcp-remote":
        yield from (Started("url", word) for word in args if word.startswith(("https://", "http://")))


def _fits(way: Started, match: Match) -> bool:
    names: tuple[str, ...] = getattr(match, way.kind)
    if way.kind == "url":
        return any(_is_at(way.name, glob) for glob in names)
    if way.kind == "pypi":
        return canonicalize_name(way.name) in map(canonicalize_name, names)
    return way.name in names


def _is_at(url: str, glob: str) -> bool:
    """Part by part, so that a `*` in the host's name cannot stand for another host and a path."""
    try:
        given, wanted = urlsplit(url), urlsplit(glob)
    except ValueError:
        return False
    is_there = given.scheme == wanted.scheme and fnmatchcase(given.hostname or "", wanted.hostname or "")
    return is_there and any(fnmatchcase(given.path.rstrip("/") + end, wanted.path) for end in ("", "/"))
