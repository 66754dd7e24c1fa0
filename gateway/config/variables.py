"""`${VAR}`, `${VAR:-default}` and `${file:PATH}` in configuration values."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gateway.config.env_file import EnvFile, env_file_in
from gateway.config.problems import Location, Problem

FROM_A_FILE = "file:"

_REFERENCE = re.compile(r"\$(\$?)\{([^{}]*)\}")
_VARIABLE = re.compile(r"(?:env:)?([A-Za-z_][A-Za-z0-9_]*)(?::-(.*))?", re.DOTALL)
# These differ for each process, so they are filled in when one starts.
_FILLED_AT_START = ("server_dir", "caller_dir")


def escaped(text: str) -> str:
    """How to write `text` so that nothing in it is expanded."""
    return _REFERENCE.sub(lambda match: f"${match[0]}", text)


def pieces(value: str) -> Iterator[tuple[str, str | None]]:
    """Each stretch of plain text, with what is between the braces of the reference that ends it."""
    text, position = "", 0
    for match in _REFERENCE.finditer(value):
        text, position = text + value[position : match.start()], match.end()
        if match[1]:
            text += match[0][1:]
        else:
            yield text, match[2]
            text = ""
    yield text + value[position:], None


class Expander:
    def __init__(self, directory: Path, *, with_env_file: bool = True) -> None:
        self.problems: list[Problem] = []
        # What was filled in, with the name of its variable; a file's content counts as a secret.
        self.filled: list[tuple[str, str]] = []
        self.env_file = env_file_in(directory) if with_env_file else EnvFile(directory / ".env", {})
        self.files = [self.env_file.path]
        self._directory = directory

    def expand(self, value: Any, at: Location = ()) -> Any:
        if isinstance(value, dict):
            return {key: self.expand(item, (*at, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item, (*at, index)) for index, item in enumerate(value)]
        if isinstance(value, str) and "${" in value:
            return _REFERENCE.sub(lambda match: self._replace(match, at), value)
        return value

    def _replace(self, match: re.Match[str], at: Location) -> str:
        is_escaped, reference = match.groups()
        if is_escaped:
            return match[0][1:]
        if reference in _FILLED_AT_START:
            return match[0]
        try:
            name, value = self._look_up(reference)
        except LookupError as error:
            self.problems.append(Problem(at, str(error)))
            return match[0]
        self.filled.append((name, value))
        return value

    def _look_up(self, reference: str) -> tuple[str, str]:
        if reference.startswith("file:") and "\0" not in reference:
            path = self._directory / os.path.expanduser(reference.removeprefix("file:"))
            self.files.append(path)
            try:
                return FROM_A_FILE, path.read_text(encoding="utf-8-sig").strip()
            except (OSError, UnicodeError) as error:
                cause = getattr(error, "strerror", "it is not UTF-8")
                raise LookupError(f"cannot read {path}: {cause}. Correct the path or the file.") from None
        variable = _VARIABLE.fullmatch(reference)
        if not variable:
            raise LookupError(
                f"${{{reference}}} is not a variable. Write ${{NAME}}, ${{NAME:-default}} or ${{file:PATH}}, "
                "or $${...} for the text itself."
            )
        name, default = variable.groups()
        value = os.environ.get(name, self.env_file.values.get(name))
        if value is None and self.env_file.fault:
            raise LookupError(f"the variable {name} is not set, and {self.env_file.fault}. Correct that file.")
        if default is not None:
            value = value or default
        if value is None:
            raise LookupError(
                f"the variable {name} is not set. Set it, or give a default: ${{{name}:-value}}. It can be in .env."
            )
        return name, value
