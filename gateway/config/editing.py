"""Changing the configuration file for the operator, keeping its comments, quotes and line ends."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.error import YAMLError
from ruamel.yaml.representer import RoundTripRepresenter
from ruamel.yaml.resolver import VersionedResolver
from ruamel.yaml.scalarstring import DoubleQuotedScalarString
from ruamel.yaml.util import load_yaml_guess_indent

from gateway.config.problems import SetupError

_BOM = "\ufeff"


class _TextResolver(VersionedResolver):
    """Scalars stay text, as they do when the file is loaded, so that `+49` and `1.10` are written back unchanged."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        return self.DEFAULT_SCALAR_TAG if str(tag).endswith((":int", ":float", ":bool", ":timestamp")) else tag


class _Quoting(RoundTripRepresenter):
    def represent_str(self, data: str) -> Any:
        """The reader takes no bare value that begins or ends with a colon inside brackets."""
        if data.startswith((":", "?")) or data.endswith(":"):
            return self.represent_scalar("tag:yaml.org,2002:str", data, style='"')
        return super().represent_str(data)


_Quoting.add_representer(str, _Quoting.represent_str)


def edited(path: Path, section: str, edit: Callable[[dict[str, Any]], None]) -> bytes:
    """The file's content, with `edit` applied to one top-level mapping."""
    try:
        text = path.read_bytes().decode()
        plain = text.removeprefix(_BOM).replace("\r\n", "\n")
        yaml = YAML()
        yaml.Resolver, yaml.Representer = _TextResolver, _Quoting
        yaml.preserve_quotes, yaml.width = True, 4096
        root, indent, offset = load_yaml_guess_indent(plain, yaml=yaml)
    except (OSError, UnicodeError, YAMLError) as error:
        raise SetupError(
            f"Cannot edit {path}: {error}. Save it as UTF-8 with no tabs, or make the change by hand."
        ) from None
    mapping_indent = next((len(line) - len(line.lstrip()) for line in plain.split("\n") if _is_nested(line)), 2)
    yaml.indent(
        mapping=mapping_indent, sequence=indent if offset is not None else 4, offset=2 if offset is None else offset
    )
    # A file of comments alone has no tree for them to hang on.
    kept, root = ("", root) if root is not None else (plain, CommentedMap())
    if not root.get(section):
        root[section] = CommentedMap()
    edit(root[section])
    output = io.StringIO()
    yaml.dump(root, output)
    written = kept + output.getvalue()
    return (_BOM * text.startswith(_BOM) + (written.replace("\n", "\r\n") if "\r\n" in text else written)).encode()


def on_one_line(entry: dict[str, Any]) -> CommentedMap:
    mapping = CommentedMap(entry)
    mapping.fa.set_flow_style()
    return mapping


def with_short_lists(entry: dict[str, Any]) -> CommentedMap:
    """A key on each line, and each list on the line of its key."""
    mapping = CommentedMap(entry)
    for key, value in entry.items():
        if isinstance(value, list):
            mapping[key] = CommentedSeq(map(DoubleQuotedScalarString, value))
            mapping[key].fa.set_flow_style()
    return mapping


def _is_nested(line: str) -> bool:
    return line.startswith(" ") and line.strip()[:1] not in ("", "#", "-")
