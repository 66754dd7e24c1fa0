"""Asking several servers for their offers at once."""

import asyncio
from collections.abc import Sequence

from gateway.catalog.drift import version_objection
from gateway.catalog.lock import Lock
from gateway.catalog.portable import Portable
from gateway.config.loading import Setup
from gateway.config.problems import Problem, SetupError
from gateway.protocol.offer import Offer
from gateway.protocol.revisions import STATELESS
from gateway.protocol.text import printable
from gateway.store.state import StateDirectory
from gateway.upstreams.failures import UpstreamFailure
from gateway.upstreams.server import Upstream
from gateway.upstreams.survey import survey

_AT_ONCE = 8
_STDERR_SHOWN = 10


async def survey_servers(setup: Setup, lock: Lock, names: Sequence[str]) -> dict[str, Offer | SetupError]:
    """One server's failure does not stop the others."""
    state, portable, turns = StateDirectory(setup.config.state_dir), Portable(setup), asyncio.Semaphore(_AT_ONCE)

    async def ask(name: str) -> Offer | SetupError:
        locked = lock.servers.get(name)
        upstream = Upstream(name, setup, state, stateless=locked is None or locked.protocol == STATELESS)
        try:
            async with turns:
                offer = await survey(upstream)
        except UpstreamFailure as failure:
            last_words = [f"    {line}" for line in list(upstream.stderr)[-_STDERR_SHOWN:]]
            lines = [setup.describe(Problem(("servers", name), f"{failure}.")), *last_words]
            return SetupError("\n".join(printable(setup.secrets.mask(line)) for line in lines))
        if objection := version_objection(upstream.settings, None, offer.version):
            return SetupError(
                setup.describe(Problem(("servers", name, "version"), f"{objection}. Change one of the two."))
            )
        return portable.for_lock(offer)

    return dict(zip(names, await asyncio.gather(*map(ask, names)), strict=True))
