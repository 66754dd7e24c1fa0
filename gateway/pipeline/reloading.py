"""Following the configuration and the lock as they change. A bad file leaves the old policy serving."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gateway.config.loading import Setup, load
from gateway.config.problems import SetupError
from gateway.config.schema import Config
from gateway.config.secrets import Secrets
from gateway.pipeline.in_force import PolicyInForce, locked_policy
from gateway.pipeline.pipeline import Pipeline
from gateway.telemetry.logs import mask_in_logs
from gateway.upstreams.server import Upstream

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.25
_EARLIER_SECRETS = 200
_MAX_DEPARTED = 10_000
_FIXED_AT_START = ("listen", "state_dir", "package_dir", "tls", "audit", "metrics", "cluster")

Fingerprint = list[tuple[int, int, int] | None]


class Reloader:
    def __init__(self, pipeline: Pipeline, new_upstream: Callable[[str, PolicyInForce], Upstream]) -> None:
        self.is_wanted = False
        self._pipeline = pipeline
        self._new_upstream = new_upstream
        self._tried = self._fingerprint()
        self._departed: dict[str, object] = {}

    async def follow(self) -> None:
        """Polling sees through a swapped symlink, and works on every file system."""
        seen = self._tried
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before, seen = seen, self._fingerprint()
            # Half a file can be valid and allow more, so a change must stand still before it is read.
            if seen == before and (seen != self._tried or self.is_wanted):
                self._tried, self.is_wanted = seen, False
                await self._reload(seen)

    async def _reload(self, seen: Fingerprint) -> None:
        pipeline, journal = self._pipeline, self._pipeline.recorder.journal
        old = pipeline.in_force.setup
        try:
            fresh, fixed = await asyncio.to_thread(_read_again, old)
            await self._forget_earlier_holders(fresh.setup.config)
            if self._fingerprint() != seen:
                return
            mask_in_logs(fresh.setup.secrets)
            upstreams = {name: self._new_upstream(name, fresh) for name in fresh.policy.catalog.offers}
            # This constructs new hooks, which can fail.
            pipeline.reconfigure(fresh, upstreams)
        except Exception as error:
            cause = old.secrets.mask(str(error) if isinstance(error, SetupError) else f"{old.path}: {error!r}")
            pipeline.config_error = cause[:4000]
            journal.event("reload", outcome="refused", cause=cause[:500])
            for line in cause.splitlines()[:20]:
                log.error("Not reloaded; the earlier policy still serves. %s", line)
            return
        self._note_departures(old.config, fresh.setup.config)
        pipeline.config_error = f"Restart the gateway to apply the change to {', '.join(fixed)}." if fixed else None
        journal.event("reload", outcome="ok", config=fresh.setup.digest)
        log.info("Reloaded %s. %s", old.path, pipeline.config_error or "")
        if fresh.setup.files != old.files:
            self._tried = self._fingerprint()

    def _note_departures(self, old: Config, new: Config) -> None:
        """What they stored is kept, as the edit may be a slip."""
        departed = {
            name: (holder.key, holder.key_sha256) for name, holder in old.callers.items() if name not in new.callers
        }
        earlier = [item for item in self._departed.items() if item[0] not in new.callers]
        self._departed = dict(earlier[-_MAX_DEPARTED:]) | departed
        self._pipeline.pool.end_callers(departed)

    async def _forget_earlier_holders(self, new: Config) -> None:
        """A name that comes back with another key is another person's."""
        for name in self._departed.keys() & new.callers.keys():
            if self._departed[name] != (new.callers[name].key, new.callers[name].key_sha256):
                # It brings in SQLAlchemy, which is slow to import.
                from gateway.pipeline.controls import Controls

                await Controls(self._pipeline.decisions.database, None, lambda: None).forget(name)

    def _fingerprint(self) -> Fingerprint:
        setup = self._pipeline.in_force.setup
        return [_stamp(path) for path in (setup.path, setup.lock_path, *setup.files)]


def _read_again(old: Setup) -> tuple[PolicyInForce, list[str]]:
    setup = load(old.path, credentials_for=old.credentials_for)
    if not setup.document.data:
        raise SetupError(f"{old.path} is empty. It is read again when it changes.")
    kept = {name: getattr(old.config, name) for name in _FIXED_AT_START}
    fixed = [name for name, value in kept.items() if getattr(setup.config, name) != value]
    # A secret that was rotated may still work, and may still be in what servers return.
    secrets = Secrets(
        [*dict.fromkeys(setup.secrets.given + old.secrets.given)][: len(setup.secrets.given) + _EARLIER_SECRETS]
    )
    return locked_policy(replace(setup, secrets=secrets, config=setup.config.model_copy(update=kept))), fixed


def _stamp(path: Path) -> tuple[int, int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
