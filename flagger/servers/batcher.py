"""Reads and judges what clients send, so that no request holds up another.

Small requests are read on the event loop, and those that arrive together share one batch. A
larger one is read in another process, and waits only for requests of its own order of size.
"""

import asyncio
import bisect
import itertools
import operator
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import structlog

from flagger.config import Config
from flagger.decode import limits
from flagger.decode.batch import Decoded
from flagger.decode.containers import COMPRESSED
from flagger.errors import Unreadable
from flagger.judge.judge import Judge
from flagger.judge.verdicts import Verdict, Verdicts
from flagger.message import CLEAN, FAILED, UNSURE, Message
from flagger.sinks.folders import Queues
from flagger.sinks.log import message_id
from flagger.sinks.sink import Meter
from flagger.workers import WorkerDied, Workers

log = structlog.get_logger()

Result = TypeVar("Result")
Messages = Sequence[Message | Unreadable]

_QUICK_BYTES = 128 << 10
# The size above which each lane takes requests, and its number of workers.
_LANES = {_QUICK_BYTES: 2, limits.MIB: 1, 8 * limits.MIB: 1}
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

    def notify(self, decoded: Decoded, verdicts: Verdicts) -> None:
        """Pass a judged batch on to those who are to be told."""

    def unready(self) -> str | None:
        """Why it should not be sent work just now."""


class _Request(NamedTuple):
    messages: Messages
    user: str


class Answer(NamedTuple):
    """What was decided about the messages of one request."""

    judge: Judge
    messages: Messages
    verdicts: list[Verdict]


def log_check(transport: asyncio.BaseTransport, user: str, answer: Answer, **more: object) -> None:
    """Log enough to find a mail in the mail server's log, and none of its text."""
    (message,), (decided,) = answer.messages, answer.verdicts
    peer = transport.get_extra_info("peername")
    # A line costs about a tenth of a check.
    (log.debug if decided.verdict == CLEAN else log.info)(
        "checked",
        message_id=message_id(message) if isinstance(message, Message) else None,
        user=user or None,
        client=peer[0] if isinstance(peer, tuple) else "unix",
        verdict=decided.verdict,
        score=None if decided.verdict == FAILED else decided.score,
        model=answer.judge.model.metadata.id,
        **dict([decided.note] if decided.note else []) | more,
    )


def weight(body: bytes) -> int:
    """Return the most bytes that reading a body can mean."""
    return limits.MESSAGE_BYTES if COMPRESSED.match(body) else len(body)


class _Lane:
    def __init__(self, count: int) -> None:
        self.threads = ThreadPoolExecutor(count)
        self._workers: Workers[Any] = Workers(operator.call, count)

    def read(self, read: Callable[[], Result]) -> Result:
        try:
            result: Result = self._workers.call(read)
        except WorkerDied:
            result = self._workers.call(read)  # it may have died while it was idle
        return result


class RequestBatcher:
    """Each `size` is a request's `weight`."""

    def __init__(self, daemon: Daemon) -> None:
        self.daemon = daemon
        self._waiting: dict[str, list[tuple[_Request, asyncio.Future[Answer]]]] = {}
        self._lanes = list(map(_Lane, _LANES.values()))

    async def read(self, read: Callable[[], Result], size: int) -> Result:
        """Decode a request. `read` may go to another process, so it must be fit to pickle."""
        if size <= _QUICK_BYTES:
            return read()
        return await self.run(partial(self._lane(size).read, read), size)

    async def run(self, work: Callable[[], Result], size: int) -> Result:
        """Do other work on a request, on a thread if it is large."""
        if size <= _QUICK_BYTES:
            return work()
        return await asyncio.get_running_loop().run_in_executor(self._lane(size).threads, work)

    def _lane(self, size: int) -> _Lane:
        return self._lanes[bisect.bisect_left(list(_LANES), size) - 1]

    async def ask(
        self, entrance: str, messages: Messages, size: int, user: str, started: float
    ) -> Answer:
        """Judge a user's messages. `started` is when the request was taken up."""
        request, loop = _Request(messages, user), asyncio.get_running_loop()
        if size > _QUICK_BYTES:
            return (await self.run(partial(self._judge, entrance, started, [request]), size))[0]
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
        decoded = Decoded.of(messages, [user for sent, user in requests for _ in sent])
        self.daemon.notify(decoded, verdicts := judge.decide(decoded, is_traffic=True))
        counts, rest = verdicts.counts(), iter(verdicts.each())
        self.daemon.meter.judged(entrance, verdicts, started)
        level = log.info if counts.keys() - {CLEAN, UNSURE} else log.debug
        level("answered", id=entrance, verdicts=counts, model=verdicts.model_id)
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
