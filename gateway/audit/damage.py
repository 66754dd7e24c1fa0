"""Files that were deleted, replaced or cut short under a running process, and the operator's word to go on."""

import logging
import os
import secrets
import shutil
from collections import deque
from contextlib import suppress
from io import BufferedWriter, FileIO
from pathlib import Path
from typing import Final

from gateway.store.state import StateDirectory, replace_file

log = logging.getLogger(__name__)

DAMAGED: Final = b"state_damaged"

# Its content is random, and `wicket recover` changes it.
_ACKNOWLEDGEMENT = "recovered"
_MAX_CAUSES = 20


class DamageAlarm:
    """Raised when damage is found, and lowered only by `wicket recover`, even if the file could be put back."""

    def __init__(self, state: StateDirectory) -> None:
        # The name and cause of each that the journal has yet to record.
        self.unrecorded: deque[tuple[str, str]] = deque(maxlen=_MAX_CAUSES)
        self._state = state
        self._causes: list[str] = []
        self._acknowledgement = self._read_acknowledgement()

    @property
    def failure(self) -> str | None:
        if not self._causes:
            return None
        return f"{'; '.join(self._causes)}. Find out why, then run `wicket recover` to go on"

    def sound(self, path: Path, what: str) -> None:
        name = path.relative_to(self._state.root).as_posix()
        if (cause := f"{name} {what}") not in self._causes and len(self._causes) < _MAX_CAUSES:
            self._causes.append(cause)
            self.unrecorded.append((name, cause))
            log.error("In %s, %s. Calls are refused until `wicket recover` is run", self._state.root, cause)

    def lower_if_acknowledged(self) -> bool:
        """Call after each look for damage: the operator may have been quicker than that look."""
        earlier, self._acknowledgement = self._acknowledgement, self._read_acknowledgement()
        if not self._causes or self._acknowledgement in (None, earlier):
            return False
        self._causes.clear()
        return True

    def _read_acknowledgement(self) -> bytes | None:
        with suppress(OSError):
            return (self._state.root / _ACKNOWLEDGEMENT).read_bytes()
        return None


def acknowledge(state: StateDirectory) -> None:
    """Lets every process on the state directory go on."""
    replace_file(state.folder() / _ACKNOWLEDGEMENT, secrets.token_hex(8).encode())


def open_for_appending(path: Path) -> FileIO:
    return FileIO(path, "a+b", opener=lambda name, flags: os.open(name, flags, 0o600))


def put_back(state: StateDirectory, file: FileIO, path: Path) -> FileIO:
    """Copies an open file that has lost its name back to that name, and returns the copy."""
    draft = state.folder(path.parent.name) / f".{path.name}.restoring"
    draft.unlink(missing_ok=True)
    try:
        with BufferedWriter(open_for_appending(draft)) as copy:
            file.seek(0)
            shutil.copyfileobj(file, copy)
            copy.flush()
            os.fsync(copy.fileno())
        state.set_aside(path)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    return open_for_appending(path)
