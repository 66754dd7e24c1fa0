"""Where each server keeps each caller's files in the state directory."""

import re
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

from gateway.config.people import name_of
from gateway.store.state import StateDirectory


def folder_name(caller_id: str) -> str:
    """One folder for each caller, on file systems that ignore case too. It has no dot, which those beside it do."""
    name = name_of(caller_id)
    return re.sub(r"[^a-z0-9_@-]", _escaped, name) + caller_id.removeprefix(name)


def owners_of_folders(state: StateDirectory) -> frozenset[str]:
    return frozenset(unquote(path.name.partition(".")[0]) for path in state.root.glob("servers/*/callers/*"))


def set_aside(state: StateDirectory, caller_id: str) -> Iterator[Path]:
    """Moves a former holder's folders to `servers/SERVER/former`, and yields where each went."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    own = f"servers/*/callers/{folder_name(caller_id)}"
    for folder in [*state.root.glob(own), *state.root.glob(f"{own}.*")]:
        yield folder.rename(state.folder("servers", folder.parts[-3], "former") / f"{folder.name}.{stamp}")


def _escaped(char: re.Match[str]) -> str:
    return "".join(f"%{byte:02x}" for byte in char[0].encode())
