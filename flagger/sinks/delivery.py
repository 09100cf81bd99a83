"""Moves claims into queues exactly once.

On one mount that is a rename. Otherwise the output is staged and sealed, the claim is deleted,
and the stage is published. Deleting the claim is the commit: recovery drops staged files whose
claim is still there, and publishes the others.
"""

import errno
import os
import secrets
import shutil
import time
from collections.abc import Collection, Iterable, Mapping

from flagger import disk
from flagger.errors import Unreadable
from flagger.judge.verdicts import Pieces as Pieces
from flagger.sinks.queues import Queue, Queues, Stage
from flagger.sources.inbox.claims import Claims


def recover(claims: Claims, queues: Queues) -> list[str]:
    """Settle whatever was under way, and return the claims that still need a verdict."""
    names = claims.names()
    queues.recover(claims.source, set(names).__contains__)
    return names


def deliver_files(
    claims: Claims, queues: Queues, verdict: str, names: list[str], delivered: dict[str, str]
) -> None:
    """`delivered` gains each file's new path, also when an OSError stops the rest."""
    if verdict in queues.discard:
        commit(claims, names, [], delivered)
        delivered |= {name: name for name in names}
    else:
        move_files(claims, queues[verdict], names, delivered)


def move_files(claims: Claims, queue: Queue, names: list[str], delivered: dict[str, str]) -> None:
    try:
        queue.admit(claims.descriptor, names, delivered)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        stage = Stage(queue, claims.source)
        claims.sync()
        for name in names:
            _copy(claims, name, stage)
        commit(claims, names, [stage], delivered)


def deliver_records(
    claims: Claims, queues: Queues, name: str, batches: Iterable[Mapping[str, Pieces]]
) -> None:
    """Replace the claim `name` by one file of that name for each verdict among its records."""
    claims.sync()
    stages: dict[str, Stage] = {}
    for batch in batches:
        for verdict, pieces in batch.items():
            stage = stages.setdefault(verdict, Stage(queues[verdict], claims.source))
            with stage.open(name) as file:
                file.writelines(pieces)
    commit(claims, [name], stages.values(), {})


class StreamDelivery:
    """Puts a stream's records into queues. After an OSError, call `deliver` again."""

    _SOURCE = "stream"

    def __init__(self) -> None:
        self._unique = secrets.token_hex(4)

    def deliver(self, queues: Queues, batch: dict[str, Pieces]) -> None:
        """Each verdict leaves `batch` once its records are safe."""
        queues.create([])
        # Streams share one stage, so that any of them can finish what a dead one left.
        with disk.locked_folder(queues.root):
            queues.recover(self._SOURCE, lambda name: False)
            for verdict in list(batch):
                stage = Stage(queues[verdict], self._SOURCE)
                with stage.open(f"{time.time_ns()}.{self._unique}.jsonl") as file:
                    file.writelines(batch[verdict])
                stage.seal()
                del batch[verdict]
                stage.publish({})


def _copy(claims: Claims, name: str, stage: Stage) -> None:
    try:
        with claims.read(name) as original, stage.open(name) as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            stage.set_times(name, os.fstat(original.fileno()))
    except Unreadable as error:
        raise OSError(errno.EACCES, str(error), name) from None


def commit(
    claims: Claims, names: list[str], stages: Collection[Stage], delivered: dict[str, str]
) -> None:
    for stage in stages:
        stage.seal()
        stage.sync()
    for name in names:
        claims.delete(name)
    claims.sync()
    for stage in stages:
        stage.publish(delivered)
