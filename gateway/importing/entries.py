"""One entry of a host's file as a server's settings."""

import os
import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from gateway.config.env_file import read_env_file
from gateway.config.variables import Expander
from gateway.importing.candidate import Candidate, CannotImport, as_list, as_table, as_text
from gateway.importing.expansion import literal, translated
from gateway.importing.files import Entry
from gateway.importing.launchers import without_launcher
from gateway.importing.restrictions import RESTRICTING_KEYS, restrictions_of
from gateway.importing.tool_rules import tools_under
from gateway.packages.working_folder import relative_path_in, runs_a_package

_URL_KEYS = ("httpUrl", "serverUrl", "url")
# Labels, and when the host need not ask its user. Nothing is lost without them.
_HOSTS_OWN = (
    "type",
    "transport",
    "transportType",
    "source",
    "description",
    "gallery",
    "version",
    "autoApprove",
    "alwaysAllow",
    "trust",
)
# Cursor takes one as `command`. It begins with a bare name or has an option, unlike a path with a space in it.
_COMMAND_LINE = re.compile(r"\w[\w-]* [^\\]+|[^\\]+ --?\w[^\\]*")

Fields = dict[str, Any]


def candidate_for(entry: Entry, directory: Path) -> Candidate:
    """`directory` is the configuration's."""
    if not isinstance(entry.fields, dict):
        raise CannotImport("it holds no settings. Correct it in the host's file.")
    # Each field is taken out as it is read, so that what remains can be reported.
    fields = {key: value for key, value in entry.fields.items() if value not in (None, "", [], {})}
    if isinstance(nested := fields.get("command"), dict):
        fields |= {"command" if key == "path" else key: value for key, value in nested.items()}
    elif isinstance(nested, list):
        fields |= {"command": nested[0], "args": [*nested[1:], *as_list(fields.get("args"), "args")]}
    candidate = Candidate(entry.name, entry.host)
    if "command" in fields:
        _read_program(candidate, entry, fields, directory)
    elif fields.keys() & _URL_KEYS:
        _read_remote(candidate, entry, fields)
    else:
        raise CannotImport("it has no command or address. If an extension provides it, add it by hand.")
    _read_timeouts(candidate, entry, fields)
    candidate.settings = {key: value for key, value in candidate.settings.items() if value} | restrictions_of(entry)
    if "command" in candidate.settings:
        without_launcher(candidate)
    if "url" not in candidate.settings:
        _keep_folder(candidate, entry, directory)
    if "*" in candidate.settings.get("deny", ()):
        candidate.notes.append("A rule of the host denies all its tools. If that has exceptions, put them in `allow`.")
    if candidate.settings.get("allow") == []:
        candidate.notes.append("The host's list of allowed tools has none of its own. To use any, put them in `allow`.")
    if asked := tools_under(entry, "ask"):
        candidate.notes.append(f"The host asks before {', '.join(asked)}. To keep that, use a persona's `approve`.")
    if left := [key for key in fields if key not in (*_HOSTS_OWN, *RESTRICTING_KEYS)]:
        candidate.notes.append(f"Not carried over: {', '.join(f'`{key}`' for key in left)}.")
    return candidate


def _read_program(candidate: Candidate, entry: Entry, fields: Fields, directory: Path) -> None:
    argv = [as_text(fields.pop("command"), "command").strip(), *as_list(fields.pop("args", None), "args")]
    if len(argv) == 1 and _COMMAND_LINE.fullmatch(argv[0]) and not os.path.exists(argv[0]):
        with suppress(ValueError):
            argv = shlex.split(argv[0])
    command, *args = (translated(word, entry) for word in argv)
    env = {name: f"${{{name}:-}}" for name in _inherited_names(fields.pop("env_vars", None))}
    if "envFile" in fields:
        env |= _copied_variables(
            translated(as_text(fields.pop("envFile"), "envFile"), entry), entry.project or directory
        )
        candidate.notes.append("The values in its `envFile` are copied; later changes there are not followed.")
    env |= _translated_table(fields, "env", entry) | _translated_table(fields, "environment", entry)
    candidate.settings = {"command": command, "args": args, "env": env}
    if "cwd" in fields:
        cwd = translated(as_text(fields.pop("cwd"), "cwd"), entry)
        is_relative = not re.match(r"[/\\~]|\$\{|[A-Za-z]:", cwd)
        if is_relative and entry.project:
            cwd = os.path.normpath(os.path.join(literal(str(entry.project)), cwd))
        elif is_relative:
            candidate.notes.append("Its `cwd` is relative, and now starts from the configuration's folder.")
        candidate.settings["cwd"] = cwd


