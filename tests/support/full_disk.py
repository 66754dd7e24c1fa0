"""A disk that really fills up: a small tmpfs, in a mount namespace that only the gateway and its commands enter."""

import errno
import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.servers import need, program

_MOUNT = 'mount -t tmpfs -o "size=$0" tmpfs "$1" && echo mounted && exec cat'


class SmallDisk:
    """Puts the state directory of a `Gateway` that has not run yet on a disk of its own.

    Its commands and its server then run in the namespace, and `wicket.state` reaches the same files from outside.
    """

    def __init__(self, wicket, size="16m"):
        (mount_point := wicket.folder / "disk").mkdir()
        is_root = os.geteuid() == 0
        command = [program("unshare"), "--mount", *([] if is_root else ["--map-root-user"]), "sh", "-c", _MOUNT]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        # It keeps the namespace alive until its stdin is closed.
        holder = subprocess.Popen([*command, size, mount_point], cwd=wicket.folder, text=True, **pipes)
        wicket.cleanup.enter_context(holder)
        need(not holder.stdout.readline() and f"a tmpfs cannot be mounted here: {holder.stderr.read()}")
        as_its_root = [] if is_root else ["--user", "--preserve-credentials"]
        wicket.command[:0] = [program("nsenter"), f"--target={holder.pid}", "--mount", "--wd", *as_its_root]
        wicket.env["WICKET_STATE_DIR"] = str(mount_point / ".wicket")
        outside = Path(f"/proc/{holder.pid}/root{mount_point}")
        wicket.state, self._filler = outside / ".wicket", outside / "filler"

    def fill(self):
        """Takes every free block. A file can still grow to the end of its last block."""
        with self._filler.open("ab", buffering=0) as filler:
            try:
                while True:
                    filler.write(bytes(1 << 20))
            except OSError as error:
                assert error.errno == errno.ENOSPC

    def free(self):
        self._filler.unlink()

    @contextmanager
    def full(self):
        self.fill()
        try:
            yield
        finally:
            self.free()
