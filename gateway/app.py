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

from gateway.audit.recording import recording
from gateway.background import Background
from gateway.config.loading import Setup
from gateway.config.problems import Problem, SetupError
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
from gateway.upstreams.failures import Unavailable
from gateway.upstreams.holder import Holder, OutOfReach
from gateway.upstreams.lost_state_file import LostStateFile
from gateway.upstreams.server import Upstream

if TYPE_CHECKING:
    from gateway.audit.shipping import Shipper
    from gateway.cluster.replica import Replica

log = logging.getLogger(__name__)

_TICK_SECONDS = 1
# How soon a changed file or a new block is noticed.
_POLL_SECONDS = 0.25


@dataclass
class Gateway:
    """What runs in every gateway process, however hosts reach it."""

    pipeline: Pipeline
    reloader: Reloader
    shipper: "Shipper | None"
    loops: Background = field(default_factory=Background)

    def repeat(self, name: str, step: Callable[[], object], seconds: float = _TICK_SECONDS) -> None:
        self.loops.start(self.pipeline.supervisor.repeat(name, seconds, step))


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

        new_upstreams = partial(_upstreams_of, state=state, replica=replica, record_event=journal.event)
        upstreams = new_upstreams(in_force)

        def status() -> dict[str, Any]:
            return {"pid": os.getpid(), "serving": serving, "file": setup.path.name, **status_of(pipeline)}

        pipeline = Pipeline(in_force, upstreams, Recorder(journal, Metrics(status), in_force, tracing), state)
        gateway = Gateway(pipeline, Reloader(pipeline, new_upstreams), shipper)

        def publish() -> None:
            presence.publish(status())

        publish()
        pipeline.on_applied.append(publish)
        gateway.repeat("reloading", gateway.reloader.poll, _POLL_SECONDS)
        gateway.repeat("blocks and approvals", pipeline.poll_decisions, _POLL_SECONDS)
        gateway.repeat("connections and limits", pipeline.maintain)
        gateway.repeat("drift", pipeline.watch.drift.standing.sync)
        gateway.repeat("the journal", journal.maintain)
        gateway.repeat("status", publish)
        try:
            yield gateway
        finally:
            await gateway.loops.stop()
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
        pipeline.audit_failures = lambda: [failure for item in followers if (failure := item.failure)]
        if gateway.shipper:
            gateway.shipper.may_remove = lambda: all(item.is_working for item in forwarders)
        pipeline.listening_at = listeners[0].url
        await pipeline.poll_decisions()
        sign_in = SignIn(pipeline)
        review = Review(index, AuditQueries(index, state), partial(verify, state, pipeline.recorder.journal.key))
        front = Front(pipeline, sign_in, build_site(pipeline, sign_in, review, replica))
        gateway.repeat("ending idle and expired sessions", front.maintain)
        if replica:
            stack.push_async_callback(replica.leave)
            await replica.join(pipeline, front)
            gateway.repeat("servers held for other replicas", replica.maintain)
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


async def rehearse(in_force: PolicyInForce) -> list[Problem]:
    """Builds what `serve` builds, but starts and stores nothing.

    Raises what would keep the gateway from starting, and returns what would fail only one server or issuer.
    """
    from gateway.hosts.listener import tls_context

    setup, problems = in_force.setup, []
    config, lacking_variables = setup.config, {problem.location[:2] for problem in setup.unset}
    in_force.hooks.construct()
    if config.tls:
        tls_context(config.tls)
    if config.cluster:
        _load_cluster_drivers()
    state = open_state(config)
    # Whoever reviews the file may not be allowed to read the gateway's keys.
    if os.access(state.root, os.R_OK):
        state.check_keys()
    for name, upstream in _upstreams_of(in_force, state).items():
        try:
            if ("servers", name) not in lacking_variables:
                upstream.try_credentials()
        except Unavailable as failure:
            problems.append(Problem(("servers", name), f"{failure}."))
    for index, provider in enumerate(in_force.directory.tokens.providers.values()):
        try:
            if provider.settings.ca:
                await provider.http_client().aclose()
        except OSError as error:
            problems.append(Problem(("oidc", index, "ca"), f"cannot use it: {error}. Give certificates in PEM."))
    return problems


def _upstreams_of(
    in_force: PolicyInForce,
    state: StateDirectory,
    replica: "Replica | None" = None,
    record_event: Callable[..., None] | None = None,
) -> dict[str, Upstream]:
    setup, upstreams = in_force.setup, {}
    for name in in_force.policy.catalog.offers:
        locked, holder = in_force.lock.servers[name], _holder_of(name, setup.config, replica)
        is_stateless = locked.protocol == STATELESS
        try:
            upstreams[name] = Upstream(
                name, setup, state, stateless=is_stateless, tree=locked.tree, holder=holder, record_event=record_event
            )
        except (ValueError, OSError) as error:
            problem = Problem(("servers", name), f"it cannot be set up: {error}. Check its address and paths.")
            raise SetupError(setup.describe(problem)) from None
    return upstreams


def _load_cluster_drivers() -> None:
    """The import says what to do if they are not installed."""
    importlib.import_module("gateway.store.postgres")


def _new_replica(config: Config, state: StateDirectory) -> "Replica":
    _load_cluster_drivers()
    from gateway.cluster.replica import Replica

    return Replica(config, state)


def _holder_of(server: str, config: Config, replica: "Replica | None") -> Holder | None:
    held_to = config.servers[server].held_to
    if not config.cluster or held_to is None or held_to == config.cluster.replica_name:
        return None
    return replica.holder_of(server, held_to, config.limits.reply_size) if replica else OutOfReach(held_to)


def _load_sdk() -> None:
    """It takes about a second, which no call should have to wait for."""
    importlib.import_module("mcp")
