"""Processes that parse claimed files for the daemon, since parsing holds the interpreter.

They hold no state and no locks, and end when their input does. They are started afresh, since a
fork would copy the locks of the daemon's other threads.
"""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from flagger import disk
from flagger.decode.files import read_limited
from flagger.decode.mail import read_message
from flagger.disk import widen_pipe
from flagger.errors import Unreadable, describe
from flagger.message import Message

# The daemon has the most to do, and should never wait for a core.
_NICENESS = 5


def read_claim(name: str, folder: int) -> Message | Unreadable:
    try:
        with disk.open_regular(name, folder) as file:
            return read_message(read_limited(file))
    except Unreadable as error:
        return error
    except OSError as error:
        return Unreadable(describe(error))


class ReaderDied(Exception):
    """Any of the files that it had may be the cause."""


class Readers:
    """For one folder of claims. Answers come in the order of the questions."""

    def __init__(self, count: int, folder: int, blocked: Sequence[signal.Signals]) -> None:
        start = "import sys; sys.path[:] = sys.argv[2:]; from flagger.daemon import readers"
        command = [sys.executable, "-P", "-c", f"{start}; readers.serve()", str(folder), *sys.path]
        pipes = subprocess.PIPE, subprocess.PIPE, subprocess.DEVNULL
        # Readers inherit the mask, so they are safe from their first instant.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, blocked)
        try:
            self._processes = deque(
                subprocess.Popen(command, -1, None, *pipes, pass_fds=[folder]) for _ in range(count)
            )
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._asked: deque[subprocess.Popen[bytes]] = deque()
        for process in self._processes:
            assert process.stdout
            widen_pipe(process.stdout.fileno())

    def ask(self, names: Sequence[str], with_origins: bool) -> None:
        process = self._processes[0]
        self._processes.rotate()
        self._asked.append(process)
        assert process.stdin
        with contextlib.suppress(BrokenPipeError):
            pickle.dump((names, with_origins), process.stdin)
            process.stdin.flush()

    def answer(self) -> list[Message | Unreadable]:
        output = self._asked.popleft().stdout
        assert output
        try:
            return [Message(*m) if isinstance(m, tuple) else m for m in pickle.load(output)]
        except (EOFError, pickle.UnpicklingError):
            raise ReaderDied from None

    def close(self) -> None:
        for process in self._processes:
            with contextlib.suppress(BrokenPipeError), process:
                process.kill()


def serve() -> None:
    with contextlib.suppress(OSError):
        os.nice(_NICENESS)
    # Questions are taken in while an answer is being written, or both sides could wait for ever.
    with ThreadPoolExecutor(1) as thread:
        while sys.stdin.buffer.peek(1):  # type: ignore[union-attr]
            work = thread.submit(_answer, int(sys.argv[1]), *pickle.load(sys.stdin.buffer))
            work.add_done_callback(lambda done: done.exception() and os._exit(1))


def _answer(folder: int, names: list[str], with_origins: bool) -> None:
    parts = slice(None if with_origins else Message._fields.index("origin"))
    messages = (read_claim(name, folder) for name in names)
    pickle.dump([m[parts] if isinstance(m, Message) else m for m in messages], sys.stdout.buffer)
    sys.stdout.buffer.flush()
