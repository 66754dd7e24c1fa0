"""Limits kept in Redis, where every replica counts against the same allowance."""

import asyncio
import hashlib
import logging
from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.exceptions import RedisError

from gateway.background import wait_for
from gateway.cluster.members import Members
from gateway.config.problems import SetupError
from gateway.pipeline.throttles import Claim, Limit
from gateway.protocol.rawjson import encode

log = logging.getLogger(__name__)

_ANSWER_SECONDS = 1
_CONNECTIONS = 32
_MAX_LIMITS = 10_000
# Each replica writes its own count of running calls again within this, so that a lost write heals.
_COUNT_SECONDS = 60

# Gives each claim's wait, and charges all of them only if none has to wait. Only live replicas' counts are added up.
_TAKE = """
local own, others, claims = ARGV[1], cjson.decode(ARGV[2]), cjson.decode(ARGV[3])
local time = redis.call('TIME')
local now, waits, full_at, is_refused = time[1] + time[2] / 1e6, {}, {}, false
for at, claim in ipairs(claims) do
  local cost, period, running, most = unpack(claim)
  local wait = 0
  if cost > 0 then
    full_at[at] = math.max(tonumber(redis.call('GET', KEYS[at])) or now, now) + cost
    wait = full_at[at] - now - period
  end
  if most > 0 then
    for _, other in ipairs(others) do running = running + (redis.call('HGET', KEYS[at] .. ':n', other) or 0) end
    if running > most then wait = 1e308 end
  end
  is_refused = is_refused or wait > 1e-4
  waits[at] = tostring(wait > 1e-4 and wait or 0)
end
for at, claim in ipairs(is_refused and {} or claims) do
  if full_at[at] then
    redis.call('SET', KEYS[at], string.format('%.6f', full_at[at]), 'EX', math.ceil(full_at[at] - now))
  end
  if claim[4] > 0 then
    redis.call('HSET', KEYS[at] .. ':n', own, claim[3])
    redis.call('EXPIRE', KEYS[at] .. ':n', ARGV[4])
  end
end
return waits
"""
_REFUND = "if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('INCRBYFLOAT', KEYS[1], -ARGV[1]) end"


class RedisLimits:
    def __init__(self, url: str, members: Members, cluster_key: bytes) -> None:
        try:
            pool = BlockingConnectionPool.from_url(url, max_connections=_CONNECTIONS)
            # An unknown option shows only now.
            pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, RedisError):
            raise SetupError(
                "`cluster.redis` is malformed, or has an unknown option. "
                "Write it like redis://:password@host:6379/0, or with rediss:// for TLS."
            ) from None
        self.is_working = True
        self._redis = Redis.from_pool(pool)
        self._take = self._redis.register_script(_TAKE)
        self._members = members
        self._key_of = lru_cache(maxsize=_MAX_LIMITS)(
            lambda limit: "wicket:" + hashlib.sha256(cluster_key + repr(limit).encode()).hexdigest()[:24]
        )
        self._fallen: set[Limit] = set()
        self._refunds: list[Claim] = []
        self._has_news = asyncio.Event()

    async def take(self, claims: Sequence[Claim]) -> list[float] | None:
        own, others = self._members.own.id, list(self._members.others)
        arguments = own, encode(others), encode([claim[1:] for claim in claims]), _COUNT_SECONDS
        waits = await self._attempt(self._take([self._key_of(claim.limit) for claim in claims], arguments))
        return waits and [float(wait) for wait in waits]

    def counted(self, limit: Limit) -> None:
        self._fallen.add(limit)
        self._has_news.set()

    def refund(self, claim: Claim) -> None:
        self._refunds.append(claim)
        self._has_news.set()

    async def follow(self, running: Mapping[Limit, int]) -> None:
        """Writes what calls have given back, and finds out when Redis returns."""
        while True:
            counts, refunds = self._fallen | running.keys(), self._refunds
            self._fallen, self._refunds = set(), []
            self._has_news.clear()
            batch = self._redis.pipeline(transaction=False)
            # A write, as a full or read-only Redis still answers a ping.
            batch.set(self._key_of(None), 1, ex=_COUNT_SECONDS)
            for limit in counts:
                key = f"{self._key_of(limit)}:n"
                batch.hset(key, self._members.own.id, str(running.get(limit, 0)))
                batch.expire(key, _COUNT_SECONDS)
            for claim in refunds:
                batch.eval(_REFUND, 1, self._key_of(claim.limit), claim.cost)
            if await self._attempt(batch.execute()) is None:
                self._fallen.update(islice(counts, _MAX_LIMITS))
                await asyncio.sleep(_ANSWER_SECONDS)
                continue
            if not self.is_working:
                log.warning("Redis can be used again")
            self.is_working = True
            with suppress(TimeoutError):
                await wait_for(self._has_news.wait(), _ANSWER_SECONDS)

    async def close(self) -> None:
        await self._redis.aclose()

    async def _attempt(self, work: Awaitable[Any]) -> Any:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                return await work
        except (RedisError, OSError) as error:
            if self.is_working:
                log.error(
                    "Cannot use Redis (%s); each replica enforces its share of a limit", str(error) or "no answer"
                )
            self.is_working = False
            return None
