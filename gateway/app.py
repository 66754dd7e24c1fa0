"""The one place where things are wired together."""

import asyncio
import importlib
import logging
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from gateway.audit.journal import Journal
from gateway.audit.recording import recording
from gateway.background import Background
from gateway.config.loading import Setup
from gateway.config.schema import Config
from gateway.pipeline.in_force import PolicyInForce, locked_policy
from gateway.pipeline.pipeline import Pipeline
from gateway.pipeline.record import Recorder
from gateway.pipeline.reloading import Reloader
from gateway.pipeline.status import status_of
from gateway.ports import Caller
from gateway.process import reload_on_hangup, stop_on_signal, tune_process
from gateway.protocol.revisions import STATELESS
from gateway.store.presence import Presence
from gateway.store.state import StateDirectory, open_state
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.tracing import tracing_if_wanted
from gateway.upstreams.holder import Holder, OutOfReach
from gateway.upstreams.lost_state_file import LostStateFile
from gateway.upstreams.server import Upstream

if TYPE_CHECKING:
    from gateway.audit.shipping import Shipper
    from gateway.cluster.replica import Replica

log = logging.getLogger(__name__)

_TICK_SECONDS = 1


@dataclass
class Gateway:
    pipeline: Pipeline
    reloader: Reloader
    shipper: "Shipper | None"
    # Each is run once a second.
    chores: list[Callable[[], None]] = field(default_factory=list)


@asynccontextmanager
async def running(
    in_force: PolicyInForce, serving: str, state: StateDirectory | None = None, replica: "Replica | None" = None
) -> AsyncIterator[Gateway]:
    """`serving` tells `wicket status` how hosts reach this process."""
    setup = in_force.setup
    in_force.hooks.construct()
    state = state or open_state(setup.config)
    in_force.start_masking(state.key("secret.key"))
    with ExitStack() as stack:
        tracing = stack.enter_context(tracing_if_wanted(is_http="://" in serving))
        journal, shipper = stack.enter_context(recording(state, setup.config.audit))
        presence = Presence(state)
        stack.callback(presence.close)

        def new_upstream(name: str, source: PolicyInForce) -> Upstream:
            locked = source.lock.servers[name]
            holder = _holder_of(name, source.setup.config, replica)
            return Upstream(
                name,
                source.setup,
                state,
                stateless=locked.protocol == STATELESS,
                tree=locked.tree,
                holder=holder,
                record_event=journal.event,
            )

        upstreams = {name: new_upstream(name, in_force) for name in in_force.policy.catalog.offers}

        def status() -> dict[str, Any]:
            return {"pid": os.getpid(), "serving": serving, **status_of(pipeline)}

        pipeline = Pipeline(in_force, upstreams, Recorder(journal, Metrics(status), in_force, tracing), state)
        gateway = Gateway(
            pipeline, Reloader(pipeline, new_upstream), shipper, [pipeline.maintain, lambda: presence.publish(status())]
        )
        presence.publish(status())
        gateway.chores.append(pipeline.watch.drift.standing.sync)
        background = Background()
        background.start(_tick(gateway.chores))
        background.start(_keep_journal(journal))
        background.start(gateway.reloader.follow())
        background.start(pipeline.decisions.follow())
        try:
            yield gateway
        finally:
            await background.stop()
            await pipeline.close()


