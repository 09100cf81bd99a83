"""Moves messages from one queue to another, exactly once, while consumers are at work.

An entry is claimed into its queue's `tmp/` and delivered from there as an inbox file is. A file
of records is split in two. What somebody else has taken meanwhile is passed over.
"""

import contextlib
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from flagger import disk
from flagger.sinks import delivery
from flagger.sinks.folders import Queue, Queues, Staging
from flagger.sources.inbox.claims import CLAIMS_FOLDER, Claims

Lines = Mapping[bytes, bytes]
"""The lines that are to leave a file, each with what it becomes."""


class Moved(NamedTuple):
    """Holds new paths by the old names. They are noted even if an OSError stops the rest."""

    delivered: dict[str, str]
    kept: dict[str, str]
    """What stayed of each file of records."""


def move(
    queues: Queues, folder: Path, files: Mapping[str, Lines], target: Queue, moved: Moved
) -> None:
    """Move some lines of each of these files into `target`, or with no lines the whole file."""
    with _settled_claims(queues, folder) as claims:
        claims.open()
        taken = {}
        for name, lines in files.items():
            with contextlib.suppress(FileNotFoundError):
                claims.take(name)
                taken[name] = lines
        if whole := [name for name, lines in taken.items() if not lines]:
            delivery.move_files(claims, target, whole, moved.delivered)
        if parted := {name: lines for name, lines in taken.items() if lines}:
            _split(claims, parted, Queue.with_folder(folder), target, moved)


def _split(
    claims: Claims, files: Mapping[str, Lines], source: Queue, target: Queue, moved: Moved
) -> None:
    claims.sync()
    rest, chosen = Staging(source, claims.source), Staging(target, claims.source)
    stagings: dict[Staging, dict[str, str]] = {}
    for name, leaving in files.items():
        with claims.read(name, buffering=-1) as lines, contextlib.ExitStack() as stack:
            status, outputs = os.fstat(lines.fileno()), {}
            for line in lines:
                if (staging := chosen if line in leaving else rest) not in outputs:
                    outputs[staging] = stack.enter_context(staging.open(name))
                outputs[staging].write(leaving.get(line, line))
        for staging in outputs:
            staging.set_times(name, status)
            stagings[staging] = moved.delivered if staging is chosen else moved.kept
    delivery.commit(claims, list(files), stagings)


def recover(queues: Queues) -> None:
    """Finish or take back the moves that a crash cut short."""
    for queue in queues.existing():
        if (queue.path / "tmp" / CLAIMS_FOLDER).exists():
            with _settled_claims(queues, queue.new):
                pass


@contextlib.contextmanager
def _settled_claims(queues: Queues, folder: Path) -> Iterator[Claims]:
    def settle() -> None:
        names = delivery.recover(claims, queues)
        for queue in queues.existing():
            Staging(Queue(queue.path, claimed=True), claims.source).recover(names.__contains__)
        if names:
            Queue.with_folder(folder).admit(claims.descriptor, names, {})

    home = folder.parent / "tmp"
    Queue.with_folder(folder).create()
    with disk.locked_folder(home) as locked, disk.open_folder(folder) as descriptor:
        claims = Claims(home, descriptor, locked)
        try:
            settle()
            yield claims
        finally:
            settle()
            claims.close()
