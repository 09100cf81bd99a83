"""Keeps a worker's model and corrections in step with the broker's."""

import threading
from collections import defaultdict

import structlog

from flagger.daemon.service import Service
from flagger.errors import FlaggerError, ModelError, describe
from flagger.judge.live import WatchedFile
from flagger.redis import publication, sharing
from flagger.redis.connection import BrokerError, Shard
from flagger.state.database import Locked

log = structlog.get_logger()

# Entries wait meanwhile, so a locked file is left for the next round.
_WAIT_SECONDS = 0.1


class Follower:
    """Shared by the threads of all prefixes."""

    def __init__(self, service: Service) -> None:
        self._service = service
        self._lock = threading.Lock()
        self._tried: dict[Shard, publication.Publication] = {}
        self._in_use = publication.Publication(0, "", "")
        self._shared: dict[Shard, bytes | None] = {}
        examples = service.config.examples
        self._stores: dict[Shard, WatchedFile] = defaultdict(lambda: WatchedFile(examples))
        self._complaint = ""

    def follow(self, shard: Shard) -> None:
        offered, change = publication.published(shard), sharing.latest_change(shard)
        with self._lock:
            if offered and offered != self._tried.get(shard) and offered > self._in_use:
                self._take_model(shard, offered)
            if self._stores[shard].changed() or self._shared.get(shard, b"") != change:
                self._share_examples(shard, change)

    def _take_model(self, shard: Shard, offered: publication.Publication) -> None:
        try:
            self._service.use_published(publication.fetch(shard), offered.time)
            self._in_use = offered
        except ModelError as error:
            self._service.report_model(error)
        self._tried[shard] = offered

    def _share_examples(self, shard: Shard, change: bytes | None) -> None:
        self._shared.pop(shard, None)
        try:
            sharing.share(self._service.config.examples, shard, _WAIT_SECONDS)
        except Locked:
            pass
        except (FlaggerError, OSError) as error:
            if isinstance(error, BrokerError) and "OOM" not in str(error):
                raise
            self._service.meter.failure("examples")
            if describe(error) != self._complaint:
                self._complaint = describe(error)
                log.error("cannot share corrections; will keep trying", error=self._complaint)
        else:
            self._shared[shard], self._complaint = change, ""
