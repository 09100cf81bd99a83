"""The daemon on an inbox: recover, claim, route, wait."""

import contextlib
import time
from collections import deque

import structlog

from flagger import disk
from flagger.daemon.readers import ReaderDied, Readers
from flagger.daemon.routing import Router
from flagger.daemon.service import Service
from flagger.daemon.signals import HANDLED
from flagger.daemon.stream import worker_count
from flagger.decode.files import is_batch
from flagger.errors import ConfigError, FlaggerError
from flagger.judge.judge import Judge
from flagger.sinks import delivery
from flagger.sources.inbox.claims import CrashCounts
from flagger.sources.inbox.folder import Inbox, watched_folder
from flagger.sources.inbox.watcher import Watcher

log = structlog.get_logger()

# For this long after a batch more are likely, and scanning is quicker than events.
_BUSY_SECONDS = 0.5
# Fewer files than this are parsed sooner than other processes can be started.
_WORTH_READERS = 3000
_SHORTEST_POLL, _LONGEST_POLL = 0.001, 0.01


class InboxLoop:
    def __init__(self, service: Service, once: bool) -> None:
        self._service = service
        self._once = once
        self._watcher = Watcher(service.signals.wake)
        service.prepare_queues()
        if not once:
            disk.make_folder(service.config.inbox)
        self._inbox: Inbox | None = self._open()
        self._queues = service.queues
        self._must_recover = True
        self._last_batch = 0.0

    def run(self) -> None:
        service = self._service
        service.announce(str(service.config.inbox))
        try:
            while not service.signals.stop:
                try:
                    if not self._step():
                        break
                except ReaderDied:
                    log.error("a reader process died; trying its files one by one")
                    self._must_recover = True
                except (OSError, FlaggerError) as error:
                    self._give_back()
                    if self._once:
                        raise
                    service.pause_for(error)
        finally:
            service.notifier.stopping()
            self._close()

    def _step(self) -> bool:
        """One batch, or one wait. False when `--once` has nothing left."""
        service = self._service
        judge = service.judge()
        inbox = self._current_inbox()
        router = self._router(inbox, judge)
        if self._must_recover:
            self._recover(inbox, router)
        elif self._queues is not self._service.queues:
            service.prepare_queues()
            self._queues = service.queues
        elif names := inbox.claim_batch():
            self._watcher.stop()
            if inbox.waiting >= _WORTH_READERS and worker_count() > 1:
                self._drain(inbox, names)
            else:
                router.route(names)
            service.resumed()
            self._last_batch = time.monotonic()
        elif self._once and inbox.next_settled is None:
            return False
        else:
            if inbox.next_settled is None:
                service.resumed()  # nothing is left that could not be delivered
            self._idle(inbox)
        return True

    def _router(self, inbox: Inbox, judge: Judge) -> Router:
        service = self._service
        return Router(inbox.claims, self._queues, judge, service.notifier.pulse, service.meter)

    def _drain(self, inbox: Inbox, names: list[str]) -> None:
        """Work through a backlog, while other processes parse the batches that are to come."""
        service, count = self._service, worker_count()
        ahead: deque[tuple[list[str], Judge]] = deque()
        # systemd and terminals signal the whole group, and the batches in hand are still finished.
        with contextlib.closing(Readers(count, inbox.claims.descriptor, HANDLED)) as readers:
            while names or ahead:
                if names:
                    judge = service.current()
                    readers.ask([n for n in names if not is_batch(n)], judge.needs_origins)
                    ahead.append((names, judge))
                if not names or len(ahead) > 2 * count:
                    routed, judge = ahead.popleft()
                    self._router(inbox, judge).route(routed, messages=readers.answer())
                if names:
                    must_pause = service.signals.stop or service.signals.reload
                    names = [] if must_pause else inbox.claim_scanned()

    def _recover(self, inbox: Inbox, router: Router) -> None:
        if names := delivery.recover(inbox.claims, self._queues):
            log.info("recovering", files=len(names))
            deaths = CrashCounts(inbox.claims)
            router.route(names, deaths)
            deaths.forget()
        self._must_recover = False

    def _give_back(self) -> None:
        """After an error, put what was not delivered back where it came from."""
        self._must_recover = True
        if self._inbox is not None:
            with contextlib.suppress(OSError):
                for name in delivery.recover(self._inbox.claims, self._queues):
                    self._inbox.claims.give_back(name)
            self._inbox.claims.close()

    def _idle(self, inbox: Inbox) -> None:
        now = time.monotonic()
        seconds = float("inf") if inbox.next_settled is None else inbox.next_settled - now
        if (quiet := now - self._last_batch) < _BUSY_SECONDS and inbox.is_maildir:
            seconds = min(max(quiet / 4, _SHORTEST_POLL), _LONGEST_POLL)
        else:
            inbox.claims.close()
            if inbox.next_settled is None:
                self._watcher.start(inbox.folder)
            else:
                # Events would bring a scan of every waiting file for each arrival.
                self._watcher.stop()
                seconds = max(seconds, _LONGEST_POLL)
        self._service.wait(seconds)

    def _current_inbox(self) -> Inbox:
        config = self._service.config
        if self._inbox and (self._inbox.root != config.inbox or self._inbox.was_replaced()):
            self._close()
        if self._inbox is None:
            self._inbox, self._must_recover = self._open(), True
        self._inbox.settle = config.settings.settle
        return self._inbox

    def _open(self) -> Inbox:
        config = self._service.config
        queues = [queue.new.resolve() for queue in self._service.queues.existing()]
        if watched_folder(config.inbox).resolve() in [config.queues.resolve(), *queues]:
            raise ConfigError(f"the inbox {config.inbox} is also where its messages would go")
        return Inbox(config.inbox, config.settings.settle, _report_refusal)

    def _close(self) -> None:
        self._watcher.stop()
        if self._inbox is not None:
            self._inbox.close()
            self._inbox = None


def _report_refusal(name: str, reason: str) -> None:
    log.warning("left in the inbox", id=name, reason=reason)
