"""Replicas tell each other of drift, so that it outlasts the one that saw it, and ends when any sees a match."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec

from gateway.pipeline.standing_drift import StandingDrift
from gateway.store.drift import Sighting

_POLL_SECONDS = 2


class DriftSharing:
    """Asks the other replicas when they last looked at each server, and fetches what is newer than is known here."""

    def __init__(self, standing: StandingDrift, ask_others: Callable[..., Awaitable[dict[str, Any]]]) -> None:
        self.answers: dict[str, Callable[..., Any]] = {
            "looked": lambda: {server: sighting.at for server, sighting in standing.sightings.items()},
            "sighting": lambda server: standing.sightings.get(server),
        }
        self._standing = standing
        self._ask_others = ask_others

    async def follow(self) -> None:
        while True:
            await self._catch_up()
            await asyncio.sleep(_POLL_SECONDS)

    async def _catch_up(self) -> None:
        times, own = (await self._ask_others("looked")).values(), self._standing.sightings
        newer = {
            name for looked in filter(None, times) for name, at in looked.items() if at > own.get(name, Sighting()).at
        }
        for server in newer:
            for answer in filter(None, (await self._ask_others("sighting", server=server)).values()):
                self._standing.adopt(server, msgspec.convert(answer, Sighting))
