"""The state directory: owner-only, and shared safely by several gateway processes."""

import os
import secrets
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final

from gateway.config.cluster import Cluster
from gateway.config.problems import SetupError
from gateway.config.schema import Config

KEY_NAMES: Final = ("audit.key", "secret.key", "tokens.key", "replicas.key")

_CLUSTERED = "clustered"


class StateDirectory:
    def __init__(self, root: Path, packages: Path | None = None, cluster: Cluster | None = None) -> None:
        self.root = root
        # With it, keys and databases are the cluster's.
        self.cluster = cluster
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
        """One of KEY_NAMES."""
        return self._shared_keys[name] if self.cluster else self.own_key(name)

    def holds(self, name: str) -> bool:
        """Whether this key or database has been made."""
        return self.cluster is not None or (self.root / name).exists()

    def unmoved(self) -> list[Path]:
        """What one process stored here, which a cluster would pass over."""
        return [path for name in (*KEY_NAMES, "control.db", "index.db") if (path := self.root / name).exists()]

    def mark_clustered(self) -> None:
        with suppress(OSError):
            (self.folder() / _CLUSTERED).touch()

    @cached_property
    def _shared_keys(self) -> dict[str, bytes]:
        from gateway.store.shared_keys import shared_keys

        return shared_keys(self)

    def own_key(self, name: str) -> bytes:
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
    if config.cluster is None and os.path.exists(config.state_dir / _CLUSTERED):
        raise SetupError(
            f"{config.state_dir} belongs to a cluster, whose blocks, approvals and keys are in its database. "
            "Put `cluster` back, or set `state_dir` to a new folder to start without them."
        )
    return StateDirectory(config.state_dir, config.package_dir, config.cluster)
