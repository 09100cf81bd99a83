"""Moves one message from a queue to another, exactly once, while consumers are at work.

The entry is claimed into its queue's `tmp/` and delivered from there as an inbox file is. A file
of records is split in two. FileNotFoundError means that somebody else has taken the entry.
"""

import contextlib
import io
import os
from collections.abc import Iterator
from pathlib import Path

from flagger import disk
from flagger.sinks import delivery
from flagger.sinks.folders import Queue, Queues, Staging
from flagger.sources.inbox.claims import CLAIMS_FOLDER, Claims


def move_file(queues: Queues, entry: Path, target: Queue) -> Path:
    """Returns the entry's new path."""
    delivered: dict[str, str] = {}
    with _claimed(queues, entry) as claims:
        delivery.move_files(claims, target, [entry.name], delivered)
    return Path(delivered[entry.name])


def move_record(queues: Queues, entry: Path, record: bytes, target: Queue, moved: bytes) -> Path:
    """Take the line `record` out of a file, and put a file that holds `moved` into `target`."""
    delivered: dict[str, str] = {}
    with _claimed(queues, entry) as claims, claims.read(entry.name, buffering=-1) as lines:
        claims.sync()
        source = _queue_of(entry.parent)
        rest, single = Staging(source, claims.source), Staging(target, claims.source)
        status = os.fstat(lines.fileno())
        has_rest = status.st_size > len(record)
        with rest.open(entry.name) if has_rest else io.BytesIO() as kept:
            for line in lines:
                if line == record:
                    break
                kept.write(line)
            else:
                raise FileNotFoundError(entry)
            kept.writelines(lines)
        with single.open(entry.name) as out:
            out.write(moved)
        stagings = [rest, single] if has_rest else [single]
        for staging in stagings:
            staging.set_times(entry.name, status)
        delivery.commit(claims, [entry.name], stagings, delivered)
    return Path(delivered[entry.name])


def recover(queues: Queues) -> None:
    """Finish or take back the moves that a crash cut short."""
    for queue in queues.existing():
        if (queue.path / "tmp" / CLAIMS_FOLDER).exists():
            with _settled_claims(queues, queue.new):
                pass


def _queue_of(folder: Path) -> Queue:
    return Queue(folder.parent, claimed=folder.name == "cur")


@contextlib.contextmanager
def _claimed(queues: Queues, entry: Path) -> Iterator[Claims]:
    with _settled_claims(queues, entry.parent) as claims:
        claims.open()
        claims.take(entry.name)
        yield claims


@contextlib.contextmanager
def _settled_claims(queues: Queues, folder: Path) -> Iterator[Claims]:
    def settle() -> None:
        names = delivery.recover(claims, queues)
        for queue in queues.existing():
            Staging(Queue(queue.path, claimed=True), claims.source).recover(names.__contains__)
        if names:
            _queue_of(folder).admit(claims.descriptor, names, {})

    home = folder.parent / "tmp"
    _queue_of(folder).create()
    with disk.locked_folder(home) as locked, disk.open_folder(folder) as descriptor:
        claims = Claims(home, descriptor, locked)
        try:
            settle()
            yield claims
        finally:
            settle()
            claims.close()