async def serve_http(setup: Setup, started: Callable[[str], object]) -> None:
    """Until a signal. `started` is given the gateway's address."""
    from gateway.audit.forwarding import Forwarder
    from gateway.audit.queries import AuditQueries
    from gateway.audit.upkeep import Upkeep
    from gateway.audit.verify import verify
    from gateway.dashboard.review import Review
    from gateway.dashboard.site import build_scrape_site, build_site
    from gateway.hosts.front import Front
    from gateway.hosts.listener import Listener, tls_context
    from gateway.hosts.sign_in import SignIn
    from gateway.store.index import open_index

    config, in_force, stop = setup.config, locked_policy(setup), stop_on_signal()
    listeners = [Listener(config.listen, tls_context(config.tls) if config.tls else None, "listen")]
    if config.metrics.listen:
        listeners.append(Listener(config.metrics.listen, None, "metrics.listen"))
    _load_sdk()
    state = open_state(config)
    replica = _new_replica(config, state) if config.cluster else None
    async with AsyncExitStack() as stack:
        if replica:
            stack.callback(replica.close)
        # Around the journal, so that its first and last records are sent too.
        forwarders = [stack.enter_context(closing(Forwarder(state, target))) for target in set(config.audit.forward)]
        gateway = await stack.enter_async_context(running(in_force, listeners[0].url, state, replica))
        pipeline, index = gateway.pipeline, stack.enter_context(closing(open_index(state)))
        upkeep = Upkeep(state, config.audit, pipeline.recorder.journal)
        stack.push_async_callback(asyncio.to_thread, upkeep.close)
        followers: list[Upkeep | Forwarder | Shipper] = [upkeep, *forwarders, *filter(None, [gateway.shipper])]
        pipeline.recorder.metrics.is_audit_followed = lambda: all(item.is_working for item in followers)
        if gateway.shipper:
            gateway.shipper.may_remove = lambda: all(item.is_working for item in forwarders)
        pipeline.listening_at = listeners[0].url
        await pipeline.decisions.refresh()
        sign_in = SignIn(pipeline)
        review = Review(index, AuditQueries(index, state), partial(verify, state, pipeline.recorder.journal.key))
        front = Front(pipeline, sign_in, build_site(pipeline, sign_in, review, replica))
        gateway.chores.append(front.maintain)
        if replica:
            stack.push_async_callback(replica.leave)
            await replica.join(pipeline, front)
            gateway.chores.append(replica.maintain)
        else:
            writers = stack.enter_context(closing(LostStateFile(state, pipeline.pool.lost_state)))
            pipeline.pool.on_change = writers.save_soon
        listeners[0].start(front, config.limits)
        pipeline.pool.warm_up()
        pipeline.on_reload.append(pipeline.pool.warm_up)
        reload_on_hangup(gateway.reloader, stop)
        tune_process()
        if config.metrics.listen:
            listeners[1].start(build_scrape_site(pipeline), config.limits)
            log.info("Metrics are at %s/metrics", listeners[1].url)
        started(listeners[0].url)
        await stop.wait()
        log.info("Stopping; calls in flight have %g s to finish", config.limits.drain)
        pipeline.begin_stopping()
        if replica:
            await asyncio.gather(replica.hand_over(), listeners[0].turn_away())
        await asyncio.gather(front.end_streams(), *(listener.stop() for listener in listeners))
        if replica:
            await replica.finish_calls()


async def serve_stdio(setup: Setup, caller: Caller, only_server: str | None) -> None:
    from gateway.hosts import stdio

    in_force, stop = locked_policy(setup), stop_on_signal()
    async with running(in_force, f"stdio, as {caller.persona}") as gateway:
        tune_process()
        reload_on_hangup(gateway.reloader, stop)
        await stdio.serve_stdio(gateway.pipeline, caller, only_server, stop)


def _new_replica(config: Config, state: StateDirectory) -> "Replica":
    # First, as it says what to do if the drivers are not installed.
    importlib.import_module("gateway.store.postgres")
    from gateway.cluster.replica import Replica

    return Replica(config, state)


def _holder_of(server: str, config: Config, replica: "Replica | None") -> Holder | None:
    held_to = config.servers[server].held_to
    if not config.cluster or held_to is None or held_to == config.cluster.replica_name:
        return None
    return replica.holder_of(server, held_to, config.limits.reply_size) if replica else OutOfReach(held_to)


async def _tick(chores: list[Callable[[], None]]) -> None:
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        for chore in chores:
            try:
                chore()
            except Exception:
                log.exception("A periodic task failed")


async def _keep_journal(journal: Journal) -> None:
    while True:
        await asyncio.sleep(_TICK_SECONDS)
        await journal.maintain()


def _load_sdk() -> None:
    """It takes about a second, which no call should have to wait for."""
    importlib.import_module("mcp")
