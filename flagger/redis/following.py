"""Keeps a worker's model and corrections in step with the broker's."""

import threading
from collections import defaultdict
from typing import Protocol

import structlog

from flagger.config import Config
from flagger.errors import FlaggerError, ModelError, describe
from flagger.judge.judge import Judge
from flagger.judge.live import WatchedFile
from flagger.model.model import Model
from flagger.redis import publication, sharing
from flagger.redis.connection import BrokerError, Shard
from flagger.sinks.sink import Meter
from flagger.state.database import Locked

log = structlog.get_logger()

# Entries wait meanwhile, so a locked file is left for the next round.
_WAIT_SECONDS = 0.1


class Worker(Protocol):
    """What following a broker needs of the daemon."""

    config: Config
    meter: Meter

    def current(self) -> Judge: ...
    def use_published(self, model: Model, written: float) -> None: ...
    def report_model(self, news: FlaggerError) -> None: ...


class Follower:
    """Shared by the threads of all prefixes."""

    def __init__(self, daemon: Worker) -> None:
        self.daemon = daemon
        self._lock = threading.Lock()
        self._tried: dict[Shard, publication.Publication] = {}
        self._in_use = publication.Publication(0, "", "")
        self._shared: dict[Shard, bytes | None] = {}
        examples = daemon.config.examples
        self._stores: dict[Shard, WatchedFile] = defaultdict(lambda: WatchedFile(examples))
        self._complaint = ""

    def follow(self, shard: Shard) -> None:
        """Take over a newer model, and exchange corrections."""
        offered, change = publication.published(shard), sharing.latest_change(shard)
        with self._lock:
            if offered and offered != self._tried.get(shard) and offered > self._in_use:
                self._take_model(shard, offered)
            if self._stores[shard].changed() or self._shared.get(shard, b"") != change:
                self._share_examples(shard, change)

    def _take_model(self, shard: Shard, offered: publication.Publication) -> None:
        try:
            self.daemon.use_published(publication.fetch(shard), offered.time)
            self._in_use = offered
        except ModelError as error:
            self.daemon.report_model(error)
        self._tried[shard] = offered

    def _share_examples(self, shard: Shard, change: bytes | None) -> None:
        self._shared.pop(shard, None)
        try:
            sharing.share(self.daemon.config.examples, shard, _WAIT_SECONDS)
        except Locked:
            pass
        except (FlaggerError, OSError) as error:
            if isinstance(error, BrokerError) and "OOM" not in str(error):
                raise
            self.daemon.meter.failure("examples")
            if describe(error) != self._complaint:
                self._complaint = describe(error)
                log.error("cannot share corrections; will keep trying", error=self._complaint)
        else:
            self._shared[shard], self._complaint = change, ""
