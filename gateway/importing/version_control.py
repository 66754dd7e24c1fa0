"""Keeping secrets and state out of git."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from gateway.config.problems import SetupError


def refuse_if_tracked(env_file: Path) -> None:
    """No line in `.gitignore` holds back a file that git tracks already."""
    path = env_file.resolve()
    command = ["git", "-c", "core.fsmonitor=false", "ls-files", "--error-unmatch", "--", path.name]
    # Without git, nothing is committed from here.
    with suppress(OSError):
        if subprocess.run(command, cwd=path.parent, capture_output=True).returncode == 0:
            raise SetupError(f"git tracks {path}, where secrets would go. Run `git rm --cached` on it, and try again.")


def ignore(directory: Path, *paths: Path) -> list[str]:
    """Adds those of `paths` that lie in `directory` to its `.gitignore`, and returns the names that were new."""
    file = directory / ".gitignore"
    names = [path.relative_to(directory).as_posix() for path in paths if directory in path.parents]
    try:
        before = file.read_bytes() if file.exists() else b""
        # An exception may undo any line above it.
        in_force = re.split(rb"(?m)^!.*", before)[-1].decode(errors="replace")
        present = {line.rstrip().strip("/") for line in in_force.splitlines()}
        patterns = {name: re.sub(r"([*?\[\\])", r"\\\1", name) for name in names}
        if missing := {name: pattern for name, pattern in patterns.items() if pattern not in present}:
            lines = "".join(f"/{pattern}\n" for pattern in missing.values()).encode()
            with file.open("ab") as stream:
                stream.write((b"\n" if before and not before.endswith(b"\n") else b"") + lines)
    except OSError as error:
        raise SetupError(f"Cannot write {file}: {error.strerror}. Check its permissions, and try again.") from None
    return list(missing)
