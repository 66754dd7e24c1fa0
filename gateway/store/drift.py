"""`drift.json`: how each server differed from the lock when it was last looked at.

It decides nothing, as each connection is compared with the lock itself. It keeps drift in sight while none is open.
"""

import logging
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

import msgspec

from gateway.protocol.offer import Kind
from gateway.store.state import replace_file

log = logging.getLogger(__name__)


class Difference(msgspec.Struct, frozen=True):
    """One way in which a server differed from the lock."""

    # With no kind, the name is "version" or "instructions".
    kind: Kind | None
    name: str
    description: str
    # A digest of this part of the lock. Once that changes, a person has reviewed it.
    locked: str
    # This part of the server's offer, in JSON.
    live: str
    # The caller, if the server can offer each caller something else.
    seen_by: str = ""


class Sighting(msgspec.Struct, frozen=True):
    """All that was known of one server's drift at a time, in Unix seconds. Of two, the later stands."""

    at: float = 0.0
    differences: tuple[Difference, ...] = ()

    def followed_by(self, differences: tuple[Difference, ...]) -> "Sighting":
        """Later than this one, even if that came from a clock that is ahead."""
        return Sighting(max(time.time(), self.at + 0.001), differences)


class _Stored(msgspec.Struct):
    """The file's content."""

    format: Literal[1]
    servers: dict[str, Sighting]


class DriftFile:
    """Shared by every process on the state directory."""

    def __init__(self, state_dir: Path) -> None:
        self._path = state_dir / "drift.json"
        self._stamp: object = None
        self._servers: dict[str, Sighting] = {}

    def read(self) -> dict[str, Sighting]:
        """Costs one `stat` while the file stays the same."""
        try:
            status = self._path.stat()
            if (stamp := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._stamp:
                self._stamp, self._servers = stamp, {}
                self._servers = msgspec.json.decode(self._path.read_bytes(), type=_Stored).servers
        except OSError:
            self._stamp, self._servers = None, {}
        except ValueError as error:
            log.warning("Cannot read %s (%s). Drift shows again when its server is next used", self._path, error)
        return self._servers

    def write(self, servers: dict[str, Sighting]) -> None:
        # A full disk is reported by the journal, and a gateway writes again until the file holds what it knows.
        with suppress(OSError):
            replace_file(self._path, msgspec.json.encode(_Stored(1, servers)), durable=False)

    def clear(self, matching: list[str]) -> None:
        """For servers that have just been seen to match the lock."""
        stored = self.read()
        if cleared := {name: stored[name].followed_by(()) for name in matching if name in stored}:
            self.write(stored | cleared)
