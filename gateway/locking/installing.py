"""Installing what the lock holds, without running it."""

import asyncio
from collections.abc import Sequence

from gateway.catalog.lock import covers, read_lock
from gateway.config.loading import Setup
from gateway.config.problems import Problem, SetupError
from gateway.config.supply import Spec
from gateway.packages.changes import ChangedTrees
from gateway.packages.installation import Installation
from gateway.packages.installers import PackageError
from gateway.protocol.text import printable
from gateway.recipes.applying import with_recipes
from gateway.store.state import open_state


async def install_servers(setup: Setup, names: Sequence[str]) -> None:
    """One server's failure does not stop the others."""
    lock, state = read_lock(setup.lock_path), open_state(setup.config)
    setup = with_recipes(setup, lock.recipes)

    async def install(name: str) -> Problem | None:
        settings, locked = setup.config.servers[name], lock.servers.get(name)
        try:
            if locked and locked.tree and covers(locked, settings):
                await Installation(name, settings, locked.tree, state, ChangedTrees(name)).program()
            elif spec := Spec.of(settings):
                raise PackageError(f"{spec} is not locked. Run `{setup.command('lock')} {name}`")
        except PackageError as error:
            return Problem(("servers", name), f"{error}.")
        return None

    if problems := list(filter(None, await asyncio.gather(*map(install, names)))):
        raise SetupError("\n".join(printable(setup.describe(problem)) for problem in problems))
