"""Where the journal is read from: the state directory, or in a cluster, what every replica has shipped."""

from collections.abc import Collection
from contextlib import suppress
from typing import IO, Protocol

from gateway.audit.chain import files_in
from gateway.audit.files import UNREADABLE, compressed, open_file, size_of
from gateway.audit.reserve import is_running
from gateway.store.state import StateDirectory, replace_file


class Shelf(Protocol):
    def files(self) -> dict[str, str]:
        """Each file's name, in order, with its chain."""

    def sizes(self, closed: Collection[str] = ()) -> dict[str, int | None]:
        """None for a file that cannot be read. Those of `closed` that cannot have changed may be left out."""

    def open(self, name: str) -> IO[bytes]: ...

    def remove(self, name: str) -> None: ...

    def is_abandoned(self, name: str, chain: str, since: float) -> bool:
        """Whether its process has gone, and it has not grown since then."""

    def heads(self) -> dict[str, bytes]:
        """By chain."""

    def expiry_of(self, chain: str) -> bytes | None:
        """The seal on the last record that retention removed."""

    def set_expiry(self, chain: str, line: bytes) -> None: ...

    def strays(self) -> list[str]: ...

    def unconfirmed(self) -> set[str]:
        """The chains whose writer may have records that are not here. It waits a little for those on the way."""


class LocalShelf:
    def __init__(self, state: StateDirectory) -> None:
        self._state = state
        self._folder = state.root / "audit"

    def files(self) -> dict[str, str]:
        return files_in(self._state)

    def sizes(self, closed: Collection[str] = ()) -> dict[str, int | None]:
        # A rotation that fails goes on writing after its closing record, so only compression makes a file final.
        final = {*closed} - {path.name for path in self._folder.glob("*.jsonl")}
        sizes: dict[str, int | None] = dict.fromkeys(name for name in self.files() if name not in final)
        for name in sizes:
            with suppress(*UNREADABLE):
                sizes[name] = size_of(self._folder / name)
        return sizes

    def open(self, name: str) -> IO[bytes]:
        return open_file(self._folder / name)

    def remove(self, name: str) -> None:
        for path in (self._folder / name, compressed(self._folder / name)):
            path.unlink(missing_ok=True)

    def is_running(self, chain: str) -> bool:
        return is_running(self._state, chain)

    def last_written(self, name: str) -> float:
        path = self._folder / name
        return (path if path.exists() else compressed(path)).stat().st_mtime

    def is_abandoned(self, name: str, chain: str, since: float) -> bool:
        return not self.is_running(chain) and self.last_written(name) < since

    def heads(self) -> dict[str, bytes]:
        return {path.stem: path.read_bytes() for path in (self._state.root / "heads").glob("*.json")}

    def expiry_of(self, chain: str) -> bytes | None:
        path = self._state.root / "heads" / f"{chain}.expired"
        return path.read_bytes() if path.exists() else None

    def set_expiry(self, chain: str, line: bytes) -> None:
        replace_file(self._state.folder("heads") / f"{chain}.expired", line)

    def strays(self) -> list[str]:
        present = {path.name for path in self._folder.glob("*.jsonl")}
        return sorted(present - self.files().keys())

    def unconfirmed(self) -> set[str]:
        # A record is in its file before its process acts on it.
        return set()


def shelf_of(state: StateDirectory) -> Shelf:
    if state.cluster is None:
        return LocalShelf(state)
    from gateway.audit.shared_shelf import SharedShelf

    return SharedShelf(state)
