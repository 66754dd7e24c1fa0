"""A locked tree's place on disk."""

import asyncio
import hashlib
import os
import platform
import secrets
import shutil
import sys
from datetime import UTC, datetime
from pathlib import Path

from filelock import AsyncFileLock

from gateway.config.problems import SetupError, choose_from
from gateway.config.servers import Server
from gateway.config.supply import Spec
from gateway.packages.changes import ChangedTrees, changes_in
from gateway.packages.installers import PackageError
from gateway.packages.manifest import Manifest
from gateway.packages.registries import CLIENTS, progress
from gateway.protocol.offer import Tree
from gateway.protocol.rawjson import encode
from gateway.store.state import StateDirectory

_NAME_LENGTH = 16
_SET_ASIDE = ".changed-"


class Installation:
    """One locked tree of one server, kept as it was installed."""

    def __init__(self, server: str, settings: Server, tree: Tree, state: StateDirectory, changed: ChangedTrees) -> None:
        spec = Spec.of(settings)
        assert spec
        self._server, self._settings, self._spec, self._tree, self._state = server, settings, spec, tree, state
        self._client = CLIENTS[spec.registry]
        interpreter = (sys.base_prefix, sys.version_info[:2]) if spec.registry == "pypi" else None
        identity = encode([tree, settings.install_scripts, sys.platform, platform.machine(), interpreter])
        self.folder = state.packages / server / hashlib.sha256(identity).hexdigest()[:_NAME_LENGTH]
        self._changed = changed
        self._reported: set[Path] = set()

    @property
    def is_writable(self) -> bool:
        return os.access(self.folder, os.W_OK)

    def set_aside(self) -> Path | None:
        """The last tree of these packages that was found changed."""
        return max(self.folder.parent.glob(f"{self.folder.name}{_SET_ASIDE}*"), default=None)

    async def program(self) -> Path:
        """The server's program. Its tree is installed first if it is missing, and again if it has changed."""
        try:
            if not await asyncio.to_thread(self._is_usable):
                self._reported.discard(self.folder)
                await self._install()
            return await asyncio.to_thread(self._find_program)
        except SetupError as error:
            raise PackageError(str(error)) from None
        except OSError as error:
            raise PackageError(f"{error}. Check the folder's permissions and the disk") from None
        finally:
            await self._report_changes()

    def _is_usable(self) -> bool:
        """A tree that cannot be written cannot be replaced either, so a change in it is only reported."""
        if not self.folder.is_dir():
            return False
        if not self.is_writable:
            return True
        if changes_in(self.folder):
            return False
        if Manifest.read(self.folder) is None:
            self._list_files(self.folder)
        return True

    async def _report_changes(self) -> None:
        """Of every version that was ever installed, as an upgrade leaves data behind in the tree before."""
        trees = {tree for tree in self.folder.parent.glob("[0-9a-f]" * _NAME_LENGTH + "*") if tree.is_dir()}
        for tree in sorted(trees ^ self._reported):
            await self._changed.check(tree)
        self._reported = trees

    async def _install(self) -> None:
        """The folder appears whole or not at all. One that was there is renamed, with all that it holds."""
        home = self.folder.parent
        if home.is_relative_to(self._state.root):
            self._state.folder()
        home.mkdir(parents=True, exist_ok=True)
        with progress(f"Installing {self._spec} for {self._server}"):
            async with AsyncFileLock(home / "installing", run_in_executor=False):
                if await asyncio.to_thread(self._is_usable):
                    return
                try:
                    (draft := home / f"draft-{secrets.token_hex(4)}").mkdir()
                    await self._client.install(self._spec, self._tree, draft, self._settings.install_scripts)
                    await asyncio.to_thread(self._list_files, draft)
                    if self.folder.exists():
                        self.folder.rename(f"{self.folder}{_SET_ASIDE}{datetime.now(UTC):%Y%m%dT%H%M%S.%f}")
                    draft.rename(self.folder)
                finally:
                    # Those of a process that was killed, too.
                    for left in list(home.glob("draft-*")):
                        await asyncio.to_thread(shutil.rmtree, left, ignore_errors=True)

    def _list_files(self, tree: Path) -> None:
        """Code that a server has rewritten once is not linked again, or each start would spoil the tree anew."""
        unlinked = set[str]()
        if earlier := Manifest.read(self.folder):
            unlinked.update(earlier.changes(self.folder))
            unlinked.update(name for name, file in earlier.files.items() if not file.is_linked)
        Manifest.of(tree, self._client.own_files(self._spec, tree), unlinked).write(tree)

    def _find_program(self) -> Path:
        folder, names = self._client.programs(self._spec, self._tree, self.folder)
        name = self._settings.bin or (names[0] if len(names) == 1 else self._spec.name.rpartition("/")[2])
        # `which` also finds the `.cmd` and `.exe` launchers of Windows.
        found = shutil.which(name, path=folder) if name in names else None
        if found is None:
            raise PackageError(f"{self._spec} has no program {name!r}. Name one in `bin`. {choose_from(name, names)}")
        return Path(found)
