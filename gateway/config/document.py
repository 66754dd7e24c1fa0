"""YAML as plain data that remembers its lines.

Scalars stay text until the schema types them, so `1.10` and `007` reach a server as they were written.
"""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from yaml import CSafeLoader, MappingNode, MarkedYAMLError, Node, ScalarNode, SequenceNode, YAMLError
from yaml.composer import Composer

from gateway.config.problems import Location, Problem

# Aliases can make a small file expand without end.
_MAX_VALUES = 1_000_000
_MAX_DEPTH = 32
_ESCAPES = re.compile(rb"\\\\|(\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2})")


class _TooLarge(Exception):
    pass


class _Reader(Composer, CSafeLoader):
    """libyaml's parser, which is ten times as fast as ruamel's. Its composer would crash on deep nesting."""

    def __init__(self, content: bytes) -> None:
        # JSON escapes an emoji as two halves, and YAML only as one. Outside double quotes, neither is an escape.
        self._as_written: dict[str, str] = {}
        CSafeLoader.__init__(self, _ESCAPES.sub(self._as_one, content))
        Composer.__init__(self)

    def compose_scalar_node(self, anchor: Any) -> ScalarNode:
        node = super().compose_scalar_node(anchor)
        for whole, halves in self._as_written.items() if node.style != '"' else ():
            node.value = node.value.replace(whole, halves)
        return node

    def _as_one(self, escape: re.Match[bytes]) -> bytes:
        if not escape[1]:
            return escape[0]
        halves = escape[1].decode()
        whole = "\\U" + json.loads(b'"%b"' % escape[1]).encode("utf-32-be").hex()
        is_undone_exactly = whole.encode() not in escape.string and self._as_written.setdefault(whole, halves) == halves
        return whole.encode() if is_undone_exactly else escape[0]


@dataclass
class Document:
    data: Any = None
    lines: dict[Location, int] = field(default_factory=dict)
    problems: list[Problem] = field(default_factory=list)
    _values: int = 0

    def line_of(self, location: Location) -> int:
        """The line of `location`, or of the nearest thing that holds it."""
        while location and location not in self.lines:
            location = location[:-1]
        return self.lines.get(location, 1)

    def _convert(self, node: Node, at: Location) -> Any:
        self._values += 1
        if self._values > _MAX_VALUES or len(at) > _MAX_DEPTH:
            raise _TooLarge
        self.lines.setdefault(at, node.start_mark.line + 1)
        if isinstance(node, SequenceNode):
            return [self._convert(item, (*at, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self._mapping(node, at)
        return None if str(node.tag).endswith(":null") else node.value

    def _mapping(self, node: MappingNode, at: Location) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key_node, value_node in node.value:
            key, line = key_node.value, key_node.start_mark.line + 1
            if not isinstance(key, str):
                self.problems.append(Problem(at, "a key must be plain text. Put the value in quotes.", line))
            elif key == "<<":
                for source in value_node.value if isinstance(value_node, SequenceNode) else [value_node]:
                    if isinstance(inherited := self._convert(source, at), dict):
                        merged = inherited | merged
            elif key in own:
                message = f"this key is already set on line {self.lines[*at, key]}. Keep one of the two."
                self.problems.append(Problem((*at, key), message, line))
            else:
                self.lines[*at, key] = line
                own[key] = self._convert(value_node, (*at, key))
        return merged | own


def read_document(content: bytes) -> Document:
    document = Document()
    try:
        root = _Reader(content).get_single_node()
        document.data = {} if root is None else document._convert(root, ())
    except MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        cause = " ".join(filter(None, (error.context, error.problem)))
        lines = content.splitlines()
        # libyaml puts the end of the file on the line after the last.
        line = min(mark.line + 1, len(lines)) if mark else 1
        hint = _hint(cause, b"".join(lines[line - 1 : line]))
        document.problems.append(Problem((), f"not valid YAML: {cause}. {hint}", line))
    except (YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        document.problems.append(Problem((), f"not readable as text: {cause}. Save the file as UTF-8."))
    except (_TooLarge, RecursionError):
        document.problems.append(Problem((), "the file nests or repeats itself too much. Check its aliases."))
    return document


def _hint(cause: str, line: bytes) -> str:
    if line.lstrip(b" ").startswith(b"\t"):
        return "Indent with spaces, not tabs."
    if "anchor" in cause:
        return "Give each anchor a name of its own, in plain letters, digits, - and _."
    if "alias" in cause:
        return 'Put a value that starts with * in quotes, like "*".'
    if "Unicode" in cause:
        return "A \\u escape here may be half of a character. Write the character itself."
    if "escape" in cause:
        return "Put a value with backslashes in single quotes."
    return "Check the indentation, and quote values that hold ${...}, : or #."
