"""What a tree of packages held when it was installed, and how it differs from that now."""

import hashlib
import os
import stat
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

import msgspec

from gateway.store.state import replace_file

# The gateway's own files in a tree begin with this.
OWN_FILES = ".wicket-"

_MANIFEST = f"{OWN_FILES}manifest.json"
_CODE = (
    ".js", ".cjs", ".mjs", ".ts", ".cts", ".mts", ".map", ".node", ".wasm", ".py", ".pyi", ".pyc", ".pyd", ".pth",
    ".so", ".dylib", ".dll", ".exe",
)  # fmt: skip
# A server may well rewrite a small script of its own that holds its settings, but not a bundle or a binary.
_LARGEST_OWN_SCRIPT = 2**20


class InstalledFile(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """One file or symbolic link, as the installer left it."""

    size: int
    modified_ns: int
    digest: str
    # Whether copies of the tree share it through a hard link, as code that no server is expected to rewrite.
    is_linked: bool

    def differs(self, tree: Path, name: str, status: os.stat_result) -> bool:
        """It is read only if its time has changed."""
        if self.size != status.st_size:
            return True
        return self.modified_ns != status.st_mtime_ns and self.digest != _digest(tree / name, status)


class Manifest(msgspec.Struct, frozen=True):
    """Every installed file, by its path in the tree. It is stored at the top of the tree."""

    format: Literal[1]
    files: dict[str, InstalledFile]

    @classmethod
    def of(cls, tree: Path, own: Collection[str], unlinked: Collection[str]) -> Self:
        """`own` are the files of the server's own package, not its dependencies'. `unlinked` are always copied."""
        files = {}
        for name, status in files_in(tree):
            is_own_script = name in own and status.st_size <= _LARGEST_OWN_SCRIPT
            is_linked = is_code(name, status) and not is_own_script and name not in unlinked
            files[name] = InstalledFile(status.st_size, status.st_mtime_ns, _digest(tree / name, status), is_linked)
        return cls(1, files)

    @classmethod
    def read(cls, tree: Path) -> Self | None:
        try:
            return msgspec.json.decode((tree / _MANIFEST).read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):
            return None

    def write(self, tree: Path) -> None:
        replace_file(tree / _MANIFEST, msgspec.json.encode(self), mode=0o644)

    def digests(self) -> dict[str, str]:
        return {name: file.digest for name, file in self.files.items()}

    def changes(self, tree: Path) -> list[str]:
        """The files that were added, altered or removed."""
        missing, changed = set(self.files), []
        for name, status in files_in(tree):
            missing.discard(name)
            if name not in self.files or self.files[name].differs(tree, name, status):
                changed.append(name)
        return [*sorted(changed), *sorted(missing)]


def files_in(tree: Path, prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Files and symbolic links, less Python's bytecode caches."""
    with os.scandir(tree / prefix) as entries:
        for entry in entries:
            name = prefix + entry.name
            # A running server's temporary files come and go.
            with suppress(FileNotFoundError):
                if entry.is_dir(follow_symlinks=False):
                    yield from () if entry.name == "__pycache__" else files_in(tree, f"{name}/")
                elif not name.startswith(OWN_FILES):
                    yield name, entry.stat(follow_symlinks=False)


def is_code(name: str, status: os.stat_result) -> bool:
    is_program = bool(status.st_mode & stat.S_IXUSR) and not os.path.splitext(name)[1]
    return stat.S_ISREG(status.st_mode) and (is_program or name.endswith(_CODE) or ".so." in name)


def _digest(path: Path, status: os.stat_result) -> str:
    if not stat.S_ISREG(status.st_mode):
        return f"link:{os.readlink(path)}" if stat.S_ISLNK(status.st_mode) else "special"
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
