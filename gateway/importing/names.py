"""The name that an imported server gets. It begins each of its tools' names, for which hosts allow 64 characters."""

import re

_FILLER = ("mcp", "server", "servers")


def usable(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", name).strip("-_")[:40]
    return name if name[:1].isalpha() else f"server-{name}".rstrip("-")


def shortened(name: str) -> str:
    """A gallery's `io.github.upstash/context7` is `context7`, and its `com.stripe/mcp` is `stripe`."""
    *owners, last = name.strip("/").split("/")
    if owners or re.fullmatch(r"\w+\.[\w-]*mcp[\w-]*", last):
        labels = [label for part in (*owners, last) for label in re.split(r"\.(?!\d)", part)]
        for label in reversed(labels):
            if words := [word for word in re.split(r"[-_ ]+", label) if word and word.lower() not in _FILLER]:
                return usable("-".join(words))
    return usable(name)


def name_among(name: str, names: set[str]) -> str:
    """`prod/db` and `staging/db` stay whole, as `db` would not say which it is."""
    short = shortened(name)
    return usable(name) if any(shortened(other).lower() == short.lower() for other in names - {name}) else short
