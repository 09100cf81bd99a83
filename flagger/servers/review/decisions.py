"""A reviewer's decisions: each records a correction and moves the message."""

import contextlib
import re
import secrets
from typing import NamedTuple

import structlog

from flagger.errors import DataError, Refusal
from flagger.message import CLEAN, EVERYONE, Message
from flagger.servers.batcher import Daemon
from flagger.servers.review.entries import QueueEntry, find_entry
from flagger.servers.review.listing import Listing
from flagger.sinks import moves
from flagger.sinks.folders import Queue
from flagger.state import store

log = structlog.get_logger()

_REMEMBERED_DECISIONS = 200
_VERDICT = re.compile(rb'^\{"verdict":"[^"]*","score":[^,]*(?:,"reviewed":true)?')


class _Decided(NamedTuple):
    before: QueueEntry
    after: QueueEntry
    message: Message | None
    """None if there is nothing in it to learn."""
    taught_before: str | None
    label: str


class Decisions:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._undoable: dict[str, _Decided] = {}

    def decide(self, listing: Listing, id: str, label: str) -> str:
        """Returns the ticket that undoes it."""
        if (entry := find_entry(listing.folder, id)) is None:
            raise _gone()
        # Whoever confirms the verdict that a message has is that queue's consumer.
        path = self._daemon.queues[label].path
        target = Queue(path, claimed=path == listing.folder.parent)
        try:
            message = taught = None
            with contextlib.suppress(DataError):
                message = store.teachable(entry.read(listing.options, keep_raw=True), id)
                taught = store.label_of(self._daemon.config.examples, message)
            # Taught first: after a crash in between, the message is still there to be seen.
            self._teach(message, label)
            try:
                moved = self._move(entry, target, entry.record and _reviewed(entry.record, label))
            except OSError:
                self._teach(message, taught)
                raise
        except FileNotFoundError:
            raise _gone() from None
        log.info("reviewed", id=id, queue=listing.folder.parent.name, verdict=label)
        ticket = secrets.token_hex(8)
        self._undoable[ticket] = _Decided(entry, moved, message, taught, label)
        if len(self._undoable) > _REMEMBERED_DECISIONS:
            del self._undoable[next(iter(self._undoable))]
        return ticket

    def undo(self, ticket: str) -> tuple[str, str]:
        """Returns the message's queue and id."""
        if (decided := self._undoable.get(ticket)) is None:
            raise Refusal(404, "that decision is too old to undo, or was undone already")
        before, after, message, taught, label = decided
        if message and store.label_of(self._daemon.config.examples, message) != label:
            del self._undoable[ticket]
            raise Refusal(409, "somebody has decided otherwise since, so nothing was undone")
        queue = Queue(before.path.parents[1])
        try:
            if find_entry(after.path.parent, after.id) is None:
                raise FileNotFoundError(after.path)
            restored = self._move(after, queue, before.record)
        except FileNotFoundError:
            self._teach(message, taught)
            del self._undoable[ticket]
            raise Refusal(409, "the correction is undone, but a consumer has the message") from None
        self._teach(message, taught)
        del self._undoable[ticket]
        log.info("review undone", id=restored.id, queue=queue.path.name)
        return queue.path.name, restored.id

    def _teach(self, message: Message | None, label: str | None) -> None:
        if message and label:
            store.learn(self._daemon.config.examples, label, [message])
        elif message:
            store.forget(self._daemon.config.examples, [message], EVERYONE)

    def _move(self, entry: QueueEntry, target: Queue, record: bytes | None) -> QueueEntry:
        queues = self._daemon.queues
        if entry.record is None or record is None:
            return entry._replace(path=moves.move_file(queues, entry.path, target))
        path = moves.move_record(queues, entry.path, entry.record, target, record)
        return QueueEntry.of_record(path, record)


def _reviewed(record: bytes, label: str) -> bytes:
    head = b'{"verdict":"%s","score":%d,"reviewed":true' % (label.encode(), label != CLEAN)
    return _VERDICT.sub(head, record)


def _gone() -> Refusal:
    return Refusal(404, "the queue has no such message; somebody may have taken it")
