"""Finding tools by plain words, ranked by SQLite's FTS5."""

import re
import sqlite3
from collections.abc import Container, Sequence

from gateway.catalog.entries import Entry
from gateway.catalog.vocabulary import FILLER, meanings_of, suggested_by
from gateway.protocol.rawjson import dig

_MAX_WORDS = 16
_MAX_QUERY = 300
_MAX_TEXT = 2000
_DETAIL_WORDS = 40
# Of the name, the opening sentence, the rest of the description, and the arguments.
_WEIGHTS = "3, 2, 1, 0.5"
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]+")


class ToolIndex:
    def __init__(self, tools: Sequence[Entry]) -> None:
        self._tools = tools
        self._by_name = {name.lower(): tool for tool in tools for name in (tool.unprefixed, tool.exposed)}
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute("CREATE VIRTUAL TABLE tools USING fts5(a, b, c, d, tokenize=porter, content='')")
        rows = ((number, *_columns(tool)) for number, tool in enumerate(tools))
        self._database.executemany("INSERT INTO tools (rowid, a, b, c, d) VALUES (?, ?, ?, ?, ?)", rows)
        self._database.commit()

    def search(self, query: str, among: Container[Entry], limit: int) -> list[Entry]:
        words = list(dict.fromkeys(_words(query[:_MAX_QUERY]).lower().split()))
        telling = ([word for word in words if word not in FILLER] or words)[:_MAX_WORDS]
        related = [
            *meanings_of(telling),
            *(word for word in suggested_by(telling, query[:_MAX_QUERY]) if word not in telling),
        ]
        named = self._by_name.get(query.strip().lower())
        found = [named] if named and named in among else []
        if not telling:
            return found
        terms = " OR ".join(f'"{word}"' for word in (*telling, *related))
        ranked = f"SELECT rowid FROM tools WHERE tools MATCH ? ORDER BY bm25(tools, {_WEIGHTS})"
        for (number,) in self._database.execute(ranked, (terms,)):
            if len(found) >= limit:
                break
            if (tool := self._tools[number]) in among and tool is not named:
                found.append(tool)
        return found


def _columns(tool: Entry) -> tuple[str, ...]:
    definition = tool.shown
    opening, _, rest = str(definition.get("description") or "")[:_MAX_TEXT].partition(". ")
    title = definition.get("title") or dig(definition, "annotations", "title") or ""
    properties = dig(definition, "inputSchema", "properties")
    arguments = (
        f"{name} {dig(schema, 'description') or ''} {dig(schema, 'enum') or ''}"
        for name, schema in (properties.items() if isinstance(properties, dict) else ())
    )
    name, summary = (list(dict.fromkeys(_words(text).lower().split())) for text in (tool.exposed, f"{title} {opening}"))
    # BM25 marks a long row down as a whole, so a well-described tool would lose on its own name.
    details = (
        " ".join(
            list(dict.fromkeys(word for word in _words(text).lower().split() if word not in FILLER))[:_DETAIL_WORDS]
        )
        for text in (rest, " ".join(arguments)[:_MAX_TEXT])
    )
    return " ".join(name + meanings_of(name)), " ".join(summary + meanings_of(summary)), *details


def _words(text: str) -> str:
    return " ".join(_WORD.findall(text))
