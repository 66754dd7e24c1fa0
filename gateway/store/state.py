"""The state directory: owner-only, and shared safely by several gateway processes."""

import os
import secrets
from contextlib import suppress
from pathlib import Path

from gateway.config.problems import SetupError
from gateway.config.schema import Config


class StateDirectory:
    def __init__(self, root: Path, packages: Path | None = None) -> None:
        self.root = root
        self.packages = packages or root / "packages"

    def folder(self, *parts: str) -> Path:
        """A folder inside, made if it is missing."""
        path = self.root
        try:
            if not path.is_dir():
                path.mkdir(mode=0o700, parents=True, exist_ok=True)
                (path / ".gitignore").write_text("*\n")
            for part in parts:
                path /= part
                path.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise SetupError(f"Cannot create {path}: {error.strerror}. Set `state_dir` to a writable folder.") from None
        return path

    def key(self, name: str) -> bytes:
        """A random key, made on first use. Of processes that race to make it, all get the winner's."""
        path = self.folder() / name
        try:
            if not path.exists():
                draft = _draft(path, secrets.token_hex(32).encode() + b"\n", durable=True)
                with suppress(FileExistsError):
                    os.link(draft, path)
                draft.unlink()
            return path.read_bytes().strip()
        except OSError as error:
            raise SetupError(f"Cannot use {path}: {error.strerror}. Check its permissions and the disk.") from None


def replace_file(path: Path, content: bytes, *, mode: int = 0o600, durable: bool = True) -> None:
    """Readers see the old content or the new, never a part."""
    path = path.resolve()
    _draft(path, content, mode, durable=durable).replace(path)


def _draft(path: Path, content: bytes, mode: int = 0o600, *, durable: bool) -> Path:
    draft = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            if durable:
                os.fsync(file.fileno())
    except OSError:
        draft.unlink(missing_ok=True)
        raise
    return draft


def open_state(config: Config) -> StateDirectory:
    return StateDirectory(config.state_dir, config.package_dir)
