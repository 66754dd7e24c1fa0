"""From a file to a checked configuration, or to every error in it at once."""

import hashlib
import json
import re
import shlex
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from gateway.config.document import Document, read_document
from gateway.config.explain import explain
from gateway.config.finding_secrets import find_secrets
from gateway.config.from_environment import overridden
from gateway.config.problems import Location, Problem, SetupError, dotted
from gateway.config.references import check_references
from gateway.config.schema import Config
from gateway.config.secrets import Secrets
from gateway.config.variables import Expander

DEFAULT_PATH = Path("wicket.yaml")

_FOR_CONNECTING = ("command", "args", "env", "url", "headers", "auth", "caller_header", "proxy")
_EVERY_SECTION = ("servers", "callers", "audit")
_WHERE_STATE_IS = ("state_dir", "audit", "cluster")
# A key left empty usually means "nothing here yet". For these, the default would allow everything.
_NEVER_EMPTY = ("allow", "servers")


@dataclass(frozen=True)
class Setup:
    """A configuration, with what is known about the file that it came from."""

    config: Config
    path: Path
    digest: str
    secrets: Secrets
    document: Document
    # Variables without a value that this command does not need, and `serve` would.
    unset: tuple[Problem, ...]
    # The other files that it was read from, and `.env` even while there is none.
    files: tuple[Path, ...]
    credentials_for: tuple[str, ...]
    content: bytes = field(repr=False)
    # Just before the file was read, in Unix nanoseconds.
    read_at: int

    @property
    def directory(self) -> Path:
        return self.path.parent.resolve()

    @property
    def lock_path(self) -> Path:
        return self.path.with_suffix(".lock")

    def command(self, name: str) -> str:
        """A command for the operator to run on this file."""
        return f"wicket {name}" + ("" if self.path == DEFAULT_PATH else f" -c {shlex.quote(str(self.path))}")

    def describe(self, problem: Problem) -> str:
        return _describe(problem, self.path, self.document)


def load(path: Path, *, credentials_for: tuple[str, ...] = _EVERY_SECTION) -> Setup:
    """Variables in `servers`, `callers` and `audit` need a value only in the sections that the command uses."""
    read_at = time.time_ns()
    try:
        content = path.read_bytes()
    except OSError as error:
        raise SetupError(
            f"Cannot read {path}: {error.strerror}. Run `wicket init` to create it, or name another file with -c."
        ) from None
    return parse(content, path, credentials_for=credentials_for, read_at=read_at)


def digest_of(content: bytes) -> str:
    """How status and the journal name one version of the file."""
    return hashlib.sha256(content).hexdigest()[:12]


def parse(content: bytes, path: Path, *, credentials_for: tuple[str, ...], read_at: int = 0) -> Setup:
    document = read_document(content)
    problems = document.problems
    if document.data is not None and not isinstance(document.data, dict):
        problems.append(Problem((), "the file must be a mapping, with keys such as `servers:`. See `wicket init`."))
    if isinstance(document.data, dict):
        directory = path.parent.resolve()
        expander = Expander(directory)
        data = expander.expand(overridden(_without_empty_keys(_in_one_form(document), (), problems)))
        problems += [problem for problem in expander.problems if _is_needed(problem.location, data, credentials_for)]
        problems += check_references(data)
        try:
            config = Config.model_validate(data, context={"directory": directory})
        except ValidationError as error:
            problems += explain(error, data)
        if not problems:
            unset = tuple(
                problem for problem in expander.problems if _is_needed(problem.location, data, _EVERY_SECTION)
            )
            return Setup(
                config,
                path,
                digest_of(content),
                find_secrets(config, [*expander.filled, *expander.env_file.values.items()]),
                document,
                unset,
                tuple(expander.files),
                credentials_for,
                content,
                read_at,
            )
    problems = problems or [Problem((), "the file holds no settings. See `wicket init`.")]
    problems.sort(key=lambda problem: problem.line or document.line_of(problem.location))
    raise SetupError("\n".join(_describe(problem, path, document) for problem in problems))


