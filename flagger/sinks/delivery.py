"""Moves claims into queues exactly once.

On one mount that is a rename. Otherwise the output is staged and sealed, the claim is deleted,
and the staged files are published. Deleting the claim is the commit: recovery drops staged files
whose claim is still there, and publishes the others.
"""

import errno
import os
import shutil
from collections.abc import Mapping

from flagger import disk
from flagger.errors import Unreadable
from flagger.judge.verdicts import Pieces
from flagger.sinks.folders import Queue, Queues, Staging
from flagger.sources.inbox.claims import Claims

_STREAMS = "stream"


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
        commit(claims, names, {})
        delivered |= {name: name for name in names}
    else:
        move_files(claims, queues[verdict], names, delivered)


def move_files(claims: Claims, queue: Queue, names: list[str], delivered: dict[str, str]) -> None:
    """Move claims into a queue as they are, noting each new path in `delivered`."""
    try:
        queue.admit(claims.descriptor, names, delivered)
    except OSError as error:
        if error.errno != errno.EXDEV:
            raise
        staging = Staging(queue, claims.source)
        claims.sync()
        for name in names:
            _copy(claims, name, staging)
        commit(claims, names, {staging: delivered})


def deliver_stream(queues: Queues, name: str, records: dict[str, Pieces]) -> None:
    """Put each verdict's records into a file of this name, which no other file may have.

    A verdict leaves `records` once its records are safe, so that a second call repeats nothing.
    """
    queues.create([])
    # Streams share one staging folder, so that any of them can finish what a dead one left.
    with disk.locked_folder(queues.root):
        queues.recover(_STREAMS, lambda name: False)
        for verdict in list(records):
            staging = Staging(queues[verdict], _STREAMS)
            with staging.open(name) as file:
                file.writelines(records[verdict])
            staging.seal()
            del records[verdict]
            staging.publish({})


def _copy(claims: Claims, name: str, staging: Staging) -> None:
    try:
        with claims.read(name) as original, staging.open(name) as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            staging.set_times(name, os.fstat(original.fileno()))
    except Unreadable as error:
        raise OSError(errno.EACCES, str(error), name) from None


def commit(claims: Claims, names: list[str], stagings: Mapping[Staging, dict[str, str]]) -> None:
    """Replace these claims by what has been staged for them, noting each staging's new paths."""
    for staging in stagings:
        staging.seal()
        staging.sync()
    for name in names:
        claims.delete(name)
    claims.sync()
    for staging, delivered in stagings.items():
        staging.publish(delivered)
