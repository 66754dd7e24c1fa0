"""The file system that a sandboxed server sees, as arguments for bubblewrap."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from gateway.upstreams.failures import Unavailable

_MAX_LINKS = 40
_MAX_ENTRIES = 1000
_SCRATCH = (Path("/tmp"), Path("/dev/shm"))


def no_sandbox(detail: str) -> Unavailable:
    return Unavailable("its sandbox could not be set up", detail)


def links_to(path: Path) -> Iterator[Path]:
    """Every symbolic link on the way to a file."""
    for _ in range(_MAX_LINKS):
        link = next((step for step in (*reversed(path.parents), path) if step.is_symlink()), None)
        if link is None:
            return
        yield link.parent.resolve() / link.name
        path = link.parent / link.readlink() / path.relative_to(link)


class Mounts:
    def __init__(self, state: Path, private: Iterable[Path], scratch_size: int | None) -> None:
        self._state = state
        self._private = {place for path in private for place in (path.parent.resolve() / path.name, path.resolve())}
        self._scratch_size = scratch_size
        # Real paths, and whether each may be changed.
        self._shown: dict[Path, bool] = {}
        self._links: set[Path] = set()

    def show_code(self, paths: Iterable[Path]) -> None:
        """Call after `grant`. A link that the server could change is not followed."""
        for path in filter(Path.exists, paths):
            real, links = path.resolve(), list(links_to(path))
            if real not in self._private and not any(self._access(link.parent) for link in links):
                self._links.update(links)
                if self._access(real) is not False:
                    self._shown.setdefault(real, False)

    def grant(self, read: list[Path], write: list[Path], lasting: list[Path]) -> None:
        """Of the state directory, only what is in `lasting` can be granted."""
        for paths, is_writable in ((read, False), (write, True)):
            for path in paths:
                real = path.resolve()
                if not real.exists():
                    raise no_sandbox(f"{path} does not exist. Create it, or remove it from `sandbox`")
                is_state = real.is_relative_to(self._state) and not any(map(real.is_relative_to, lasting))
                if is_state or real in self._private or real.is_relative_to("/proc"):
                    raise no_sandbox(f"{path} belongs to the gateway. Remove it from `sandbox`")
                self._links.update(links_to(path))
                self._shown[real] = is_writable
        for link in (link for path in (*read, *write) for link in links_to(path)):
            # It could point the link anywhere, and be shown that at its next start.
            if self._access(link.parent):
                raise no_sandbox(f"{link} is a link that the server could change. Name its target instead")

    def arguments(self, cwd: Path) -> list[str]:
        size = ["--size", str(self._scratch_size)] if self._scratch_size else []
        mounts = {Path("/proc"): ["--proc"], Path("/dev"): ["--dev"]} | {path: [*size, "--tmpfs"] for path in _SCRATCH}
        mounts |= {link: ["--symlink", os.readlink(link)] for link in self._links if self._access(link) is None}
        mounts |= {path: _bind(path, is_writable) for path, is_writable in self._shown.items()}
        if self._access(cwd) is None:
            mounts.setdefault(cwd, ["--dir"])
        screens = self._hide(mounts)
        # Sorted, so that a folder is mounted before what is in it.
        arguments = [word for path in sorted(mounts) for word in (*mounts[path], str(path))]
        for path in (*screens, Path("/dev"), *([] if Path("/") in self._shown else [Path("/")])):
            arguments += ["--remount-ro", str(path)]
        return [*arguments, "--chdir", str(cwd)]

    def _hide(self, mounts: dict[Path, list[str]]) -> set[Path]:
        """A mount over a file is lost when the file is replaced, so its folder is rebuilt without it."""
        screens = {path.parent for path in self._private if self._access(path.parent) is not None}
        for folder in filter(Path.is_dir, screens):
            names = [path.name for path in self._private if path.parent == folder]
            entries = [entry for entry in folder.iterdir() if not any(_is_copy(entry.name, name) for name in names)]
            if len(entries) > _MAX_ENTRIES:
                raise no_sandbox(f"{folder} holds the gateway's files among too many others. Grant folders inside it")
            for entry in entries:
                bound = _bind(entry, bool(self._access(entry)))
                mounts.setdefault(entry, ["--symlink", os.readlink(entry)] if entry.is_symlink() else bound)
        if self._access(self._state.parent) is not None:
            screens.add(self._state)
        screens = set(filter(Path.is_dir, screens))
        for folder in screens:
            mounts[folder] = ["--tmpfs"]
            # A mount point cannot be renamed, which would carry the hidden files to a name that is not hidden.
            for parent in filter(self._access, folder.parents):
                mounts.setdefault(parent, _bind(parent, True))
        return screens

    def _access(self, path: Path) -> bool | None:
        """Whether it can be changed; None if it is out of sight."""
        for step in (path, *path.parents):
            if step in self._shown:
                return self._shown[step]
            if step == self._state:
                break
        return None


def _bind(path: Path, is_writable: bool) -> list[str]:
    return ["--bind" if is_writable else "--ro-bind", str(path)]


def _is_copy(name: str, private: str) -> bool:
    """The file itself, a draft or backup of it, or a variant such as `.env.local`."""
    return name.lstrip("#").startswith((private, f".{private}"))
