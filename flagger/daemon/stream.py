"""Works through a stream on every core, and hands the results on in order."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from flagger.config import seconds_in
from flagger.decode.lines import Chunk
from flagger.judge.judge import Judge
from flagger.judge.repeats import Repeats
from flagger.judge.verdicts import Judged
from flagger.sources.stdin import LineSource

Result = TypeVar("Result")
Other = TypeVar("Other")

# Below this a chunk takes less time than handing it to another thread.
_WORTH_A_THREAD_BYTES = 16 << 10
_MOST_WORKERS = 4


def worker_count() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_WORKERS)


def judge_stream(
    source: LineSource,
    judge: Callable[[], Judge],
    finish: Callable[[Judged], Result],
    should_stop: Callable[[], bool],
    wait: Callable[[], object],
) -> Iterator[Result]:
    """`finish` of each batch of lines, and of each summary of suppressed repeats."""

    def task(then: Callable[[Judged], Other]) -> Callable[[Chunk], Other]:
        current = judge()
        return lambda chunk: then(current.chunk(chunk))

    window = judge().settings.suppress_repeats
    if window is None:
        results = _in_order(source, lambda: task(finish), should_stop, wait)
        yield from (result for result in results if result is not None)
        return
    repeats = Repeats(seconds_in(window))
    for judged in _in_order(source, lambda: task(lambda batch: batch), should_stop, wait):
        yield from map(finish, repeats.summaries())
        if judged is not None:
            repeats.mute(judged)
            yield finish(judged)
    yield from map(finish, repeats.summaries(final=True))


def _in_order(
    source: LineSource,
    next_task: Callable[[], Callable[[Chunk], Result]],
    should_stop: Callable[[], bool],
    wait: Callable[[], object],
) -> Iterator[Result | None]:
    """Every line that is read comes out, also after a stop.

    `next_task` runs on the caller's thread before each chunk; what it returns may run on another.
    `wait` is called when nothing is in hand, and should return once there is input, or
    after a second. None follows each wait.
    """
    workers = worker_count()
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        while pending or not source.ended:
            if should_stop() and not source.ended:
                chunks = source.stop()
            elif len(pending) <= workers and source.has_input():
                chunks = source.read()
            elif pending:
                yield pending.popleft().result()
                continue
            else:
                wait()
                yield None
                continue
            for chunk in chunks:
                if pending or (isinstance(chunk, bytes) and len(chunk) > _WORTH_A_THREAD_BYTES):
                    pending.append(pool.submit(next_task(), chunk))
                else:
                    yield next_task()(chunk)
