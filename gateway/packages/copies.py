"""A caller's own copy of an installed tree, so that what a server keeps inside its package is that caller's alone."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from gateway.packages.manifest import Manifest, is_code


def own_copy(tree: Path, home: Path, inherited: Path | None = None) -> Path:
    """The copy of `tree` to run, among the numbered copies in `home`.

    A new one is made when the packages change, and is given the data of the one before, or else of the tree
    `inherited`. The one before stays as it is, since a process may still be running it.
    """
    manifest = Manifest.read(tree)
    if manifest is None:
        raise FileNotFoundError(f"{tree} has lost its list of files")
    with FileLock(home / "copying"):
        latest = max(home.glob("[0-9]*-*"), key=_number, default=None)
        earlier = latest or inherited
        # Without a list of its own, whatever is not in the new tree counts as data.
        was = (earlier and Manifest.read(earlier)) or manifest
        changes = was.changes(earlier) if earlier else []
        is_intact = not any(was.files[name].is_linked for name in changes if name in was.files)
        if latest and latest.name.endswith(tree.name) and is_intact:
            return latest
        shutil.rmtree(draft := home / "draft", ignore_errors=True)
        _copy_tree(tree, draft, manifest)
        if earlier:
            _carry_data(earlier, draft, changes, was.digests(), manifest.digests())
        return draft.rename(home / f"{_number(latest) + 1 if latest else 1}-{tree.name}")


def _number(copy: Path) -> int:
    return int(copy.name.partition("-")[0])


def _copy_tree(tree: Path, draft: Path, manifest: Manifest) -> None:
    """Most of a tree is its dependencies' code. Linking that keeps a copy small and quick to make."""
    linked = {os.path.join(tree, *name.split("/")) for name, file in manifest.files.items() if file.is_linked}

    def link_or_copy(source: str, target: str) -> None:
        if source in linked or source.endswith(".pyc"):
            # `package_dir` may be on another file system.
            with suppress(OSError):
                os.link(source, target)
                return
        shutil.copy2(source, target)

    shutil.copytree(tree, draft, symlinks=True, copy_function=link_or_copy)


def _carry_data(earlier: Path, draft: Path, changes: list[str], was: dict[str, str], now: dict[str, str]) -> None:
    """Code stays behind, so that what runs is what was locked. So does a file that the new packages ship otherwise."""
    for name in changes:
        source, target = earlier / name, draft / name
        is_blocked = target.is_dir() or any(parent.as_posix() in now for parent in Path(name).parents)
        if source.is_file() and was.get(name) == now.get(name) and not is_blocked and not is_code(name, source.stat()):
            target.parent.mkdir(parents=True, exist_ok=True)
            # It may be a link to the installed tree's file, which must not be written through.
            target.unlink(missing_ok=True)
            shutil.copy2(source, target, follow_symlinks=False)
