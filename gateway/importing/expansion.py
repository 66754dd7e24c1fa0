"""A host's variables in the configuration's syntax. What the host leaves alone stays text."""

import os
import re
from pathlib import Path

from gateway.config.variables import escaped
from gateway.importing.candidate import CannotImport
from gateway.importing.files import Entry


def variable_name(*words: str) -> str:
    return re.sub(r"[^A-Z0-9]+", "_", re.sub(r"([a-z])([A-Z])", r"\1_\2", "_".join(words)).upper()).strip("_")


def translated(value: str, entry: Entry) -> str:
    written, text, position = "", "", 0
    for match in re.finditer(entry.host.variables, value):
        text, position = text + value[position : match.start()], match.end()
        found = match.groupdict()
        if (known := _known_text(found.get("editor"), entry)) is not None:
            text += known
            continue
        reference = _reference(found, entry)
        if text.endswith("$"):
            raise CannotImport("a `$` stands just before a variable, which cannot be written. Add it by hand.")
        written, text = f"{written}{literal(text)}${{{reference}}}", ""
    return written + literal(text + value[position:])


def literal(text: str) -> str:
    if re.search(r"\$\{(server|caller)_dir\}", text):
        raise CannotImport("it holds the name of one of the gateway's own folder variables. Add it by hand.")
    return escaped(text)


def _known_text(variable: str | None, entry: Entry) -> str | None:
    known = {"userHome": str(Path.home()), "pathSeparator": os.sep, "/": os.sep}
    if entry.project:
        known |= dict.fromkeys(("workspaceFolder", "workspaceRoot", "cwd"), str(entry.project))
        known["workspaceFolderBasename"] = entry.project.name
    return known.get(variable or "")


def _reference(found: dict[str, str | None], entry: Entry) -> str:
    if found.get("ambiguous"):
        raise CannotImport("hosts differ on what its `$` means. Say whose file this is with --host.")
    if file := found.get("file"):
        base = entry.file.parent if entry.host.name == "opencode" else entry.project or Path.home()
        return f"file:{file if file.startswith('~') else base / file}"
    if name := found.get("name") or found.get("bare"):
        return name if found.get("default") is None else f"{name}:-{found['default']}"
    kind, _, asked = str(found["editor"]).partition(":")
    if kind != "input":
        raise CannotImport(f"only the host knows its ${{{kind}}}. Write the value in the host's file.")
    return variable_name(kind, asked)
