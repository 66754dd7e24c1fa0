"""What the control database last held, kept outside it, so that one which is deleted or swapped is found out."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from gateway.config.problems import SetupError
from gateway.store.state import StateDirectory, replace_file

_FORMAT = 1


class Testimony(msgspec.Struct, frozen=True):
    """The control database at one moment: its stamp, and the rows whose loss would let somebody in."""

    format: int = _FORMAT
    # Random, and empty until the first change.
    store: str = ""
    changes: int = 0
    blocks: list[dict[str, Any]] = []
    principals: list[dict[str, Any]] = []


class Witness:
    """The latest testimony that this process or any other on the state directory has given."""

    def __init__(self, state: StateDirectory) -> None:
        self.path = witness_path(state)
        self._state = state
        self._latest: Testimony | None = None
        self._on_disk: Testimony | None = None
        self._file_stamp: tuple[int, int, int] | None = None

    def latest(self) -> Testimony | None:
        """Ask before reading the database, which is then at least as new. Raises `ValueError` for a damaged file."""
        if found := self._read():
            self.remember(found)
        return self._latest

    def remember(self, testimony: Testimony) -> None:
        known = self._latest
        if known is None or (known.store in ("", testimony.store) and testimony.changes > known.changes):
            self._latest = testimony

    def save(self) -> None:
        """A file that cannot be written now only lags behind, and the next attempt brings it up to date."""
        with suppress(OSError, SetupError):
            if self._latest and self._on_disk is not self._latest and self._on_disk != self._latest:
                self._state.folder(self.path.parent.name)
                replace_file(self.path, msgspec.json.encode(self._latest))
            self._on_disk = self._latest

    def _read(self) -> Testimony | None:
        try:
            status = self.path.stat()
            if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._file_stamp:
                self._on_disk, self._file_stamp = msgspec.json.decode(self.path.read_bytes(), type=Testimony), stamp
        except (FileNotFoundError, NotADirectoryError):
            self._on_disk = self._file_stamp = None
        except (OSError, msgspec.DecodeError) as error:
            raise ValueError(f"{self.path} cannot be read ({error})") from None
        if self._on_disk and self._on_disk.format > _FORMAT:
            raise SetupError(f"{self.path} is in a format newer than this Wicket reads. Upgrade Wicket.")
        return self._on_disk


def witness_path(state: StateDirectory) -> Path:
    return state.root / "witness" / ("cluster.json" if state.cluster else "control.json")
