"""Prometheus metrics. Every label value comes from the configuration, the lock or a fixed set, never from a caller.

Calls are counted in plain integers, which only the event loop touches: the client library's locks cost more.
"""

import asyncio
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from gateway import __version__

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)
_CALL_LABELS = ("method", "server", "tool", "persona", "decision", "outcome")
_RESULTS = ("ok", "error", "failed", "denied", "other")
_FAILURES = ("unavailable", "timeout", "unknown", "upstream_error", "too_large", "internal_error", "audit_unavailable")
_RESULT_OF = {"ok": "ok", "error": "error", "tool_error": "error", "denied": "denied"} | dict.fromkeys(
    _FAILURES, "failed"
)


class _Histogram:
    __slots__ = ("counts", "total")

    def __init__(self) -> None:
        self.counts = [0] * (len(_BUCKETS) + 1)
        self.total = 0.0

    def observe(self, seconds: float) -> None:
        self.counts[bisect_left(_BUCKETS, seconds)] += 1
        self.total += seconds


class Metrics(Collector):
    def __init__(self, status: Callable[[], dict[str, Any]]) -> None:
        self.failed_sign_ins = 0
        # By server.
        self.redactions: Counter[str] = Counter()
        self._status = status
        self._calls: defaultdict[tuple[str, ...], int] = defaultdict(int)
        self._total: defaultdict[tuple[str, str], _Histogram] = defaultdict(_Histogram)
        self._upstream: defaultdict[tuple[str, str], _Histogram] = defaultdict(_Histogram)
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(namespace="wicket", registry=self._registry)

    def count_call(self, labels: tuple[str, str, str, str, str, str], seconds: float, upstream: float | None) -> None:
        """`labels` are the method, server, tool, persona, decision and outcome."""
        self._calls[labels] += 1
        timed = labels[:2]
        self._total[timed].observe(seconds)
        if upstream is not None:
            self._upstream[timed].observe(upstream)

    def exposition(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._call_metrics()
        status = self._status()
        yield from _server_metrics(status["servers"])
        yield from self._counters_from_zero(["", *(server["name"] for server in status["servers"])])
        yield CounterMetricFamily("wicket_failed_sign_ins", "Requests without a valid key.", self.failed_sign_ins)
        yield GaugeMetricFamily("wicket_audit_writable", "1 if the journal can be written.", not status["audit_error"])
        yield GaugeMetricFamily(
            "wicket_config_in_force", "0 if the files on disk are not all applied.", not status["config_error"]
        )
        yield GaugeMetricFamily("wicket_blocks_known", "0 if the blocks cannot be read.", not status["control_error"])
        yield GaugeMetricFamily("wicket_failing_loops", "Background loops that fail or hang.", len(status["failing"]))
        yield GaugeMetricFamily(
            "wicket_audit_followed", "0 if indexing or forwarding fails.", not status["audit_behind"]
        )
        yield GaugeMetricFamily("wicket_sessions", "Open host sessions.", status["sessions"])
        yield GaugeMetricFamily("wicket_requests_in_flight", "Requests being served.", status["in_flight"])
        yield GaugeMetricFamily("wicket_tasks", "Unfinished asyncio tasks.", len(asyncio.all_tasks()))
        if "cluster" in status:
            yield from _cluster_metrics(status["cluster"])
        build = GaugeMetricFamily("wicket_build_info", "The running version.", labels=["version"])
        build.add_metric([__version__], 1)
        yield build

    def _counters_from_zero(self, servers: list[str]) -> Iterator[Metric]:
        """`increase()` misses whatever a series has counted when it first appears, so alerts use these."""
        counts: Counter[tuple[str, str]] = Counter()
        for (_, server, *_, outcome), count in self._calls.items():
            counts[server, _RESULT_OF.get(outcome, "other")] += count
        results = CounterMetricFamily("wicket_results", "Requests, by kind of outcome.", labels=("server", "result"))
        redactions = CounterMetricFamily("wicket_redactions", "Values masked on their way to hosts.", labels=["server"])
        for server in servers:
            redactions.add_metric([server], self.redactions[server])
            for result in _RESULTS:
                results.add_metric([server, result], counts[server, result])
        yield from (results, redactions)

    def _call_metrics(self) -> Iterator[Metric]:
        calls = CounterMetricFamily("wicket_calls", "Requests, by how they ended.", labels=_CALL_LABELS)
        decided: Counter[tuple[str, str, str]] = Counter()
        for labels, count in self._calls.items():
            calls.add_metric(labels, count)
            decided[labels[1], labels[3], labels[4]] += count
        yield calls
        decisions = CounterMetricFamily(
            "wicket_decisions", "Policy decisions.", labels=("server", "persona", "decision")
        )
        for labels, count in decided.items():
            decisions.add_metric(labels, count)
        yield decisions

        for name, about, histograms in (
            ("wicket_call_duration_seconds", "From a request to its answer.", self._total),
            ("wicket_upstream_duration_seconds", "Spent waiting for the server.", self._upstream),
        ):
            family = HistogramMetricFamily(name, about, labels=_CALL_LABELS[:2])
            for labels, histogram in histograms.items():
                bounds = [*(str(float(bound)) for bound in _BUCKETS), "+Inf"]
                family.add_metric(labels, list(zip(bounds, accumulate(histogram.counts), strict=True)), histogram.total)
            yield family


def _server_metrics(servers: list[dict[str, Any]]) -> Iterator[Metric]:
    up = GaugeMetricFamily("wicket_upstream_up", "0 if the last attempt to reach it failed.", labels=["server"])
    connections = GaugeMetricFamily("wicket_upstream_connections", "Processes and sessions.", labels=["server"])
    restarts = CounterMetricFamily("wicket_upstream_restarts", "Connections replaced after a loss.", labels=["server"])
    drift = GaugeMetricFamily("wicket_upstream_drift", "Differences from the lock.", labels=["server"])
    info = GaugeMetricFamily("wicket_upstream_info", "Who answers for a server.", labels=["server", "owner"])
    for server in servers:
        info.add_metric([server["name"], server["owner"] or ""], 1)
        labels = [server["name"]]
        up.add_metric(labels, server["state"] != "down")
        connections.add_metric(labels, server["connections"])
        restarts.add_metric(labels, server["restarts"])
        drift.add_metric(labels, len(server["drift"]))
    yield from (up, connections, restarts, drift, info)


def _cluster_metrics(cluster: dict[str, Any]) -> Iterator[Metric]:
    yield GaugeMetricFamily("wicket_cluster_replicas", "Replicas that this one sees serving.", cluster["replicas"])
    yield GaugeMetricFamily("wicket_cluster_database_up", "0 if PostgreSQL fails.", not cluster["database_error"])
    if cluster["redis_up"] is not None:
        yield GaugeMetricFamily("wicket_cluster_redis_up", "0 if Redis fails.", cluster["redis_up"])