def _inherited_names(items: Any) -> list[str]:
    """In Codex's `env_vars`, an item is a name or a table that holds one."""
    if isinstance(items, list):
        items = [item.get("name") if isinstance(item, dict) else item for item in items]
    return as_list(items, "env_vars")


def _copied_variables(written: str, base: Path) -> dict[str, str]:
    env_file = read_env_file(base / os.path.expanduser(Expander(base).expand(written)))
    if env_file.fault or not env_file.path.is_file():
        cause = env_file.fault or f"there is no {env_file.path}"
        raise CannotImport(f"it has an `envFile`, and {cause}. Correct that, and import again.")
    return {name: literal(value) for name, value in env_file.values.items()}


def _read_remote(candidate: Candidate, entry: Entry, fields: Fields) -> None:
    key = next(key for key in _URL_KEYS if key in fields)
    url = translated(as_text(fields.pop(key), key).strip(), entry)
    headers = _translated_table(fields, "headers", entry) | _translated_table(fields, "http_headers", entry)
    from_variables = as_table(fields.pop("env_http_headers", None), "env_http_headers")
    headers |= {name: f"${{{variable}}}" for name, variable in from_variables.items()}
    if variable := fields.pop("bearer_token_env_var", None):
        headers["Authorization"] = f"Bearer ${{{variable}}}"
    is_sse = any(str(fields.get(name)).lower() == "sse" for name in ("type", "transport", "transportType"))
    candidate.settings = {"url": url, "headers": headers, "transport": "sse" if is_sse else None}


def _translated_table(fields: Fields, key: str, entry: Entry) -> dict[str, str]:
    return {name: translated(value, entry) for name, value in as_table(fields.pop(key, None), key).items()}


def _read_timeouts(candidate: Candidate, entry: Entry, fields: Fields) -> None:
    for key, setting, unit in (
        ("timeout", "timeout", entry.host.timeout_unit),
        ("tool_timeout_sec", "timeout", 1),
        ("startup_timeout_sec", "start_timeout", 1),
        ("startup_timeout_ms", "start_timeout", 0.001),
    ):
        if unit and re.fullmatch(r"[1-9]\d{0,9}(\.\d+)?", str(fields.get(key))):
            candidate.settings[setting] = f"{float(fields.pop(key)) * unit:.10g}s"


def _keep_folder(candidate: Candidate, entry: Entry, directory: Path) -> None:
    """A package that names no relative path gets no `cwd`: it has a folder of its own, whichever project named it."""
    settings, project = candidate.settings, entry.project
    if "cwd" in settings:
        return
    argv = [*filter(None, [settings.get("command")]), *settings.get("args", ())]
    has_relative_path = relative_path_in(argv, settings.get("env", {}), project or directory) is not None
    if not has_relative_path and ("command" not in settings or runs_a_package(argv, project or directory)):
        if project:
            candidate.notes.append("It starts in a folder of its own. If it works on the project's files, set `cwd`.")
    elif project and project.resolve() != directory:
        settings["cwd"] = literal(str(project))
    elif has_relative_path and not project:
        candidate.notes.append(
            "It may name a relative path, and the host had no fixed folder for it. If so, set `cwd`."
        )
