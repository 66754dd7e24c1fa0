"""Asking several servers for their offers at once."""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from gateway.catalog.drift import version_objection
from gateway.catalog.lock import Lock, covers
from gateway.catalog.portable import Portable
from gateway.config.loading import Setup
from gateway.config.problems import Problem, SetupError
from gateway.config.supply import Spec
from gateway.locking.pins import unpinned
from gateway.locking.remedies import remedies
from gateway.locking.skill_texts import SkillTexts
from gateway.packages.installers import PackageError
from gateway.packages.registries import resolve
from gateway.packages.working_folder import is_packaged, tie_to_folder
from gateway.protocol.offer import Offer, Tree
from gateway.protocol.revisions import STATELESS
from gateway.protocol.text import printable
from gateway.sanitising.masking import mask
from gateway.store.state import open_state
from gateway.upstreams.failures import UpstreamFailure
from gateway.upstreams.server import Upstream
from gateway.upstreams.survey import survey

log = logging.getLogger(__name__)

# Which servers get a new tree of packages.
Resolving = Literal["none", "changed", "all"]

_AT_ONCE = 8
_STDERR_SHOWN = 10


async def survey_servers(
    setup: Setup,
    lock: Lock,
    names: Sequence[str],
    resolving: Resolving = "changed",
    *,
    is_patient: bool = False,
    texts: Mapping[str, SkillTexts] | None = None,
) -> dict[str, Offer | SetupError]:
    """One server's failure does not stop the others. With `is_patient`, each is given time to register more tools.

    Any `texts`, one for each server, are filled in.
    """
    state, portable, turns = open_state(setup.config), Portable(setup), asyncio.Semaphore(_AT_ONCE)

    def failed(*problems: Problem) -> SetupError:
        return SetupError("\n".join(printable(mask(setup.describe(problem))) for problem in problems))

    async def tree_for(name: str) -> Tree | None:
        settings, locked = setup.config.servers[name], lock.servers.get(name)
        if (spec := Spec.of(settings)) is None:
            return None
        if locked and covers(locked, settings) and resolving != "all":
            return locked.tree
        if resolving == "none":
            raise PackageError(f"{spec} is not locked. Run `{setup.command('lock')} {name}`")
        return await resolve(spec, scripts=settings.install_scripts, constraints=settings.constraints)

    async def ask(name: str) -> Offer | SetupError:
        locked = lock.servers.get(name)
        try:
            async with turns:
                if problems := await unpinned(name, setup.config.servers[name]):
                    return failed(*problems)
                _point_out_working_folder(name, setup)
                tree, stateless = await tree_for(name), locked is None or locked.protocol == STATELESS
                upstream = Upstream(name, setup, state, stateless=stateless, tree=tree)
                read_skills = texts[name].read if texts else None
                offer = await survey(upstream, lambda offer: is_patient or _lacks_tools(offer, locked), read_skills)
        except PackageError as error:
            return failed(Problem(("servers", name), f"{error}."))
        except UpstreamFailure as failure:
            last_words = [f"    {line}" for line in list(upstream.stderr)[-_STDERR_SHOWN:]]
            lines = [setup.describe(Problem(("servers", name), f"{failure}.")), *last_words]
            lines += remedies(upstream.settings, tree, upstream.stderr)
            return SetupError("\n".join(printable(mask(line)) for line in lines))
        if objection := version_objection(upstream.settings, None, offer.version):
            return failed(Problem(("servers", name, "version"), f"{objection}. Change one of the two."))
        return replace(portable.for_lock(offer), tree=tree)

    return dict(zip(names, await asyncio.gather(*map(ask, names)), strict=True))


def _lacks_tools(offer: Offer, locked: Offer | None) -> bool:
    expected = locked.named("tools").keys() - set(locked.late_tools or ()) if locked else set()
    return not offer.tools or not expected <= offer.named("tools").keys()


def _point_out_working_folder(name: str, setup: Setup) -> None:
    settings, directory = setup.config.servers[name], setup.directory
    # A sandbox hides the gateway's files, and `cwd` is the operator's own choice.
    is_default = not settings.sandbox and not settings.cwd and is_packaged(settings, directory)
    if is_default and (tie := tie_to_folder(settings, directory)):
        log.warning(
            "%s starts beside the configuration because of %r, so its tools may reach the gateway's files. "
            "Write full paths, or set `cwd`.",
            name,
            tie,
        )
