"""Names that every host accepts. One illegal name can make a host hide every tool."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable

_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]")


def qualified(prefix: str, name: str) -> str:
    return f"{prefix}__{name}" if prefix else name


def exposed_names(prefix: str, names: Iterable[str], limit: int) -> dict[str, str]:
    """The exposed name of each of one server's names."""
    legal = {name: _ILLEGAL.sub("_", qualified(prefix, name)) for name in names}
    uses = Counter(legal.values())
    for name, candidate in legal.items():
        altered = candidate != qualified(prefix, name)
        if not 0 < len(candidate) <= limit or (altered and uses[candidate] > 1):
            digest = hashlib.sha256(qualified(prefix, name).encode()).hexdigest()[:8]
            legal[name] = f"{candidate[: limit - 9]}_{digest}"
    return legal
