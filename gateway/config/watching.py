"""Telling whether a file has changed, and whether it is still being written."""

import os
import signal
import sys
import time
from pathlib import Path

Stamp = tuple[int, int, int, int] | None

_PATIENCE_SECONDS = 5


def stamp_of(path: Path) -> Stamp:
    """The last part is when the file or its permissions last changed, which a copying tool cannot set back."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_being_written(path: Path) -> bool:
    """Whether a program has it open for writing. Only Linux can tell, and only to the file's owner or to root."""
    if sys.platform != "linux" or not os.path.isfile(path):
        return False
    import fcntl

    try:
        with path.open("rb") as file:
            # A writer that arrives during the lease is announced by a signal, and the default one would be fatal.
            fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except BlockingIOError:
        return _has_local_leases(path)
    except OSError:
        pass
    return False


def wait_until_written(path: Path) -> bool:
    """False if a program still has it open for writing after a few seconds."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while is_being_written(path):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


def _has_local_leases(path: Path) -> bool:
    """A network file system refuses a lease that its server has not delegated, whether or not anyone is writing."""
    try:
        device = path.stat().st_dev
        mounts = Path("/proc/self/mountinfo").read_text(errors="replace").splitlines()
    except OSError:
        return False
    number = f"{os.major(device)}:{os.minor(device)}"
    kinds = (mount.partition(" - ")[2] for mount in mounts if mount.split()[2] == number)
    return not next(kinds, "").startswith(("nfs", "cifs", "smb"))
