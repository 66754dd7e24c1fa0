"""Rate and concurrency limits. A rate is a bucket that holds its whole allowance and refills evenly."""

import math
from collections.abc import Callable, Iterator, Sequence
from time import monotonic
from typing import Final, NamedTuple, Protocol

from gateway.catalog.entries import Entry
from gateway.config.guards import Throttle
from gateway.config.problems import Location
from gateway.config.schema import Config
from gateway.config.units import Allowance
from gateway.policy.decision import Decision
from gateway.policy.filters import compile_globs
from gateway.ports import Caller

# The wait of a call that a limit on concurrency refuses.
TOO_MANY: Final = 1e300


class Limit(NamedTuple):
    location: Location
    # Who shares it, in a refusal's words.
    whose: str
    rate: Allowance | None
    concurrency: int | None
    # The caller, if it is theirs alone.
    owner: str = ""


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
        yield Limit(("callers", caller) if own_rate else at, f"the caller {caller}", rate, None, caller)
    if concurrency := own_concurrency or persona.concurrency:
        yield Limit(("callers", caller) if own_concurrency else at, f"the caller {caller}", None, concurrency, caller)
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


def has_own_limits(config: Config, caller: Caller) -> bool:
    throttles = (config.callers.get(caller.name), *map(config.personas.get, caller.persona.split("+")))
    return any(throttle and (throttle.rate_limit or throttle.concurrency) for throttle in throttles)


class Claim(NamedTuple):
    """What one call asks of one limit. A zero `cost` or `most` asks nothing of that kind."""

    limit: Limit
    # Seconds of refilling that it uses up, and how many the bucket holds.
    cost: float
    period: float
    # On this replica, with this call.
    running: int
    most: int


class SharedLimits(Protocol):
    is_working: bool

    async def take(self, claims: Sequence[Claim]) -> list[float] | None:
        """As `Throttles._take`, or None if it cannot say."""

    def counted(self, limit: Limit) -> None:
        """Its count of running calls has fallen."""

    def refund(self, claim: Claim) -> None: ...


class Throttles:
    """Both tables hold only limits that are in use now."""

    def __init__(self) -> None:
        self.shared: SharedLimits | None = None
        self.replicas: Callable[[], int] = lambda: 1
        self.running: dict[Limit, int] = {}
        self._full_at: dict[Limit, float] = {}

    @property
    def is_shared(self) -> bool:
        return self.shared is not None and self.shared.is_working

    async def enter(self, limits: list[Limit], *, is_charged: bool) -> Decision | None:
        """A denial, or else pair it with `leave`. A call that one limit refuses costs nothing of the others."""
        for limit in limits:
            if limit.concurrency:
                self.running[limit] = self.running.get(limit, 0) + 1
        claims = [self._claim(limit, is_charged) for limit in limits]
        try:
            waits = await self.shared.take(claims) if claims and self.shared and self.shared.is_working else None
        except BaseException:
            self.leave(limits)
            raise
        if not any(waits or ()):
            # Charged here too, so that losing Redis does not refill every bucket.
            own_waits = self._take([self._share_of(claim) for claim in claims])
            waits = waits or own_waits
        if not waits or not any(waits):
            return None
        self.leave(limits)
        return _denial(*max(zip(waits, limits, strict=True), key=lambda pair: pair[0]))

    def refund(self, limits: list[Limit]) -> None:
        for claim in (self._claim(limit, True) for limit in limits if limit.rate):
            if claim.limit in self._full_at:
                self._full_at[claim.limit] -= self._share_of(claim).cost
            if self.shared and self.shared.is_working:
                self.shared.refund(claim)

    def leave(self, limits: list[Limit]) -> None:
        for limit in limits:
            if limit.concurrency:
                self.running[limit] -= 1
                if not self.running[limit]:
                    del self.running[limit]
                if self.shared:
                    self.shared.counted(limit)

    def callers_with_spent_allowance(self) -> set[str]:
        return {limit.owner for limit in self._full_at}

    def maintain(self) -> None:
        now = monotonic()
        self._full_at = {limit: full_at for limit, full_at in self._full_at.items() if full_at > now}

    def _claim(self, limit: Limit, is_charged: bool) -> Claim:
        cost, period = (limit.rate.seconds / limit.rate.calls, limit.rate.seconds) if limit.rate else (0, 0)
        return Claim(limit, cost if is_charged else 0, period, self.running.get(limit, 0), limit.concurrency or 0)

    def _share_of(self, claim: Claim) -> Claim:
        """A share is at least one call. A caller's own limit is whole, as their calls then all come to one replica."""
        if claim.limit.owner or (parts := self.replicas()) == 1:
            return claim
        cost, most = claim.cost * parts, claim.most and max(claim.most // parts, 1)
        return Claim(claim.limit, cost, max(claim.period, cost), claim.running, most)

    def _take(self, claims: list[Claim]) -> list[float]:
        """How long each claim must wait. All are charged if none must."""
        now, charges, waits = monotonic(), {}, []
        for limit, cost, period, running, most in claims:
            wait = 0.0
            if cost:
                charges[limit] = max(self._full_at.get(limit, now), now) + cost
                wait = charges[limit] - now - period
            waits.append(TOO_MANY if running > most else wait if wait > 1e-6 else 0)
        if not any(waits):
            self._full_at |= charges
        return waits


def _denial(wait: float, limit: Limit) -> Decision:
    if limit.rate and wait < TOO_MANY:
        problem = f"Rate limit reached: {limit.whose} is limited to {limit.rate.text}"
        return Decision("deny", (*limit.location, "rate_limit"), f"{problem}. Retry in {math.ceil(wait)} s.")
    problem = f"Too many calls at once: {limit.whose} is limited to {limit.concurrency}"
    return Decision("deny", (*limit.location, "concurrency"), f"{problem}. Retry when one has finished.")
