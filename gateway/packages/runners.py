"""Command lines that fetch code and run it: npx, uvx, docker and their kin."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import PureWindowsPath
from typing import Literal

from gateway.config.supply import Spec

Source = Literal["npm", "pypi", "image"]

_RUNNERS: dict[str, Source] = {
    **dict.fromkeys(("npx", "pnpx", "bunx", "npm exec", "npm x", "pnpm dlx", "yarn dlx", "bun x"), "npm"),
    **dict.fromkeys(("uvx", "uv tool run", "uv run", "pipx run"), "pypi"),
    **dict.fromkeys(
        ("docker run", "podman run", "nerdctl run", "docker container run", "podman container run"), "image"
    ),
}
_SHELLS = ("sh", "bash", "zsh", "dash", "cmd", "powershell", "pwsh")
_WRAPPERS = (*_SHELLS, "env", "exec", "sudo", "wsl", "nice", "nohup", "timeout")
# Options that name the package, so that the first plain word is a program in it.
_PACKAGE_OPTIONS = {"npm": ("-p", "--package"), "pypi": ("--from", "--spec"), "image": ()}
_EXTRA_OPTIONS = {"npm": (), "pypi": ("--with", "-w"), "image": ()}
_TAKES_VALUE = {
    "npm": r"-[pcw]|--(package|call|registry|cache|prefix|userconfig|loglevel|workspace|node-options|shell)",
    "pypi": r"-[pwcbifPC]|--(from|spec|with(-.*)?|python(-platform|-preference)?|(default-)?index|(extra-)?index-url"
    r"|index-strategy|find-links|(build-)?constraints?|overrides?|env-file|directory|project|cache-dir|config-.*|color"
    r"|prerelease|resolution|extra|group|package|exclude-newer|link-mode|keyring-provider|allow-insecure-host|pip-args|.*-package)",
    # Nearly all of docker's options do, so those that do not are listed.
    "image": r"-[ditPq]*[acehlmpuvw]|--(?!(rm|interactive|tty|detach|init|privileged|read-only|publish-all|quiet"
    r"|no-healthcheck|oom-kill-disable|sig-proxy|use-api-socket|replace|rmi|env-host|no-hosts)$).+",
}
_LOCAL = re.compile(r"[./~\\]|file:|[A-Za-z]:[\\/]|\$\{")
_IMMUTABLE_ADDRESS = re.compile(r"[@#][0-9a-f]{40}\b|sha256[:=][0-9a-f]{64}")
_EXACT_TAG = re.compile(r":v?\d+\.\d+\.\d+[\w.-]*$")


@dataclass(frozen=True)
class Fetched:
    """Something that a runner downloads, as it was written."""

    source: Source
    text: str

    @property
    def spec(self) -> Spec | None:
        return None if self.source == "image" else Spec.parse(self.source, self.text)

    @property
    def is_pinned(self) -> bool:
        if self.spec:
            return self.spec.is_exact
        exact = _EXACT_TAG.search(self.text) if self.source == "image" else _LOCAL.match(self.text)
        return bool(exact or _IMMUTABLE_ADDRESS.search(self.text))


@dataclass(frozen=True)
class Run:
    runner: str
    package: Fetched
    extras: tuple[Fetched, ...]
    # The program, where it is named apart from its package.
    bin: str | None
    # The runner's other options, and the server's own arguments.
    options: tuple[str, ...]
    args: tuple[str, ...]

    @property
    def is_one_package(self) -> bool:
        """Whether an `npm` or `pypi` server could take its place."""
        return not self.extras and self.runner != "uv run"


def find_runs(argv: Sequence[str]) -> Iterator[Run]:
    """Looks inside wrappers such as `cmd /c`, `env`, `sh -c` and `op run --`."""
    if argv and (_program(argv[0]) in _WRAPPERS or ("--" in argv and not _parse(argv))):
        is_script = any(_program(word) in _SHELLS for word in argv)
        for words in _commands(argv) if is_script else [list(argv)]:
            runs = (_parse(words[start:]) for start in range(len(words)))
            if run := next(filter(None, runs), None):
                yield run
    elif argv and (run := _parse(argv)):
        yield run


def _program(word: str) -> str:
    return re.sub(r"\.(exe|cmd|bat|ps1)$", "", PureWindowsPath(word).name.lower())


def _commands(argv: Sequence[str]) -> list[list[str]]:
    commands: list[list[str]] = [[]]
    for before, word in zip(("", *argv), argv, strict=False):
        for part in _split(word) if re.fullmatch(r"-[a-z]*c|/[ck]|-command", before.lower()) else [word]:
            if part in ("&&", "||", ";", "|", "&"):
                commands.append([])
            else:
                commands[-1].append(part)
    return commands


def _split(script: str) -> list[str]:
    lexer = shlex.shlex(script.replace("\n", " ; "), posix=True, punctuation_chars=";&|")
    lexer.whitespace_split, lexer.escape, lexer.commenters = True, "", ""
    try:
        return list(lexer)
    except ValueError:
        return script.split()


def _parse(argv: Sequence[str]) -> Run | None:
    for runner, source in _RUNNERS.items():
        program, *verbs = runner.split()
        if program == _program(argv[0]):
            # Options of the program itself may come before its verb.
            for start in range(1, len(argv) if verbs and argv[1:] and argv[1].startswith("-") else 2):
                if list(argv[start : start + len(verbs)]) == verbs:
                    return _parse_arguments(runner, source, list(argv[start + len(verbs) :]))
    return None


def _parse_arguments(runner: str, source: Source, words: list[str]) -> Run | None:
    named, extras, options = list[str](), list[str](), list[str]()
    while words and words[0].startswith("-"):
        word = words.pop(0)
        option, equals, value = word.partition("=")
        takes_next = not equals and words and re.fullmatch(_TAKES_VALUE[source], option)
        value = words.pop(0) if takes_next else value
        if option in _PACKAGE_OPTIONS[source]:
            named.append(value)
        elif option in _EXTRA_OPTIONS[source]:
            extras += re.split(r",(?=\s*[A-Za-z])(?![^\[]*\])", value)
        elif word != "--":
            options += [word, value] if takes_next else [word]
    first = words.pop(0) if words else None
    if runner == "uv run":
        # Its command is local, and only what it adds is fetched.
        named, extras, first = extras, [], None
    packages = named or ([first] if first else [])
    if not packages or (source == "npm" and {"--no", "--no-install"} & set(options)):
        return None
    package, *others = (Fetched(source, text) for text in (*packages, *extras))
    args = words[1:] if words[:1] == ["--"] and runner.startswith("npm ") else words
    return Run(runner, package, tuple(others), first if named else None, tuple(options), tuple(args))
