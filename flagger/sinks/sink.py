"""What every sink promises.

A sink takes a batch with its verdicts. When its write returns, the batch is safe. After an
OSError the same write may be called again, and then repeats nothing. A FlaggerError is final for
that write.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from flagger.decode.batch import Decoded
from flagger.judge.verdicts import Verdicts
from flagger.sources.source import Loan

Write = Callable[[], None]


class Judged(NamedTuple):
    """A batch on its way from the judge to a sink."""

    loan: Loan
    decoded: Decoded
    verdicts: Verdicts
    started: float
    """When work on it began, by `time.perf_counter`."""


class Sink(Protocol):
    """Where judged batches go."""

    def prepare(self, judged: Judged) -> Write:
        """Do what any thread can, such as rendering records. The runner calls writes in order."""


class Meter:
    """Hears of all work that is done. This one keeps nothing, for a daemon without metrics."""

    def judged(self, entrance: str, verdicts: Verdicts, started: float) -> None:
        """Count a batch that is done."""

    def failure(self, kind: str) -> None:
        """Count a fault other than a failed verdict."""