def load_essentials(path: Path, credentials_for: tuple[str, ...] = ()) -> tuple[Setup, SetupError | None]:
    """From a file with errors, just where its state is kept: a gateway may still be running on the version before."""
    try:
        return load(path, credentials_for=credentials_for), None
    except SetupError as error:
        if not path.is_file():
            raise
        essentials = read_sections(path.read_bytes(), _WHERE_STATE_IS)
        # A default in its place would send a block to a database that no gateway reads.
        if None in essentials.values():
            raise
        return parse(json.dumps(essentials).encode(), path, credentials_for=credentials_for), error


def read_sections(content: bytes, names: Iterable[str]) -> dict[str, Any]:
    """These top-level sections, from a file whose other parts may not be valid YAML. One that is broken is None."""
    whole, sections = read_document(content).data, {}
    if isinstance(whole, dict):
        return {name: whole[name] for name in names if whole.get(name) is not None}
    for name in names:
        if section := lines_of_section(content, name):
            data = read_document(section).data
            sections[name] = data.get(name) if isinstance(data, dict) else None
    return sections


def lines_of_section(content: bytes, name: str) -> bytes:
    """Found by indentation alone, so they need not be valid YAML. Empty if there is no such section."""
    pattern = rb"^(?:\xef\xbb\xbf)?%b:.*\n?(?:(?:[ \t#-].*|\r)?\n|[ \t].*)*" % name.encode()
    section = re.search(pattern, content, re.MULTILINE)
    return section[0] if section else b""


def _describe(problem: Problem, path: Path, document: Document) -> str:
    # Quotes show up a stray space.
    where = dotted(repr(step) if str(step) != str(step).strip() else step for step in problem.location)
    line = problem.line or document.line_of(problem.location)
    return f"{path}:{line}: {where}{': ' if where else ''}{problem.message}"


def _in_one_form(document: Document) -> dict[str, Any]:
    """Reads an `mcpServers:` block, pasted from a host's file, as servers, and a lone issuer as a list."""
    data: dict[str, Any] = dict(document.data)
    pasted, servers = data.get("mcpServers"), data.get("servers") or {}
    if isinstance(pasted, dict) and isinstance(servers, dict):
        for name in pasted.keys() & servers.keys():
            document.problems.append(Problem(("mcpServers", name), "it is under `servers` too. Keep one of the two."))
        data["servers"] = data.pop("mcpServers") | servers
        moved = {("servers", *at[1:]): line for at, line in document.lines.items() if at[:1] == ("mcpServers",)}
        document.lines = moved | document.lines
    if isinstance(data.get("oidc"), dict):
        data["oidc"] = [data["oidc"]]
        document.lines |= {("oidc", 0, *at[1:]): line for at, line in document.lines.items() if at[:1] == ("oidc",)}
    return data


def _without_empty_keys(value: Any, at: Location, problems: list[Problem]) -> Any:
    if not isinstance(value, dict):
        return value
    kept = {}
    for key, item in value.items():
        if item is not None:
            kept[key] = _without_empty_keys(item, (*at, key), problems)
        elif len(at) == 1 and at[0] in ("servers", "personas", "callers"):
            kept[key] = {}
        elif at and key in _NEVER_EMPTY:
            problems.append(Problem((*at, key), "this is empty. Write [] for none, or remove the key for all."))
        elif at[-1:] == ("env",):
            kept[key] = ""
    return kept


def _is_needed(at: Location, data: dict[str, Any], credentials_for: tuple[str, ...]) -> bool:
    if at[0] == "servers" and len(at) > 2 and at[2] in _FOR_CONNECTING:
        server = data["servers"][at[1]]
        off = str(server.get("enabled")).lower() == "false" or str(server.get("disabled")).lower() == "true"
        return "servers" in credentials_for and not off
    if at[0] in ("oidc", "cluster"):
        return "callers" in credentials_for
    if at[0] == "token_keys":
        return "servers" in credentials_for
    if at[0] in ("webhooks", "hooks"):
        return "servers" in credentials_for and "audit" in credentials_for
    return at[0] in credentials_for or at[0] not in ("callers", "audit")
