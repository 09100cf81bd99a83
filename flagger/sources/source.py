"""What every source promises.

A source lends batches of messages. Each loan is then committed, in the order of lending, or
released. Until its commit a message is still the source's: a source that `can_redeliver` offers
it again after a release or a crash. Where the sink's write takes the message from the source in
one atomic step, as the inbox's rename and the broker's script do, `commit` only takes note.

Failures are OSError or FlaggerError. After one, the runner releases, pauses and goes on.
"""

from abc import ABC, abstractmethod

from flagger.decode.batch import Decoded
from flagger.disk import Wakeup
from flagger.judge.judge import Judge

IDLE_SECONDS = 1.0
# Below this, lines take less time than handing them to another thread.
WORTH_A_THREAD_BYTES = 16 << 10
# A message that has killed the process this often fails. Fewer could be `kill -9`.
CRASHES_TO_BLAME = 3
BLAME = f"the process died {CRASHES_TO_BLAME} times while reading this message alone"


class Loan:
    """A batch that a source has lent. This one holds no message."""

    def __init__(self, name: str, is_large: bool = False) -> None:
        self.name = name
        """What the log calls it."""
        self.is_large = is_large
        """Whether to decode and judge it on another thread, while more is lent."""

    def decode(self) -> Decoded:
        """Read its messages, once. Bad input is an error in the result, and not an exception."""
        return Decoded.of([])

    def place(self, row: int) -> str:
        """Say where one of its messages is from."""
        return self.name


class Source(ABC):
    """One thread calls all of its methods."""

    name: str
    """The metrics' name for this entrance."""
    can_redeliver = True
    """If not, the runner never releases a loan, and tries its write until that works."""
    is_endless = False
    """It is one stream of lines that should never stop, so a silence in it is news."""

    def __init__(self, wakeup: Wakeup | None = None) -> None:
        self.wakeup = wakeup or Wakeup()
        self.is_stopping = False
        """Once this is set, it lends only what it has already taken from outside."""

    def open(self) -> None:  # noqa: B027 - most sources need nothing here
        """Get ready to lend. A ConfigError ends the daemon; after other errors this is retried."""

    @abstractmethod
    def lend(self, judge: Judge) -> Loan | None:
        """Return the next batch, if there is one now. It does not wait.

        `judge` will judge it. What was in hand at a crash is first tried on it, one by one.
        """

    @abstractmethod
    def commit(self, loan: Loan) -> None:
        """Let go of the oldest loan, which the sink has written."""

    def release(self) -> None:  # noqa: B027 - for sources that can redeliver
        """Take back every loan that is not committed, to offer it again."""

    @abstractmethod
    def wait(self) -> None:
        """With nothing lent, sleep until there may be more, or IDLE_SECONDS at most."""

    @abstractmethod
    def is_drained(self) -> bool:
        """After `lend` gave nothing, tell whether no message is waiting for its turn either."""

    def close(self) -> None:  # noqa: B027
        """Give up locks and connections."""
