"""The one loop: borrow a batch from a source, judge it, have a sink write it, and commit it.

Large batches are decoded and judged on other threads, and still written in order.
"""

import random
import time
from collections import deque
from concurrent import futures
from typing import NamedTuple

from flagger.config import seconds_in
from flagger.decode.batch import Decoded
from flagger.errors import ConfigError, FlaggerError
from flagger.judge.judge import Judge
from flagger.judge.verdicts import Verdicts
from flagger.sinks.sink import Judged, Sink, Write
from flagger.sources.source import Loan, Source
from flagger.workers import worker_count
lazy from flagger.judge.incidents import Incidents
lazy from flagger.judge.repeats import Repeats

_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0


class Host:
    """What a runner needs of the process that it runs in."""

    wants_silences = False
    """Whether an alert may be written that stands for no line of the input."""

    def current(self) -> Judge:
        """Return the judge for the next batch."""
        raise NotImplementedError

    def is_stopping(self) -> bool:
        """Tell whether to finish what is in hand, and take no more."""
        raise NotImplementedError

    def notify(self, decoded: Decoded, verdicts: Verdicts) -> None:
        """Hear of a batch that is about to be written."""

    def opened(self) -> None:
        """Hear that a source is ready, or has failed in its first try."""

    def troubled(self, part: object, error: Exception) -> None:
        """Hear that a part cannot deliver, and will try again."""

    def resumed(self, part: object) -> None:
        """Hear that a part works."""


class _Ready(NamedTuple):
    judged: Judged
    write: Write | None
    """It is None where the verdicts depend on earlier batches."""
    judge: Judge


class Runner:
    """With `once` it ends when the source is drained, or has taken its loans back."""

    def __init__(self, host: Host, source: Source, sink: Sink, once: bool) -> None:
        self.source = source
        self.busy_since: float | None = None
        """When, on the monotonic clock, the step that is under way began."""
        self._host, self._sink, self._once = host, sink, once
        self._in_hand: deque[futures.Future[_Ready]] = deque()
        self._workers = worker_count()
        self._threads = futures.ThreadPoolExecutor(self._workers)
        self._pause = _SHORTEST_PAUSE
        self.is_open = False
        self.is_starting = True
        """This holds until the first try at opening the source is over."""
        self._failure: FlaggerError | None = None
        window = None if source.can_redeliver else host.current().settings.suppress_repeats
        self._repeats = Repeats(seconds_in(window)) if window else None
        self._incidents: Incidents | None = None

    def run(self) -> None:
        """Work until the host stops, or with `once`, until the source is drained."""
        try:
            with self._threads:
                while self._try_step():
                    pass
            self._write_summaries(final=True)
        finally:
            self.busy_since = None
            self.source.close()
        if self._failure:
            raise self._failure

    def _try_step(self) -> bool:
        self.busy_since = time.monotonic()
        self.source.is_stopping = self._host.is_stopping() or bool(self._failure)
        try:
            return self._step()
        except (OSError, FlaggerError) as error:
            if not self.source.can_redeliver:
                raise
            futures.wait(self._in_hand)
            self._in_hand.clear()
            self.source.release()
            if self._once or (isinstance(error, ConfigError) and not self.is_open):
                raise
            if self.is_starting:
                self.is_starting = False
                self._host.opened()
            self._back_off(error)
            return not self.source.is_stopping

    def _step(self) -> bool:
        """Lend, deliver or wait, once. Tell whether to go on."""
        source = self.source
        if not self.is_open:
            source.open()
            self.is_open, self.is_starting = True, False
            self._host.opened()
        judge = self._host.current()
        loan = source.lend(judge) if len(self._in_hand) <= self._workers else None
        if loan and (loan.is_large or self._in_hand):
            self._in_hand.append(self._threads.submit(self._judge, loan, judge))
        elif loan:
            self._deliver(self._judge(loan, judge))
        elif self._in_hand:
            self._deliver(self._in_hand.popleft().result())
        elif source.is_stopping:
            return False
        else:
            if source.is_drained():
                self._resume()
                if self._once:
                    return False
            self._write_summaries()
            self.busy_since = None
            source.wait()
        return True

    def _judge(self, loan: Loan, judge: Judge) -> _Ready:
        started = time.perf_counter()
        decoded = loan.decode()
        judged = Judged(loan, decoded, judge.decide(decoded, is_traffic=True), started)
        is_final = not (self._repeats or judged.verdicts.log_lines)
        return _Ready(judged, self._sink.prepare(judged) if is_final else None, judge)

    def _deliver(self, ready: _Ready) -> None:
        judged, write, judge = ready
        if (lines := judged.verdicts.log_lines) and judged.decoded.lines:
            if not self._incidents or self._incidents.model is not judge.model:
                self._incidents = Incidents(judge.model)
            self._incidents.follow(lines, judged.verdicts)
        self._write_summaries()
        if self._repeats:
            self._repeats.mute(judged.decoded, judged.verdicts)
        self._host.notify(judged.decoded, judged.verdicts)
        self._write(write or self._sink.prepare(judged))
        if not self._failure:
            self.source.commit(judged.loan)

    def _write_summaries(self, final: bool = False) -> None:
        """Write the alerts that stand for no one line: silences, and the sums of repeats."""
        if self._incidents:
            for alert in self._incidents.silences():
                if self._host.wants_silences and self.source.is_endless:
                    self._host.notify(*alert)
                    self._write_alone(*alert)
        for summary in self._repeats.summaries(final) if self._repeats else ():
            self._write_alone(*summary)

    def _write_alone(self, decoded: Decoded, verdicts: Verdicts) -> None:
        judged = Judged(Loan(self.source.name), decoded, verdicts, time.perf_counter())
        self._write(self._sink.prepare(judged))

    def _write(self, write: Write) -> None:
        """What its source cannot deliver again is held here until the sink has it, or gives up."""
        while True:
            try:
                write()
                return self._resume()
            except (OSError, FlaggerError) as error:
                if self.source.can_redeliver:
                    raise
                if isinstance(error, FlaggerError):
                    self._failure = error
                    return None
                self._back_off(error)

    def _back_off(self, error: Exception) -> None:
        self._host.troubled(self.source, error)
        self.busy_since = None
        deadline = time.monotonic() + random.uniform(self._pause / 2, self._pause)
        while not self._host.is_stopping() and (left := deadline - time.monotonic()) > 0:
            self.source.wakeup.wait(left)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        self.busy_since = time.monotonic()

    def _resume(self) -> None:
        self._pause = _SHORTEST_PAUSE
        self._host.resumed(self.source)
