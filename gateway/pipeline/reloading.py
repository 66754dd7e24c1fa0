"""Following the configuration and the lock as they change.

A file that is refused leaves the old policy serving, except that the credentials which it removes stop working.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from gateway.config.loading import Setup, digest_of, load
from gateway.config.narrowing import still_admitted, widening_cut
from gateway.config.problems import SetupError, dotted
from gateway.config.watching import Stamp, is_being_written, stamp_of
from gateway.pipeline.in_force import PolicyInForce, locked_policy
from gateway.pipeline.pipeline import Pipeline
from gateway.sanitising.masking import mask_secrets
from gateway.upstreams.server import Upstream

log = logging.getLogger(__name__)

# A file that is left open for writing this long is reported, and the keys that it no longer has stop working.
_LEFT_OPEN_SECONDS = 5
# A file system stamps files by a coarser clock than ours.
_CLOCK_SLACK_NS = 20_000_000
_FIXED_AT_START = ("listen", "state_dir", "package_dir", "tls", "audit", "metrics", "cluster")

Fingerprint = dict[Path, Stamp]


class Reloader:
    """Applies the files once they stand still. Polling sees through a swapped symlink, on every file system."""

    def __init__(self, pipeline: Pipeline, new_upstreams: Callable[[PolicyInForce], dict[str, Upstream]]) -> None:
        # Set by SIGHUP, with which an operator also vouches that the file is complete.
        self.is_wanted = False
        self._pipeline = pipeline
        self._new_upstreams = new_upstreams
        self._seen, self._seen_at = self._fingerprint(), time.monotonic()
        self._tried = self._as_read()
        self._reported_open: Fingerprint | None = None

    async def poll(self) -> None:
        before, self._seen = self._seen, self._fingerprint()
        seen = self._seen
        if seen != before:
            self._seen_at = time.monotonic()
        elif self.is_wanted or seen != self._tried:
            is_vouched_for, self.is_wanted = self.is_wanted, False
            # Half a file can be valid, and allow more than the whole.
            unfinished = None if is_vouched_for else next(filter(is_being_written, seen), None)
            if unfinished is None:
                self._tried = None
                await self._reload(seen, is_vouched_for)
            elif seen != self._reported_open and time.monotonic() - self._seen_at > _LEFT_OPEN_SECONDS:
                await self._refuse(f"{unfinished} is open for writing. It is read when it is closed, or on SIGHUP.")
                self._reported_open = seen

    async def _reload(self, seen: Fingerprint, is_vouched_for: bool) -> None:
        pipeline, old = self._pipeline, self._pipeline.in_force.setup
        try:
            fresh, fixed = await asyncio.to_thread(_read_again, old, is_vouched_for)
            if self._fingerprint() != seen:
                return
            upstreams = self._new_upstreams(fresh)
            fresh.hooks.construct(pipeline.in_force.hooks)
        except Exception as error:
            if self._fingerprint() == seen:
                await self._refuse(str(error) if isinstance(error, SetupError) else f"{old.path}: {error!r}")
                self._tried = seen
            return
        await pipeline.reconfigure(fresh, upstreams)
        self._tried = seen if fresh.setup.files == old.files else self._as_read()
        pipeline.config_error = f"Restart the gateway to apply the change to {', '.join(fixed)}." if fixed else None
        pipeline.keys_follow(fresh.setup.digest)
        pipeline.recorder.journal.event("reload", outcome="ok", config=fresh.setup.digest)
        log.info("Reloaded %s. %s", old.path, pipeline.config_error or "")

    async def _refuse(self, cause: str) -> None:
        pipeline = self._pipeline
        cause = mask_secrets(cause)
        pipeline.config_error = cause[:4000]
        for line in cause.splitlines()[:20]:
            log.error("Not reloaded; the earlier policy still serves. %s", line)
        ended = await self._end_removed_credentials()
        details = {"ended": ended[:100]} if ended else {}
        pipeline.recorder.journal.event("reload", outcome="refused", cause=cause[:500], **details)
        if ended:
            log.warning("Even so, these are refused until it is mended, as it changes them: %s", ", ".join(ended[:100]))

    async def _end_removed_credentials(self) -> list[str]:
        """The callers and issuers that were admitted until now, and no longer are."""
        pipeline, setup = self._pipeline, self._pipeline.in_force.setup
        before = pipeline.in_force.directory.config
        try:
            content = setup.path.read_bytes()
        except OSError:
            return []
        # Over stdio there are no keys, and the variables that hold them need not be set.
        if pipeline.keys_digest is None:
            return []
        if admitted := await asyncio.to_thread(still_admitted, setup, before, content):
            await pipeline.admit_only(admitted.config, admitted.suspended)
        pipeline.keys_follow(digest_of(content))
        after = pipeline.in_force.directory.config
        issuers = {issuer.label for issuer in before.oidc} - {issuer.label for issuer in after.oidc}
        return sorted(before.callers.keys() - after.callers.keys() | issuers)

    def _as_read(self) -> Fingerprint | None:
        """The files' present stamps, unless one may have changed since the configuration in force was read."""
        now, read_at = self._fingerprint(), self._pipeline.in_force.setup.read_at
        is_newer = any(read_at - _CLOCK_SLACK_NS < stamp[-1] < time.time_ns() for stamp in now.values() if stamp)
        return None if is_newer else now

    def _fingerprint(self) -> Fingerprint:
        setup = self._pipeline.in_force.setup
        return {path: stamp_of(path) for path in (setup.path, setup.lock_path, *setup.files)}


def _read_again(old: Setup, is_vouched_for: bool) -> tuple[PolicyInForce, list[str]]:
    setup = load(old.path, credentials_for=old.credentials_for)
    if not setup.document.data:
        raise SetupError(f"{old.path} is empty. It is read again when it changes.")
    if not is_vouched_for and (lacking := widening_cut(old, setup)):
        raise SetupError(
            f"{old.path} is only the start of the file in force, and without {dotted(filter(str, lacking))} it may "
            "allow more. If it is complete, send SIGHUP or add a comment at its end."
        )
    kept = {name: getattr(old.config, name) for name in _FIXED_AT_START}
    fixed = [name for name, value in kept.items() if getattr(setup.config, name) != value]
    secrets = setup.secrets.with_earlier(old.secrets)
    return locked_policy(replace(setup, secrets=secrets, config=setup.config.model_copy(update=kept))), fixed
