"""The inbox as a source: recover, claim, lend, wait.

No scan is made while any claim is out, so two claims never have one name.
"""

import contextlib
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import structlog

from flagger.config import Config
from flagger.decode.options import ReadOptions
from flagger.errors import ConfigError
from flagger.judge.judge import Judge
from flagger.message import Message
from flagger.sources.inbox.claims import Claims, CrashCounts
from flagger.sources.inbox.folder import Inbox, watched_folder
from flagger.sources.inbox.loans import WholeFiles, lend_parts, read_alone
from flagger.sources.inbox.reading import Folder, Reading, read_claims, read_for_another_process
from flagger.sources.inbox.watcher import Watcher
from flagger.sources.source import IDLE_SECONDS, Loan, Source
from flagger.workers import Workers, worker_count

log = structlog.get_logger()

# For this long after a batch more are likely, and scanning is quicker than events.
_BUSY_SECONDS = 0.5
# Fewer files than this are parsed sooner than other processes can be started.
_WORTH_READERS = 3000
_SHORTEST_POLL, _LONGEST_POLL = 0.001, 0.01


class InboxSource(Source):
    """`config` gives the settings in use, and `recover` settles the sink's part of the claims.

    With no `recover` it lends each file once where it lies, takes no lock and touches nothing.
    """

    name = "inbox"

    def __init__(
        self, config: Callable[[], Config], recover: Callable[[Claims], list[str]] | None
    ) -> None:
        super().__init__()
        self._config, self._recover = config, recover or (lambda _: [])
        self._claims_files = recover is not None
        self._watcher = Watcher(self.wakeup.wake)
        self._inbox = self._open()
        self._must_recover = True
        self._lent: deque[Loan] = deque()
        self._to_split: deque[str] = deque()
        self._parts: Iterator[Loan] = iter(())
        self._suspects: list[str] = []
        self._crashes: CrashCounts | None = None
        """It is there while claims that were in hand at a crash are being tried."""
        self._readers: Workers[list[tuple[bytes, ...] | Reading]] | None = None
        self._last_batch = 0.0

    def __str__(self) -> str:
        return str(self._inbox.root)

    def lend(self, judge: Judge) -> Loan | None:
        options = judge.settings.read_options
        if self._must_recover:
            self._find_suspects()
        if self._lent and (self._crashes or self._suspects):
            return None  # a crash must be counted only against its cause
        loan = self._next_claimed(judge, options) or self._claim(judge, options)
        if loan:
            self._lent.append(loan)
        return loan

    def commit(self, loan: Loan) -> None:
        self._lent.popleft()
        self._last_batch = time.monotonic()
        if isinstance(loan, WholeFiles):
            self._to_split += loan.to_split
            self._suspects += loan.suspects
            if loan.suspects:
                log.error("a reader process died; trying its files one by one")

    def release(self) -> None:
        """Files that wait to be split stay claimed, so that a stuck queue does not starve them."""
        for loan in self._lent:
            self._to_split += loan.to_split if isinstance(loan, WholeFiles) else ()
        self._lent.clear()
        self._parts, self._suspects, self._crashes = iter(()), [], None
        self._must_recover = True
        self._end_readers()
        claims = self._inbox.claims
        with contextlib.suppress(OSError):
            if self._inbox.descriptor >= 0:
                for name in set(self._recover(claims)).difference(self._to_split):
                    claims.give_back(name)
        claims.close()

    def is_drained(self) -> bool:
        return self._inbox.next_settled is None

    def wait(self) -> None:
        inbox, now = self._inbox, time.monotonic()
        seconds = IDLE_SECONDS if inbox.next_settled is None else inbox.next_settled - now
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
        self.wakeup.wait(min(seconds, IDLE_SECONDS))

    def close(self) -> None:
        self._end_readers()
        self._watcher.stop()
        with contextlib.suppress(OSError):
            while self._to_split and self._must_recover:
                self._inbox.claims.open()
                self._inbox.claims.give_back(self._to_split.pop())
        self._inbox.close()

    @property
    def _folder(self) -> Folder:
        inbox = self._inbox
        descriptor = inbox.claims.descriptor if self._claims_files else inbox.descriptor
        return Folder(descriptor, "new/" * inbox.is_maildir)

    def _find_suspects(self) -> None:
        self._follow_config()
        names = self._recover(self._inbox.claims)
        self._to_split = deque(filter(set(names).__contains__, self._to_split))
        self._suspects = sorted(set(names).difference(self._to_split))
        self._must_recover = False
        if self._suspects:
            log.info("recovering", files=len(self._suspects))

    def _next_claimed(self, judge: Judge, options: ReadOptions) -> Loan | None:
        """The next loan of what is claimed already."""
        claims = self._inbox.claims
        while (loan := next(self._parts, None)) is None and self._to_split:
            name, trial = (
                self._to_split.popleft(),
                (self._crashes, judge) if self._crashes else None,
            )
            self._parts = lend_parts(claims, self._folder, name, options, trial)
        if loan is None and self._suspects:
            crashes = self._crashes = self._crashes or CrashCounts(claims)
            names, self._suspects = self._suspects, []
            readings = [read_alone(self._folder, name, options, (crashes, judge)) for name in names]
            loan = WholeFiles(claims, names, lambda: readings)
        if loan is None and self._crashes:
            self._crashes.forget()
            self._crashes = None
        return loan

    def _claim(self, judge: Judge, options: ReadOptions) -> Loan | None:
        if self.is_stopping:
            return None
        if not (names := self._take_scanned()) and not self._lent:
            self._end_readers()
            if self._follow_config():
                self._find_suspects()
                if loan := self._next_claimed(judge, options):
                    return loan
            self._inbox.scan()
            names = self._take_scanned()
        if not names:
            return None
        self._watcher.stop()
        claims = self._inbox.claims
        if not self._readers and self._inbox.waiting >= _WORTH_READERS and worker_count() > 1:
            job = partial(read_for_another_process, self._folder)
            self._readers = Workers(job, worker_count(), [self._folder.descriptor])
        if not (readers := self._readers):
            return WholeFiles(claims, names, partial(read_claims, self._folder, names, options))

        def read() -> list[Reading]:
            found = readers.call(names, options, judge.needs_origins)
            return [Message(*each) if type(each) is tuple else each for each in found]  # type: ignore[misc]

        return WholeFiles(claims, names, read, is_large=True)

    def _take_scanned(self) -> list[str]:
        inbox = self._inbox
        return inbox.claim_scanned() if self._claims_files else inbox.glance_at_scanned()

    def _follow_config(self) -> bool:
        """Tell whether the inbox is now another folder."""
        config = self._config()
        self._inbox.settle = config.settings.settle
        if self._inbox.is_at(config.inbox):
            return False
        self.close()  # first, since the new name may be of the same folder
        self._inbox = self._open()
        return True

    def _open(self) -> Inbox:
        config = self._config()
        queues = [new.resolve() for new in config.queues.glob("*/new")]
        if watched_folder(config.inbox).resolve() in [config.queues.resolve(), *queues]:
            raise ConfigError(f"the inbox {config.inbox} is also where its messages would go")
        return Inbox(config.inbox, config.settings.settle, _report_refusal, self._claims_files)

    def _end_readers(self) -> None:
        if self._readers:
            self._readers.close()
            self._readers = None


def _report_refusal(name: str, reason: str) -> None:
    log.warning("left in the inbox", id=name, reason=reason)
