"""Rate and concurrency limits. A rate is a bucket that holds its whole allowance and refills evenly."""

import math
from collections.abc import Iterator
from time import monotonic
from typing import NamedTuple

from gateway.catalog.entries import Entry
from gateway.config.guards import Throttle
from gateway.config.problems import Location
from gateway.config.schema import Config
from gateway.config.units import Allowance
from gateway.policy.decision import Decision
from gateway.policy.filters import compile_globs


class Limit(NamedTuple):
    location: Location
    # Who shares it, in a refusal's words.
    whose: str
    rate: Allowance | None
    concurrency: int | None


def has_limits(config: Config) -> bool:
    personas, servers = config.personas.values(), config.servers.values()
    tools = (tool for server in servers for tool in server.tools.values())
    everyone: list[Throttle] = [
        *config.callers.values(),
        *personas,
        *(persona.together for persona in personas),
        *servers,
        *tools,
    ]
    return any(throttle.rate_limit or throttle.concurrency for throttle in everyone)


def limits_on(config: Config, caller: str, persona_name: str, server: str, entry: Entry | None) -> Iterator[Limit]:
    persona, settings, holder = config.personas[persona_name], config.servers[server], config.callers.get(caller)
    at: Location = ("personas", persona_name)
    own_rate, own_concurrency = (holder.rate_limit, holder.concurrency) if holder else (None, None)
    if rate := own_rate or persona.rate_limit:
        yield Limit(("callers", caller) if own_rate else at, f"the caller {caller}", rate, None)
    if concurrency := own_concurrency or persona.concurrency:
        yield Limit(("callers", caller) if own_concurrency else at, f"the caller {caller}", None, concurrency)
    shared: list[tuple[Location, str, Throttle]] = [
        ((*at, "together"), f"the persona {persona_name}", persona.together),
        (("servers", server), f"the server {server}", settings),
    ]
    for glob, tool in settings.tools.items():
        if entry and entry.kind == "tools" and compile_globs([glob]).match(entry.name):
            shared.append((("servers", server, "tools", glob), f"the tool {entry.exposed}", tool))
    for location, whose, throttle in shared:
        if throttle.rate_limit or throttle.concurrency:
            yield Limit(location, whose, throttle.rate_limit, throttle.concurrency)


class Throttles:
    """Both tables hold only limits that are in use now."""

    def __init__(self) -> None:
        self._full_at: dict[Limit, float] = {}
        self._running: dict[Limit, int] = {}

    def enter(self, limits: list[Limit], *, is_charged: bool) -> Decision | None:
        """A denial, or else pair it with `leave`. A call that one limit refuses costs nothing of the others."""
        now, charges, refusals = monotonic(), {}, []
        for limit in limits:
            if limit.concurrency and self._running.get(limit, 0) >= limit.concurrency:
                problem = f"Too many calls at once: {limit.whose} is limited to {limit.concurrency}"
                return Decision("deny", (*limit.location, "concurrency"), f"{problem}. Retry when one has finished.")
            if limit.rate and is_charged:
                charges[limit] = max(self._full_at.get(limit, now), now) + limit.rate.seconds / limit.rate.calls
                if (wait := charges[limit] - now - limit.rate.seconds) > 1e-6:
                    problem = f"Rate limit reached: {limit.whose} is limited to {limit.rate.text}"
                    refusals.append(
                        (
                            wait,
                            Decision(
                                "deny", (*limit.location, "rate_limit"), f"{problem}. Retry in {math.ceil(wait)} s."
                            ),
                        )
                    )
        if refusals:
            return max(refusals, key=lambda refusal: refusal[0])[1]
        self._full_at |= charges
        for limit in limits:
            self._running[limit] = self._running.get(limit, 0) + 1
        return None

    def refund(self, limits: list[Limit]) -> None:
        for limit in limits:
            if limit.rate and limit in self._full_at:
                self._full_at[limit] -= limit.rate.seconds / limit.rate.calls

    def leave(self, limits: list[Limit]) -> None:
        for limit in limits:
            self._running[limit] -= 1
            if not self._running[limit]:
                del self._running[limit]

    def maintain(self) -> None:
        now = monotonic()
        self._full_at = {limit: full_at for limit, full_at in self._full_at.items() if full_at > now}
