"""The daemon's figures, for Prometheus."""

import contextlib
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import prometheus_client as prometheus
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from flagger.judge.verdicts import Verdicts
from flagger.redis.connection import BrokerError, shards
from flagger.redis.streams import progress
from flagger.servers.batcher import Daemon
from flagger.sinks.backlog import Backlog, LineCounts, backlog
from flagger.sinks.sink import Meter
from flagger.sources.inbox.folder import watched_folder
from flagger.state.volume import Volume

_SCORES = np.array([0.001, 0.01, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.99, 0.999, np.inf])
_SECONDS = (0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_FAILURES = ("delivery", "examples", "model", "reload", "request")


class Metrics(Meter, Collector):
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self.volume = Volume(daemon.config.volume)
        self._registry = registry = prometheus.CollectorRegistry()
        self._messages = prometheus.Counter(
            "flagger_messages", "Messages judged", ["entrance", "verdict"], registry=registry
        )
        self._latency = prometheus.Histogram(
            *("flagger_latency_seconds", "From taking up a batch until it is done", ["entrance"]),
            buckets=_SECONDS,
            registry=registry,
        )
        self._failures = prometheus.Counter(
            "flagger_failures", "Faults other than a failed verdict", ["kind"], registry=registry
        )
        for kind in _FAILURES:
            self._failures.labels(kind)
        # The library's histogram takes one value at a time, and a batch may hold 10,000.
        self._scores, self._score_sum = np.zeros(len(_SCORES), np.int64), 0.0
        self._lock = threading.Lock()
        self._line_counts: LineCounts = {}
        self._shards = shards(daemon.config) if daemon.config.settings.redis else []
        prometheus.disable_created_metrics()  # type: ignore[no-untyped-call]
        prometheus.ProcessCollector(registry=registry)
        registry.register(self)

    def judged(self, entrance: str, verdicts: Verdicts, started: float) -> None:
        self._latency.labels(entrance).observe(time.perf_counter() - started)
        self.volume.add(counts := verdicts.counts())
        for verdict, count in counts.items():
            self._messages.labels(entrance, verdict).inc(count)
        scores = verdicts.scores[verdicts.scores >= 0]
        with self._lock:
            self._scores += np.bincount(_SCORES.searchsorted(scores), minlength=len(_SCORES))
            self._score_sum += scores.sum()

    def failure(self, kind: str) -> None:
        self._failures.labels(kind).inc()

    def render(self) -> bytes:
        return prometheus.generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        daemon = self._daemon
        with self._lock:
            bounds = map(prometheus.utils.floatToGoString, _SCORES)
            buckets = list(zip(bounds, self._scores.cumsum().tolist(), strict=True))
            scores = HistogramMetricFamily("flagger_score", "Scores", buckets, self._score_sum)
        yield scores
        model = daemon.current().model
        yield _gauge("model_info", "The model in use", ["model"], {(model.metadata.id,): 1})
        if (age := daemon.model_age()) is not None:
            yield GaugeMetricFamily("flagger_model_age_seconds", "Since it was written", age)
        if self._shards:
            yield from self._broker_gauges()
        queues = {
            queue.path.name: backlog(queue.new, self._line_counts)
            for queue in daemon.queues.existing()
        }
        yield from _backlog_gauges("queue", queues)
        inbox = backlog(watched_folder(daemon.config.inbox), self._line_counts)
        yield from _backlog_gauges("inbox", {"inbox": inbox})

    def _broker_gauges(self) -> Iterator[Metric]:
        found, verdicts = {}, self._daemon.current().verdict_names
        for shard in self._shards:
            with contextlib.suppress(BrokerError):
                found[shard.prefix] = progress(shard, verdicts)
        up = {(shard.prefix,): shard.prefix in found for shard in self._shards}
        lags = {(prefix,): each.lag for prefix, each in found.items()}
        pending = {(prefix,): each.pending for prefix, each in found.items()}
        workers = {(p, *worker): 1 for p, each in found.items() for worker in each.workers.items()}
        outputs = {(p, name): n for p, each in found.items() for name, n in each.outputs.items()}
        yield _gauge("redis_up", "Whether the broker answers", ["prefix"], up)
        yield _gauge("redis_lag", "Entries that no worker has read", ["prefix"], lags)
        yield _gauge("redis_pending", "Entries read and not finished", ["prefix"], pending)
        yield _gauge("redis_worker_info", "Live workers", ["prefix", "worker", "model"], workers)
        yield _gauge("redis_output_length", "Entries in an output", ["prefix", "verdict"], outputs)


def _backlog_gauges(kind: str, backlogs: dict[str, Backlog]) -> Iterator[Metric]:
    depths = {(name,): waiting.depth for name, waiting in backlogs.items()}
    ages = {(name,): waiting.oldest_seconds or 0 for name, waiting in backlogs.items()}
    yield _gauge(f"{kind}_depth", "Messages waiting", ["queue"], depths)
    yield _gauge(f"{kind}_oldest_age_seconds", "The longest wait of an entry", ["queue"], ages)


def _gauge(name: str, meaning: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    gauge = GaugeMetricFamily(f"flagger_{name}", meaning, labels=labels)
    for key, value in values.items():
        gauge.add_metric(key, value)
    return gauge
