"""One prefix's input stream as a source. An entry stays pending until the sink's script runs."""

import contextlib
import threading
import time
from collections import deque

import structlog

from flagger.errors import ConfigError
from flagger.judge.judge import Judge
from flagger.redis.connection import BrokerError, Shard
from flagger.redis.entries import Entries
from flagger.redis.following import Follower
from flagger.redis.streams import Consumer, StreamEntry
from flagger.sources.source import BLAME, CRASHES_TO_BLAME, IDLE_SECONDS, Loan, Source

log = structlog.get_logger()

_CHORES_SECONDS = 1.0
_POLL_SECONDS = 0.05
_FEWEST_ENTRIES, _MOST_ENTRIES = 16, 1000
_BATCH_BYTES = 4 << 20
_RECLAIMED_AT_ONCE = 500
# One suspect at a time among all prefixes, so that a crash is counted only against its cause.
_TRIAL = threading.Lock()


class StreamSource(Source):
    """With `once` it is drained only when no other worker has entries pending either."""

    name = "redis"

    def __init__(self, shard: Shard, worker: str, follower: Follower, once: bool) -> None:
        super().__init__()
        self._shard, self._follower, self._once = shard, follower, once
        self._consumer = Consumer(shard, worker)
        self._count = _FEWEST_ENTRIES
        self._next_chores = 0.0
        self._arrived: list[StreamEntry] = []
        self._lent: deque[Entries] = deque()
        self._released: deque[Entries] = deque()
        self._overdue: deque[tuple[bytes, int]] = deque()
        self._is_connected = self._was_refused = False

    def __str__(self) -> str:
        return str(self._shard)

    def open(self) -> None:
        try:
            self._do_chores()
        except BrokerError as error:
            if error.is_refused_login:
                raise ConfigError(str(error)) from None
            raise

    def lend(self, judge: Judge) -> Loan | None:
        try:
            if not (self.is_stopping or self._overdue) and time.monotonic() >= self._next_chores:
                self._do_chores()
            loan = self._next(judge)
        except BrokerError as error:
            if error.is_refused_login and not self._was_refused:
                self._was_refused = True
                log.error("the broker refuses the password", error=str(error))
            raise
        if loan:
            self._lent.append(loan)
        return loan

    def commit(self, loan: Loan) -> None:
        # A read is limited by count alone, and an entry may be a line or a huge mail.
        done = self._lent.popleft()
        fitting = _BATCH_BYTES * len(done.ids) // done.size
        self._count = max(min(fitting, 4 * self._count, _MOST_ENTRIES), 1)

    def release(self) -> None:
        """They are lent again from memory, which keeps their order."""
        self._released.extendleft(reversed(self._lent))
        self._lent.clear()
        self._is_connected = False
        with contextlib.suppress(BrokerError):
            for loan in self._released:
                self._consumer.keep(loan.ids)

    def is_drained(self) -> bool:
        return not (self._once and self._consumer.count_pending())

    def wait(self) -> None:
        self._count = _FEWEST_ENTRIES
        self._arrived = self._consumer.read(
            self._count, _POLL_SECONDS if self._once else IDLE_SECONDS / 2
        )

    def close(self) -> None:
        with contextlib.suppress(BrokerError):
            if self._is_connected:
                self._consumer.leave()

    def _do_chores(self) -> None:
        self._follower.follow(self._shard)
        daemon = self._follower.daemon
        kept = daemon.config.settings.retention_seconds
        self._consumer.tidy(daemon.current().model.metadata.id, kept)
        self._overdue = deque(self._consumer.overdue(_RECLAIMED_AT_ONCE))
        if self._overdue:
            log.info("reclaiming", prefix=self._shard.prefix, entries=len(self._overdue))
        self._next_chores = time.monotonic() + (0 if self._overdue else _CHORES_SECONDS)
        self._is_connected, self._was_refused = True, False

    def _next(self, judge: Judge) -> Entries | None:
        fields = judge.settings.read_options.text_fields
        if self._released:
            return self._released.popleft()
        while self._overdue and not (self._arrived or self.is_stopping):
            if self._lent:
                return None
            id, deliveries = self._overdue.popleft()
            with _TRIAL:
                if entry := self._consumer.claim(id):
                    refusal = BLAME if deliveries > CRASHES_TO_BLAME else None
                    judge.decide(
                        (loan := Entries(self._consumer, [entry], fields, refusal)).decode()
                    )
                    return loan
        entries, self._arrived = self._arrived, []
        if not (entries or self.is_stopping):
            entries = self._consumer.read(self._count, 0)
        if not entries:
            return None
        loan = Entries(self._consumer, entries, fields)
        loan.is_large = len(entries) == self._count  # more are waiting
        return loan
