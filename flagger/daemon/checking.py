"""Scores many files on every core, and moves nothing."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

from flagger.daemon.stream import worker_count
from flagger.decode.files import Item, read_file
from flagger.decode.folders import files_of
from flagger.decode.options import ReadOptions
from flagger.errors import FlaggerError
from flagger.message import Message

Report = Callable[[list[Item]], bytes]

_FILES_PER_TASK = 512
_BATCH_ITEMS = 4096
_BATCH_BYTES = 4 << 20


def check_paths(
    paths: Sequence[str], options: ReadOptions, report: Report, with_origins: bool
) -> Iterator[bytes]:
    """What `report` says of each batch of messages, in order."""

    def reports(files: list[str]) -> Iterator[bytes]:
        items: Iterable[Item] = (item for file in files for item in read_file(file, options))
        return map(report, _in_batches(items if with_origins else map(_without_origin, items)))

    files = files_of(paths)
    if len(files) <= _FILES_PER_TASK or worker_count() == 1:
        yield from reports(files)
        return
    # Parsing mail holds the GIL, so this takes processes. Forked, they share the loaded model.
    tasks = [files[n : n + _FILES_PER_TASK] for n in range(0, len(files), _FILES_PER_TASK)]
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(worker_count(), context, _start_worker, (reports,))
    try:
        yield from pool.map(_run_task, tasks)
    except BrokenExecutor:
        raise FlaggerError("a worker process died; the output is incomplete") from None
    finally:
        pool.shutdown(cancel_futures=True)


def _without_origin(item: Item) -> Item:
    """A batch that keeps every header does not fit the processor's cache."""
    place, message, _ = item
    return (
        Item(place, Message(*message[:3]))
        if isinstance(message, Message) and message.fields
        else item
    )


def _in_batches(items: Iterable[Item]) -> Iterator[list[Item]]:
    batch: list[Item] = []
    size = 0
    for item in items:
        batch.append(item)
        size += len(item.message.text) if isinstance(item.message, Message) else 0
        if len(batch) == _BATCH_ITEMS or size > _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


_job: Callable[[list[str]], Iterator[bytes]]


def _start_worker(job: Callable[[list[str]], Iterator[bytes]]) -> None:
    global _job
    _job = job
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_leave_with_parent, daemon=True).start()


def _leave_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_task(files: list[str]) -> bytes:
    return b"".join(_job(files))
