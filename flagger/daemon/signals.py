"""Turns signals into flags that are read between batches."""

import signal
from types import FrameType

from flagger.disk import Wakeup


class Signals(Wakeup):
    """A signal also ends its `wait`."""

    def __init__(self) -> None:
        super().__init__()
        self.stop = False
        self.reload = False
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            signal.signal(number, self._note)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGHUP:
            self.reload = True
        else:
            self.stop = True

    def request_stop(self) -> None:
        """Stop the daemon, from any thread."""
        self.stop = True
        self.wake()
