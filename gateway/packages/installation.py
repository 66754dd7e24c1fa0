"""A locked tree's place on disk."""

import asyncio
import hashlib
import platform
import secrets
import shutil
import sys
from pathlib import Path

from filelock import AsyncFileLock

from gateway.config.problems import SetupError, choose_from
from gateway.config.servers import Server
from gateway.config.supply import Spec
from gateway.packages.installers import PackageError
from gateway.packages.registries import CLIENTS, progress
from gateway.protocol.offer import Tree
from gateway.protocol.rawjson import encode
from gateway.store.state import StateDirectory


class Installation:
    def __init__(self, server: str, settings: Server, tree: Tree, state: StateDirectory) -> None:
        spec = Spec.of(settings)
        assert spec
        self._server, self._settings, self._spec, self._tree, self._state = server, settings, spec, tree, state
        self._client = CLIENTS[spec.registry]
        interpreter = (sys.base_prefix, sys.version_info[:2]) if spec.registry == "pypi" else None
        identity = encode([tree, settings.install_scripts, sys.platform, platform.machine(), interpreter])
        self.folder = state.packages / server / hashlib.sha256(identity).hexdigest()[:16]

    async def program(self) -> Path:
        """The server's program, installed first if need be."""
        try:
            if not self.folder.is_dir():
                await self._install()
            return await asyncio.to_thread(self._find_program)
        except SetupError as error:
            raise PackageError(str(error)) from None
        except OSError as error:
            raise PackageError(f"{error}. Check the folder's permissions and the disk") from None

    async def _install(self) -> None:
        """The folder appears whole or not at all."""
        home = self.folder.parent
        if home.is_relative_to(self._state.root):
            self._state.folder()
        home.mkdir(parents=True, exist_ok=True)
        with progress(f"Installing {self._spec} for {self._server}"):
            async with AsyncFileLock(home / "installing", run_in_executor=False):
                if self.folder.is_dir():
                    return
                try:
                    (draft := home / f"draft-{secrets.token_hex(4)}").mkdir()
                    await self._client.install(self._spec, self._tree, draft, self._settings.install_scripts)
                    draft.rename(self.folder)
                finally:
                    # Those of a process that was killed, too.
                    for left in list(home.glob("draft-*")):
                        await asyncio.to_thread(shutil.rmtree, left, ignore_errors=True)

    def _find_program(self) -> Path:
        folder, names = self._client.programs(self._spec, self._tree, self.folder)
        name = self._settings.bin or (names[0] if len(names) == 1 else self._spec.name.rpartition("/")[2])
        # `which` also finds the `.cmd` and `.exe` launchers of Windows.
        found = shutil.which(name, path=folder) if name in names else None
        if found is None:
            raise PackageError(f"{self._spec} has no program {name!r}. Name one in `bin`. {choose_from(name, names)}")
        return Path(found)
