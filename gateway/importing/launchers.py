"""Command lines that the gateway can say more exactly: npx and uvx as packages, and mcp-remote as an address."""

import re
from pathlib import PureWindowsPath

from gateway.config.variables import escaped, pieces
from gateway.importing.candidate import Candidate
from gateway.importing.restrictions import narrowed
from gateway.packages.runners import Run, find_runs

_HARMLESS_OPTIONS = {"-y", "--yes", "-q", "--quiet", "--silent"}
# With these, the name may mean another package than it does in the gateway's registry.
_REGISTRY_SETTING = re.compile(r"npm_config_.*(registry|userconfig)|(uv|pip)_.*(index|links).*", re.IGNORECASE)
_REMOTE_FLAGS = ("--allow-http", "--debug", "--silent")


def program_of(word: str) -> str:
    return PureWindowsPath(word).stem.lower()


def without_launcher(candidate: Candidate) -> None:
    settings = candidate.settings
    argv = [settings["command"], *settings.get("args", ())]
    if program_of(argv[0]) == "mcp-remote":
        _as_remote(candidate, argv[1:])
        return
    runs = list(find_runs(argv))
    spec = runs[0].package.spec if len(runs) == 1 and _is_plain(runs[0], argv) else None
    if spec is None or any(map(_REGISTRY_SETTING.fullmatch, settings.get("env", ()))):
        if any(not fetched.is_pinned for run in runs for fetched in (run.package, *run.extras)):
            candidate.notes.append("It stays a `command`, and is not pinned. `wicket lock` says how to pin it.")
    elif spec.name != "mcp-remote" or not _as_remote(candidate, list(runs[0].args)):
        rest = {key: value for key, value in settings.items() if key not in ("command", "args")}
        started = {spec.registry: str(spec), "bin": runs[0].bin, "args": list(runs[0].args)}
        candidate.settings = {key: value for key, value in started.items() if value} | rest


def _is_plain(run: Run, argv: list[str]) -> bool:
    """Whether nothing is lost with the runner: no option, no wrapper that adds something, no work for a shell."""
    if program_of(argv[0]) == "cmd" and not re.search(r"[&|<>^]|%\w+%", " ".join(argv)):
        first = next(word for word in argv[1:] if not re.fullmatch(r"/\w", word))
        argv = [first] if program_of(first) == run.runner else first.split()
    return program_of(argv[0]) == run.runner.split()[0] and run.is_one_package and set(run.options) <= _HARMLESS_OPTIONS


def _as_remote(candidate: Candidate, args: list[str]) -> bool:
    env = candidate.settings.get("env", {})
    url, headers, ignored, transport = None, {}, [], None
    words = iter(args)
    for word in words:
        if word == "--header":
            name, _, value = next(words, "").partition(":")
            headers[name.strip()] = _filled_from(env, value.strip())
        elif word == "--ignore-tool":
            ignored.append(next(words, ""))
        elif word == "--transport":
            transport = {"sse-only": "sse", "http-only": "http"}.get(next(words, ""))
        elif url is None and not word.startswith("-"):
            url = word
        elif word not in _REMOTE_FLAGS and not word.isdigit():
            candidate.notes.append("It still runs mcp-remote, for an option that a `url` server lacks.")
            return False
    if url is None:
        return False
    if unused := [name for name in env if f"${{{name}}}" not in " ".join(args)]:
        candidate.notes.append(f"Not carried over: the variables {', '.join(unused)}.")
    if not headers:
        candidate.notes.append(
            "If it signed in through a browser, add `auth: {type: shared_login}`, and run `wicket login`."
        )
    rest = {key: value for key, value in candidate.settings.items() if key not in ("command", "args", "env", "cwd")}
    remote = {key: value for key, value in {"url": url, "headers": headers, "transport": transport}.items() if value}
    candidate.settings = narrowed(remote | rest, {"deny": ignored})
    return True


def _filled_from(env: dict[str, str], header: str) -> str:
    """mcp-remote itself expands `${NAME}` in a header, from the environment that the host gives it."""
    filled = ""
    for text, reference in pieces(header):
        for index, part in enumerate(re.split(r"\$\{(\w+)\}", text)):
            filled += env.get(part, f"${{{part}}}") if index % 2 else escaped(part)
        filled += "" if reference is None else env.get(reference, f"${{{reference}}}")
    return filled
