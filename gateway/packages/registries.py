"""What is asked of a registry, whichever it is."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Protocol

from gateway.config.supply import Registry, Spec
from gateway.packages import npm, pypi
from gateway.protocol.offer import Tree

log = logging.getLogger(__name__)

_REMINDER_SECONDS = 10


class Client(Protocol):
    async def newest_version(self, spec: Spec, scratch: Path) -> str: ...

    def version_order(self, version: str) -> Any:
        """A key that sorts versions from the oldest to the newest."""

    async def resolve(self, spec: Spec, scratch: Path, scripts: bool, constraints: tuple[str, ...]) -> Tree: ...

    async def install(self, spec: Spec, tree: Tree, folder: Path, scripts: bool) -> None: ...

    def programs(self, spec: Spec, tree: Tree, folder: Path) -> tuple[Path, list[str]]:
        """Where an installed tree keeps programs, and the names of the package's own."""

    def own_files(self, spec: Spec, folder: Path) -> set[str]:
        """The paths in an installed tree that are the package's own, as against its dependencies'."""

    def receipts(self, folder: Path) -> list[Path]:
        """The files that the installer writes last."""


CLIENTS: dict[Registry, Client] = {"npm": npm, "pypi": pypi}


async def pinned(spec: Spec) -> Spec:
    """The newest version that `spec` allows."""
    if spec.is_exact:
        return spec
    with TemporaryDirectory() as scratch:
        return spec.at(await CLIENTS[spec.registry].newest_version(spec, Path(scratch)))


async def resolve(spec: Spec, *, scripts: bool, constraints: tuple[str, ...]) -> Tree:
    with TemporaryDirectory() as scratch, progress(f"Resolving {spec}"):
        return await CLIENTS[spec.registry].resolve(spec, Path(scratch).resolve(), scripts, constraints)


@contextmanager
def progress(doing: str) -> Iterator[None]:
    began = time.monotonic()

    async def remind() -> None:
        while True:
            await asyncio.sleep(_REMINDER_SECONDS)
            log.info("%s: %.0f s so far", doing, time.monotonic() - began)

    log.info("%s", doing)
    reminder = asyncio.create_task(remind())
    try:
        yield
    finally:
        reminder.cancel()
    log.info("%s: done in %.1f s", doing, time.monotonic() - began)
