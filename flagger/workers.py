"""Processes that do a job for this one, since parsing holds the interpreter.

They hold no state and no locks, ignore the signals that stop a group, and end when their input
does. A job that raises anything but a FlaggerError, or crashes, costs only its process.
"""

import contextlib
import os
import pickle
import queue
import signal
import sys
from collections.abc import Callable, Sequence
from typing import IO, Any, NamedTuple, TypeVar

from flagger.disk import widen_pipe
from flagger.errors import FlaggerError

Result = TypeVar("Result")

_MOST_WORKERS = 4
_BLOCKED = signal.SIGTERM, signal.SIGINT, signal.SIGHUP
# The daemon has the most to do, and should never wait for a core.
_NICENESS = 5
_START = "import sys; sys.path[:] = sys.argv[1:]; from flagger import workers; workers._spawned()"


def worker_count() -> int:
    """Return how many processes or threads are worth running side by side."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_WORKERS)


class WorkerDied(FlaggerError):
    """A worker ended before it answered. Anything that it was given may be the cause."""


class _Process(NamedTuple):
    pid: int
    questions: IO[bytes]
    answers: IO[bytes]

    def end(self) -> None:
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        self.answers.close()
        with contextlib.suppress(BrokenPipeError):
            self.questions.close()


class Workers[Result]:
    """Runs `job` in `count` other processes, for as many threads of this one."""

    def __init__(
        self,
        job: Callable[..., Result],
        count: int,
        descriptors: Sequence[int] = (),
        forks: bool = False,
    ) -> None:
        """Forked workers share all that is loaded, but would copy other threads' locks.

        Otherwise each starts when it is first needed, with the pickled job and the `descriptors`.
        """
        self._job, self._descriptors = job, descriptors
        self._idle: queue.LifoQueue[_Process | None] = queue.LifoQueue()
        self._forks = forks
        for _ in range(count):
            self._idle.put(self._start() if forks else None)

    def call(self, *arguments: Any) -> Result:
        """Wait for a free worker, and then for what the job makes of the arguments."""
        process = self._idle.get()
        try:
            if process is None and self._forks:
                raise WorkerDied("a worker process died")
            process = process or self._start()
            try:
                _send(arguments, process.questions)
                answer: Result = pickle.load(process.answers)
            except BrokenPipeError, EOFError, pickle.UnpicklingError:
                process.end()
                process = None
                raise WorkerDied("a worker process died") from None
        finally:
            self._idle.put(process)
        if isinstance(answer, _Raised):
            raise answer.error
        return answer

    def close(self) -> None:
        """End the workers. No call may be under way."""
        while not self._idle.empty():
            if process := self._idle.get():
                process.end()

    def _start(self) -> _Process:
        (their_input, questions), (answers, their_output) = os.pipe(), os.pipe()
        widen_pipe(answers)
        process = _Process(0, open(questions, "wb"), open(answers, "rb"))  # noqa: SIM115
        # Workers inherit the mask, so they are safe from their first instant.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _BLOCKED)
        try:
            if not self._forks:
                pid = self._spawn(their_input, their_output)
                _send(self._job, process.questions)
            elif not (pid := os.fork()):
                process.questions.close()
                _serve(self._job, open(their_input, "rb"), open(their_output, "wb"))  # noqa: SIM115
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            os.close(their_input)
            os.close(their_output)
        return process._replace(pid=pid)

    def _spawn(self, their_input: int, their_output: int) -> int:
        # A descriptor that is copied onto itself is inherited.
        copies = [(their_input, 0), (their_output, 1), *((d, d) for d in self._descriptors)]
        actions: list[Any] = [(os.POSIX_SPAWN_DUP2, *pair) for pair in copies]
        # A parser's last words may quote a message.
        actions.append((os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0))
        command = [sys.executable, "-P", "-c", _START, *sys.path]
        return os.posix_spawn(sys.executable, command, os.environ, file_actions=actions)


class _Raised(NamedTuple):
    error: FlaggerError


def _send(value: object, pipe: IO[bytes]) -> None:
    pickle.dump(value, pipe, pickle.HIGHEST_PROTOCOL)
    pipe.flush()


def _spawned() -> None:
    with contextlib.suppress(OSError):
        os.nice(_NICENESS)
    _serve(pickle.load(sys.stdin.buffer), sys.stdin.buffer, sys.stdout.buffer)


def _serve(job: Callable[..., object], questions: IO[bytes], answers: IO[bytes]) -> None:
    try:
        while True:
            arguments = pickle.load(questions)
            try:
                _send(job(*arguments), answers)
            except FlaggerError as error:
                _send(_Raised(error), answers)
    finally:
        os._exit(1)
