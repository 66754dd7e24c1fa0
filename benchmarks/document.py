"""Text like that of real tool results. A run of one letter would flatter parsers and scanners."""

import json
import random

WORDS = (
    "the a of to and in is for with that request server token cache key value error retry timeout user session "
    "deploy build release config secret password database query index result failed returns should when after"
)
ABROAD = [
    "Größe überschritten",
    "délai dépassé",
    "接続がタイムアウトしました",
    "ошибка запроса",
    "done ✅",
    "ship it 🚀",
]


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
