"""The state directory: owner-only, and shared safely by several gateway processes."""

import hashlib
import hmac
import os
import secrets
import stat
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Final

from gateway.config.cluster import Cluster
from gateway.config.problems import SetupError
from gateway.config.schema import Config

KEY_NAMES: Final = ("audit.key", "secret.key", "tokens.key", "replicas.key")

_CLUSTERED = "clustered"
# In seconds. A reader holds a small file for far less than their sum.
_READER_PAUSES = (0.001, 0.005, 0.02, 0.05, 0.1, 0.3, 0.5, None)
# Holds a fingerprint of each key, and a copy of the marker, so that one which is deleted or swapped is found out.
_WITNESS = "witness"
_COST_OF_LOSING = {
    "audit.key": "earlier records do not verify",
    "secret.key": "earlier tasks and unfinished calls cannot be continued",
    "tokens.key": "everyone must connect to upstream servers again",
    "replicas.key": "replicas that still run must be restarted",
}


class StateDirectory:
    """Its folders and its keys. A key is never made again, nor another accepted, without the operator's word."""

    def __init__(
        self, root: Path, packages: Path | None = None, cluster: Cluster | None = None, spare_keys: Collection[str] = ()
    ) -> None:
        """`spare_keys` are those that the configuration has replaced, which the operator may therefore delete."""
        self.root = root
        # With it, keys and databases are the cluster's.
        self.cluster = cluster
        self.packages = packages or root / "packages"
        self._spare_keys = spare_keys
        # The keys and the marker as this process found them, by name.
        self._in_use: dict[str, bytes] = {}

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
        """One of KEY_NAMES, made on first use. Raises `SetupError` if it is not the one that was used here before."""
        if name in self._in_use:
            return self._in_use[name]
        self._refuse_if_lost(name)
        key = self._shared_keys[name] if self.cluster else self.own_key(name)
        # A command can reach a cluster from any machine, and should leave nothing there.
        if self.cluster is None or _CLUSTERED in self._in_use:
            self._vouch_for(name, key)
        return key

    def check_keys(self) -> None:
        """Raises what a start would, and makes nothing. A cluster's keys are in its database, which is not asked."""
        for name in () if self.cluster else KEY_NAMES:
            if name not in self._spare_keys:
                self._refuse_if_lost(name)

    def holds(self, name: str) -> bool:
        """Whether this key or database has been made."""
        return self.cluster is not None or (self.root / name).exists()

    def unmoved(self) -> list[Path]:
        """What one process stored here, which a cluster would pass over."""
        return [path for name in (*KEY_NAMES, "control.db", "index.db") if (path := self.root / name).exists()]

    def mark_clustered(self) -> bool:
        """True if the marker had been there before, and was deleted."""
        was_deleted = self._witness(_CLUSTERED).exists() and not (self.root / _CLUSTERED).exists()
        with suppress(OSError):
            (self.folder() / _CLUSTERED).touch()
            (self.folder(_WITNESS) / _CLUSTERED).touch()
            self._in_use[_CLUSTERED] = b""
        return was_deleted

    def mend_keys(self) -> Iterator[tuple[Path, str]]:
        """Yields each key or marker that is not as it was, with what happened. Those in use are then put back."""
        for name in () if self.cluster else KEY_NAMES:
            # Another process may have made it since, and this one may need it at any time.
            if name not in (*self._in_use, *self._spare_keys) and self._witness(name).exists():
                if loss := self._loss_of(name):
                    yield self.root / name, f"{loss}, and must be put back unless it is to be given up"
                else:
                    self.own_key(name)
        for name, content in list(self._in_use.items()):
            if name not in self._spare_keys and (found := _content_of(path := self.root / name)) != content:
                yield path, f"{_change_to(found)}, and is put back from memory"
                self.set_aside(path)
                replace_file(self.folder() / name, content and content + b"\n")
                if name == _CLUSTERED:
                    self.mark_clustered()
                elif name in KEY_NAMES:
                    replace_file(self.folder(_WITNESS) / name, _fingerprint(content))

    def give_up_lost_keys(self) -> dict[str, str]:
        """A key that was swapped in is accepted, and a missing one is made anew when it is next needed."""
        given_up = {}
        for name in KEY_NAMES:
            if (name not in self._spare_keys or self.holds(name)) and (loss := self._loss_of(name)):
                if _content_of(self.root / name) == b"":
                    (self.root / name).unlink()
                self._witness(name).unlink(missing_ok=True)
                given_up[name] = f"{name} {loss}, so {_COST_OF_LOSING[name]}"
        return given_up

    def set_aside(self, path: Path) -> None:
        """Moves a file that has taken another's place to `damaged/`. Equal ones are kept once."""
        with suppress(FileNotFoundError):
            with path.open("rb") as file:
                digest = hashlib.file_digest(file, lambda: hashlib.blake2b(digest_size=4)).hexdigest()
            path.replace(self.folder("damaged") / f"{path.name}.{digest}")

    def keep_private(self, mode: int) -> None:
        """A library that finds the directory deleted makes it again, open to everyone. `mode` is what it had."""
        with suppress(OSError):
            if stat.S_IMODE(self.folder().stat().st_mode) & ~mode:
                self.root.chmod(stat.S_IMODE(mode))
                (self.root / ".gitignore").write_text("*\n")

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
            key = path.read_bytes().strip()
        except OSError as error:
            raise _unusable(path, error) from None
        if not key:
            raise SetupError(f"{path} is empty. Put the right one back.")
        return self._in_use.setdefault(name, key)

    def _refuse_if_lost(self, name: str) -> None:
        if loss := self._loss_of(name):
            raise SetupError(
                f"In {self.root}, {name} {loss}. Put the right one back, or run `wicket recover` to go on without it: "
                f"then {_COST_OF_LOSING[name]}."
            )

    def _loss_of(self, name: str) -> str | None:
        """What has happened to one of KEY_NAMES, if anything."""
        try:
            # The witness is written after its key, so it is read before.
            expected = _content_of(self._witness(name))
            found = self._shared_keys[name] if self.cluster else _content_of(self.root / name)
        except OSError as error:
            raise _unusable(self.root / name, error) from None
        if found != b"" and (expected is None or (found and expected == _fingerprint(found))):
            return None
        return "was another key than the cluster's database now has" if self.cluster else _change_to(found)

    def _vouch_for(self, name: str, key: bytes) -> None:
        # A directory that cannot be written can still be read and verified.
        with suppress(OSError, SetupError):
            if not self._witness(name).exists():
                replace_file(self.folder(_WITNESS) / name, _fingerprint(key))

    def _witness(self, name: str) -> Path:
        return self.root / _WITNESS / name


