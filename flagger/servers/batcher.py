"""Judges what clients send. Requests that arrive together share one batch."""

import asyncio
import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import structlog

from flagger.config import Config
from flagger.errors import Unreadable
from flagger.judge.judge import Judge
from flagger.judge.verdicts import Meter, Verdict
from flagger.message import CLEAN, UNSURE, Message
from flagger.sinks.queues import Queues

log = structlog.get_logger()

Result = TypeVar("Result")
Messages = Sequence[Message | Unreadable]

# More than this would keep other clients waiting, and goes to a thread.
_QUICK_BYTES = 128 << 10
# A connection that is already in takes this many turns of the loop to hand over its request.
_TURNS_TO_GATHER = 6


class Daemon(Protocol):
    """What the servers need of the process that they run in. All of it follows a reload."""

    config: Config
    queues: Queues
    meter: Meter

    def current(self) -> Judge: ...

    def is_behind(self) -> bool:
        """Whether `current` would take a while."""

    def model_age(self) -> float | None: ...

    def unready(self) -> str | None:
        """Why it should not be sent work just now."""


class _Request(NamedTuple):
    messages: Messages
    user: str


class Answer(NamedTuple):
    judge: Judge
    messages: Messages
    outcomes: list[Verdict]


class RequestBatcher:
    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self._waiting: dict[str, list[tuple[_Request, asyncio.Future[Answer]]]] = {}
        self._thread = ThreadPoolExecutor(2)

    async def run(self, work: Callable[[], Result], size: int) -> Result:
        """Do work on a message of `size` bytes without holding up other clients."""
        if size <= _QUICK_BYTES:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    async def ask(
        self, entrance: str, read: Callable[[], Messages], size: int, user: str
    ) -> Answer:
        """Judge the messages that `read` gives, as this user's."""
        started = time.perf_counter()
        if size > _QUICK_BYTES:
            work = partial(self._judge, entrance, started)
            return await self.run(lambda: work([_Request(read(), user)])[0], size)
        request, loop = _Request(read(), user), asyncio.get_running_loop()
        if entrance not in self._waiting:
            self._waiting[entrance] = []
            loop.call_soon(self._gather, entrance, started, _TURNS_TO_GATHER)
        answer: asyncio.Future[Answer] = loop.create_future()
        self._waiting[entrance].append((request, answer))
        return await answer

    def _gather(self, entrance: str, started: float, turns: int) -> None:
        loop = asyncio.get_running_loop()
        if turns:
            loop.call_soon(self._gather, entrance, started, turns - 1)
            return
        requests, futures = zip(*self._waiting.pop(entrance), strict=True)
        work = partial(self._judge, entrance, started, requests)
        if self.daemon.is_behind():
            done = loop.run_in_executor(None, work)
            done.add_done_callback(lambda _: _hand_out(done.result, futures))
        else:
            _hand_out(work, futures)

    def _judge(self, entrance: str, started: float, requests: Sequence[_Request]) -> list[Answer]:
        judge = self.daemon.current()
        messages = [message for request in requests for message in request.messages]
        verdicts = judge.messages(messages, [user for sent, user in requests for _ in sent])
        outcomes = verdicts.outcomes()
        verdicts.started = started
        self.daemon.meter.judged(entrance, verdicts)
        names = {outcome.verdict for outcome in outcomes}
        level = log.info if names - {CLEAN, UNSURE} else log.debug
        level("answered", id=entrance, verdicts=verdicts.counts(), model=verdicts.model_id)
        rest = iter(outcomes)
        return [
            Answer(judge, each, list(itertools.islice(rest, len(each)))) for each, _ in requests
        ]


def _hand_out(work: Callable[[], list[Answer]], futures: Sequence[asyncio.Future[Answer]]) -> None:
    try:
        for future, answer in zip(futures, work(), strict=True):
            if not future.done():
                future.set_result(answer)
    except Exception as error:
        for future in futures:
            if not future.done():
                future.set_exception(error)
