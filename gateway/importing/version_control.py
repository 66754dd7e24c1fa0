"""Keeping secrets and state out of git."""

import re
import subprocess
from contextlib import suppress
from pathlib import Path

from gateway.config.problems import SetupError


def refuse_unless_ignored(env_file: Path) -> None:
    """No line in `.gitignore` holds back a file that git tracks already, or the target of a link."""
    path = env_file.resolve()
    command = ["git", "-c", "core.fsmonitor=false", "check-ignore", "--", path.name]
    # Without git, nothing is committed from here. Outside a repository, its status is 128.
    with suppress(OSError):
        if subprocess.run(command, cwd=path.parent, capture_output=True).returncode == 1:
            raise SetupError(
                f"git would commit {path}, where secrets would go. Add it to a `.gitignore`, run `git rm --cached` on "
                "it if it is tracked, and try again."
            )


def ignore(env_file: Path, state_dir: Path) -> list[str]:
    """Adds both to the `.gitignore` beside `env_file`, if they lie under it, and returns the names that were new."""
    directory = env_file.parent
    file = directory / ".gitignore"
    names = [path.relative_to(directory).as_posix() for path in (env_file, state_dir) if directory in path.parents]
    try:
        before = file.read_bytes() if file.exists() else b""
        # An exception may undo any line above it.
        in_force = re.split(rb"(?m)^!.*", before)[-1].decode(errors="replace")
        present = {line.rstrip().removeprefix("/") for line in in_force.splitlines()}
        # A closing slash matches only a folder. Some projects have `.env/` for a virtual environment.
        present |= {line.removesuffix("/") for line in present} - {env_file.name}
        patterns = {name: re.sub(r"([*?\[\\])", r"\\\1", name) for name in names}
        if missing := {name: pattern for name, pattern in patterns.items() if pattern not in present}:
            lines = "".join(f"/{pattern}\n" for pattern in missing.values()).encode()
            with file.open("ab") as stream:
                stream.write((b"\n" if before and not before.endswith(b"\n") else b"") + lines)
    except OSError as error:
        raise SetupError(f"Cannot write {file}: {error.strerror}. Check the path and its permissions.") from None
    return list(missing)
