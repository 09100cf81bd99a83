"""Turns signals into flags that the main loop reads between batches."""

import contextlib
import os
import select
import signal
from types import FrameType

HANDLED = signal.SIGTERM, signal.SIGINT, signal.SIGHUP


class Signals:
    def __init__(self) -> None:
        self.stop = False
        self.reload = False
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)
        signal.set_wakeup_fd(self._writer, warn_on_full_buffer=False)
        for number in HANDLED:
            signal.signal(number, self._note)

    def _note(self, number: int, _frame: FrameType | None) -> None:
        if number == signal.SIGHUP:
            self.reload = True
        else:
            self.stop = True

    def request_stop(self) -> None:
        self.stop = True
        self.wake()

    def wake(self) -> None:
        """End a `wait`, from any thread."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._writer, b"\0")

    def wait(self, seconds: float, *descriptors: int) -> None:
        """Until a signal, a `wake`, or input on one of the descriptors."""
        ready, _, _ = select.select([self._reader, *descriptors], [], [], max(seconds, 0))
        if self._reader in ready:
            os.read(self._reader, 1 << 16)
