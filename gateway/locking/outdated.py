"""Finding the servers whose packages have newer versions."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gateway.config.loading import Setup
from gateway.config.servers import Server
from gateway.config.supply import Spec
from gateway.packages.installers import PackageError
from gateway.packages.registries import CLIENTS, pinned
from gateway.packages.runners import find_runs

_AT_ONCE = 8


@dataclass(frozen=True)
class Release:
    """A server's package, with either the registry's newer version or the reason that it could not be asked."""

    server: str
    package: str
    current: str
    newest: str | None = None
    error: str | None = None


async def newer_releases(setup: Setup, names: Sequence[str]) -> list[Release]:
    turns = asyncio.Semaphore(_AT_ONCE)

    async def ask(server: str, spec: Spec) -> Release | None:
        order = CLIENTS[spec.registry].version_order
        try:
            async with turns:
                newest = (await pinned(replace(spec, wanted=""))).version
            is_newer = order(newest) > order(spec.version)
        except (PackageError, ValueError) as error:
            return Release(server, spec.name, spec.version, error=str(error))
        return Release(server, spec.name, spec.version, newest) if is_newer else None

    asked = (ask(name, spec) for name in names for spec in _packages(setup.config.servers[name]) if spec.is_exact)
    return list(filter(None, await asyncio.gather(*asked)))


def _packages(settings: Server) -> Iterator[Spec]:
    if spec := Spec.of(settings):
        yield spec
    for run in find_runs([settings.command, *settings.args] if settings.command else []):
        yield from (fetched.spec for fetched in (run.package, *run.extras) if fetched.spec)