def _content_of(path: Path) -> bytes | None:
    try:
        return path.read_bytes().strip()
    except (FileNotFoundError, NotADirectoryError):
        return None


def _change_to(content: bytes | None) -> str:
    return "was deleted" if content is None else "was replaced" if content else "was emptied"


def _fingerprint(key: bytes) -> bytes:
    # Not the key's plain hash, from which the keys that are really used are derived.
    return b'{"v":1,"fingerprint":"%b"}' % hmac.digest(key, b"fingerprint", "sha256")[:16].hex().encode()


def _unusable(path: Path, error: OSError) -> SetupError:
    return SetupError(f"Cannot use {path}: {error.strerror}. Check its permissions and the disk.")


def replace_file(path: Path, content: bytes, *, mode: int = 0o600, durable: bool = True) -> None:
    """Readers see the old content or the new, never a part."""
    path = path.resolve()
    draft = _draft(path, content, mode, durable=durable)
    try:
        for pause in _READER_PAUSES:
            try:
                draft.replace(path)
                return
            except PermissionError as error:
                # Windows does not replace a file while a reader, such as `audit verify`, has it open.
                if pause is None or not getattr(error, "winerror", None):
                    raise
                time.sleep(pause)
    except OSError:
        draft.unlink(missing_ok=True)
        raise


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
    markers = (config.state_dir / _CLUSTERED, config.state_dir / _WITNESS / _CLUSTERED)
    if config.cluster is None and any(map(os.path.exists, markers)):
        raise SetupError(
            f"{config.state_dir} belongs to a cluster, whose blocks, approvals and keys are in its database. "
            "Put `cluster` back, or set `state_dir` to a new folder to start without them."
        )
    spare_keys = [name for name, own in (("audit.key", config.audit.key), ("tokens.key", config.token_keys)) if own]
    return StateDirectory(config.state_dir, config.package_dir, config.cluster, spare_keys)
