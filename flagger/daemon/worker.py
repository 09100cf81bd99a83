"""The daemon on a broker: a thread for each prefix reads, judges and finishes its entries."""

import contextlib
import os
import random
import secrets
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

import structlog

from flagger.daemon.routing import BLAME, log_batch
from flagger.daemon.service import Service
from flagger.errors import ConfigError, Unreadable
from flagger.judge.verdicts import Verdicts
from flagger.redis.connection import BrokerError, Shard, shards
from flagger.redis.entries import judge_entries
from flagger.redis.following import Follower
from flagger.redis.streams import Consumer, Results, StreamEntry
from flagger.sources.inbox.claims import CRASHES_TO_BLAME

log = structlog.get_logger()

_CHORES_SECONDS = 1.0
_FEWEST_ENTRIES, _MOST_ENTRIES = 16, 1000
_BATCH_BYTES = 4 << 20
_RECLAIMED_AT_ONCE = 500
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0
# One suspect at a time among all prefixes, so that a death is counted only against its cause.
_TRIAL = threading.Lock()


def work(service: Service, once: bool) -> None:
    name = f"{socket.gethostname()}-{os.getpid()}-{secrets.token_hex(2)}"
    follower = Follower(service)
    lanes = [_Lane(service, shard, name, follower, once) for shard in shards(service.config)]
    with ThreadPoolExecutor(len(lanes)) as threads:
        running = [threads.submit(lane.run) for lane in lanes]
        for future in running:
            future.add_done_callback(lambda _: service.signals.wake())
        is_announced = False
        try:
            while not all(future.done() for future in running):
                if not is_announced and any(lane.is_ready.is_set() for lane in lanes):
                    service.details["worker"], is_announced = name, True
                    service.announce(", ".join(str(lane.shard) for lane in lanes))
                for future in filter(Future.done, running):
                    future.result()
                service.wait()
        finally:
            service.signals.stop = True
            service.notifier.stopping()
    for future in running:
        future.result()


class _Lane:
    def __init__(
        self, service: Service, shard: Shard, name: str, follower: Follower, once: bool
    ) -> None:
        self.shard = shard
        self.is_ready = threading.Event()
        self._service = service
        self._consumer = Consumer(shard, name)
        self._follower = follower
        self._once = once
        self._count = _FEWEST_ENTRIES
        self._next_chores = 0.0
        self._is_connected = False
        # The broker takes one batch while the next is judged.
        self._writer = ThreadPoolExecutor(1)
        self._writing: Future[bool] | None = None

    def run(self) -> None:
        with self._writer:
            while not self._service.signals.stop and self._persist("read", self._step):
                pass
        self._await_writing()
        if self._is_connected:
            with contextlib.suppress(BrokerError):
                self._consumer.leave()

    def _await_writing(self) -> None:
        if self._writing:
            self._writing.result()

    def _persist(self, job: str, attempt: Callable[[], bool]) -> bool:
        """Try until it works, or the daemon stops. What was in hand then stays pending."""
        service, pause, was_refused = self._service, _SHORTEST_PAUSE, False
        while True:
            try:
                result = attempt()
            except BrokerError as error:
                self._is_connected = False
                if error.is_refused_login and not self.is_ready.is_set():
                    raise ConfigError(str(error)) from None
                if error.is_refused_login and not was_refused:
                    was_refused = True
                    log.error("the broker refuses the password", error=str(error))
                if self._once:
                    raise
                service.troubled(error, f"{job} {self.shard.prefix}")
            else:
                self._is_connected = True
                service.resumed(f"{job} {self.shard.prefix}")
                return result
            deadline = time.monotonic() + random.uniform(pause / 2, pause)
            while not service.signals.stop and time.monotonic() < deadline:
                time.sleep(_SHORTEST_PAUSE / 2)
            if service.signals.stop:
                return False
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _step(self) -> bool:
        """False when `--once` has nothing left."""
        if time.monotonic() >= self._next_chores:
            self._do_chores()
        if entries := self._consumer.read(self._count, 0 if self._once else _CHORES_SECONDS / 2):
            results, verdicts = judge_entries(self._service.current(), entries)
            self._fit_count(entries, results)
            self._await_writing()
            self._writing = self._writer.submit(self._finish, results, verdicts)
            return True
        self._count = _FEWEST_ENTRIES
        self._await_writing()
        if self._once and self._consumer.count_pending():
            time.sleep(_SHORTEST_PAUSE)
            return True
        return not self._once

    def _fit_count(self, entries: list[StreamEntry], results: Results) -> None:
        """A read is limited by count alone, and an entry may be a line or a huge mail."""
        size = sum(map(len, results.records))
        size += sum(sum(map(len, fields)) for fields in results.carried.values())
        fitting = min(_BATCH_BYTES * len(entries) // size, 4 * self._count, _MOST_ENTRIES)
        self._count = max(fitting, 1)

    def _do_chores(self) -> None:
        service = self._service
        self._follower.follow(self.shard)
        kept = service.config.settings.retention_seconds
        self._consumer.tidy(service.current().model.metadata.id, kept)
        if not self.is_ready.is_set():
            self.is_ready.set()
            service.signals.wake()
        overdue = self._consumer.overdue(_RECLAIMED_AT_ONCE)
        if overdue:
            self._await_writing()
            log.info("reclaiming", prefix=self.shard.prefix, entries=len(overdue))
        for id, deliveries in overdue:
            refusal = Unreadable(BLAME) if deliveries > CRASHES_TO_BLAME else None
            with _TRIAL:
                entry = None if service.signals.stop else self._consumer.claim(id)
                judged = entry and judge_entries(service.current(), [entry], refusal)
            if judged:
                self._finish(*judged)
        self._next_chores = time.monotonic() + (0 if overdue else _CHORES_SECONDS)

    def _finish(self, results: Results, verdicts: Verdicts) -> bool:
        def write() -> bool:
            try:
                is_ours = self._consumer.finish(results)
            except BrokerError:
                with contextlib.suppress(BrokerError):
                    self._consumer.keep(results.ids)
                raise
            if is_ours:
                log_batch(f"{self.shard.key('in')} {results.ids[0].decode()}", verdicts)
                self._service.meter.judged("redis", verdicts)
            return True

        return self._persist("write", write)
