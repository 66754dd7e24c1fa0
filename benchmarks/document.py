"""Content like that of real servers. A run of one letter would flatter parsers and scanners."""

import json
import random
from functools import cache
from pathlib import Path
from typing import Any

WORDS = (
    "the a of to and in is for with that request server token cache key value error retry timeout user session "
    "deploy build release config secret password database query index result failed returns should when after"
)
TOKEN = "ghp_" + "aB3" * 12
ABROAD = [
    "Größe überschritten",
    "délai dépassé",
    "接続がタイムアウトしました",
    "ошибка запроса",
    "done ✅",
    "ship it 🚀",
]


@cache
def mixed_text(size: int) -> str:
    """Return `size` bytes of prose, code, logs, JSON and other scripts, the same each time."""
    rng = random.Random(0)
    vocabulary = WORDS.split()
    text = bytearray()
    while len(text) < size:
        a, b, c = rng.choices(vocabulary, k=3)
        number, digest = rng.randrange(10_000), rng.randbytes(20).hex()
        sentence = " ".join(rng.choices(vocabulary, k=rng.randint(12, 40))).capitalize()
        passages = [
            f"## {a.title()} {b}\n\n{sentence}. See https://example.com/{a}/{c}?page={number}.\n",
            f'def {a}_{b}(path):\n\tif re.match(r"\\d+\\.{c}", path):\n\t\treturn {{"{c}": {number}}}\n',
            f"2026-03-14T09:{number % 60:02}:07Z INFO {a}.{b} commit={digest} took={number}ms C:\\logs\\{c}.txt",
            json.dumps({"id": number, a: [b, c], "ok": number % 2 == 0, "note": sentence}, indent=2),
            f"- {rng.choice(ABROAD)}: “{a} {b}”",
        ]
        text += rng.choice(passages).encode() + b"\n"
    return text[:size].decode(errors="ignore")


def with_secrets(size: int, count: int, shown_as: str = TOKEN) -> str:
    text = mixed_text(size)
    step = len(text) // (count + 1) + 1
    return f" {shown_as} ".join(text[start : start + step] for start in range(0, len(text), step))


def tools(count: int) -> list[dict[str, Any]]:
    """Definitions of about 600 bytes each."""
    rng, vocabulary = random.Random(0), WORDS.split()

    def prose(words: int) -> str:
        return " ".join(rng.choices(vocabulary, k=words)).capitalize() + "."

    def schema() -> dict[str, Any]:
        fields = {name: {"type": "string", "description": prose(8)} for name in rng.sample(vocabulary, 4)}
        return {"type": "object", "properties": fields, "required": list(fields)[:1]}

    return [
        {"name": f"tool_{n}", "description": prose(25), "inputSchema": schema(), "annotations": {"readOnlyHint": True}}
        for n in range(count)
    ]


def report() -> dict[str, Any]:
    """A result of rows, given both as structured content and as text."""
    rng, vocabulary = random.Random(0), WORDS.split()
    rows = [
        {
            "id": rng.randrange(10**6),
            "title": " ".join(rng.choices(vocabulary, k=8)) + f" ({rng.choice(ABROAD)})",
            "url": f"https://example.com/{rng.choice(vocabulary)}/{rng.randbytes(8).hex()}",
            "labels": rng.sample(vocabulary, 3),
            "score": rng.random(),
        }
        for _ in range(20)
    ]
    return {"content": [{"type": "text", "text": json.dumps(rows)}], "structuredContent": {"rows": rows}}


def write_content(folder: Path, document_bytes: int = 0, more_tools: int = 0, secrets: int = 0) -> Path:
    """The file that the echo server reads."""
    path = folder / f"content-{document_bytes}-{more_tools}-{secrets}.json"
    content = {"document": with_secrets(document_bytes, secrets), "report": report(), "tools": tools(more_tools)}
    path.write_text(json.dumps(content, ensure_ascii=False), "utf-8")
    return path
