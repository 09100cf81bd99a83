"""A reviewer's decisions: each records corrections and moves messages, and can be undone whole."""

import contextlib
import os
import re
import secrets
from collections import defaultdict
from collections.abc import Sequence
from itertools import batched
from typing import NamedTuple

import structlog

from flagger.errors import DataError, Refusal, describe
from flagger.message import CLEAN, Message
from flagger.servers.batcher import Daemon
from flagger.servers.review.entries import QueueEntry, digest_of
from flagger.servers.review.index import Index
from flagger.servers.review.listing import Row, located, standing
from flagger.sinks import moves
from flagger.sinks.folders import Queue
from flagger.state import database as db
from flagger.state import store

log = structlog.get_logger()

MOST_AT_ONCE = 20_000
_REMEMBERED_DECISIONS, _REMEMBERED_MESSAGES = 200, 100_000
_TAUGHT_AT_ONCE = 200
_VERDICT = re.compile(rb'^(?:\{"verdict":"[^"]*","score":[^,]*(?:,"reviewed":true)?)?')


class _Move(NamedTuple):
    """Holds a message as it is, and as it is to be."""

    before: Row
    after: Row
    head: bytes
    """How a record is to begin: its verdict and score. Empty leaves them as they are."""


class _Decided(NamedTuple):
    label: str
    way_back: list[_Move]
    taught_before: dict[bytes, str]
    """By the key of each correction that was made."""


class Decisions:
    """Remembers the latest decisions, so that they can be undone."""

    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._undoable: dict[str, _Decided] = {}

    def decide(self, index: Index, cards: Sequence[Sequence[Row]], label: str) -> tuple[str, int]:
        """Give every message of these cards the label. Return the ticket for undo, and a count."""
        if (count := sum(map(len, cards))) > MOST_AT_ONCE:
            raise Refusal(413, f"{count:,} messages are chosen, and the limit is {MOST_AT_ONCE:,}")
        entries = located(index, (row for card in cards for row in card))
        # One correction for each card, or a raid would outweigh all else at the next retrain.
        own = {next((row for row in card if row in entries), None) for card in cards}
        taught = [row for row in entries if row in own or row.is_taught]
        # Taught first: after a crash in between, the message is still there to be seen.
        keys, before = self._teach(index, {row: entries[row] for row in taught}, label)
        way_back: list[_Move] = []
        try:
            planned = [_to_label(row, label, row in keys) for row in entries]
            self._move(index, planned, entries, way_back)
        except OSError as error:
            if not way_back:
                raise
            log.error("cannot move all that was reviewed", error=describe(error))
        finally:
            moved = {move.after.number for move in way_back}
            kept = {key for row, key in keys.items() if row.number in moved}
            store.relabel(
                self._daemon.config.examples, {k: before[k] for k in before.keys() - kept}
            )
        if not way_back:
            raise Refusal(404, "the queue has no such message; somebody may have taken it")
        count = sum(move.after.size for move in way_back)
        log.info("reviewed", id=next(iter(entries.values())).id, messages=count, verdict=label)
        return self._remember(_Decided(label, way_back, {key: before[key] for key in kept})), count

    def undo(self, index: Index, ticket: str) -> tuple[Row, str]:
        """Take a decision back, and return the first message that is back, with its id."""
        if (decided := self._undoable.get(ticket)) is None:
            raise Refusal(404, "that decision is too old to undo, or was undone already")
        label, way_back, taught_before = decided
        examples = self._daemon.config.examples
        if set(store.labels_of(examples, taught_before).values()) - {label}:
            del self._undoable[ticket]
            raise Refusal(409, "somebody has decided otherwise since, so nothing was undone")
        # A file may have been renamed since, when another record left it.
        rows = {row.key: row for row in standing(index, (move.before.key for move in way_back))}
        entries = located(index, rows.values())
        planned = [
            m._replace(before=r) for m in way_back if (r := rows.get(m.before.key)) in entries
        ]
        restored: list[_Move] = []
        self._move(index, planned, entries, restored)
        store.relabel(examples, self._not_taught_since(ticket))
        del self._undoable[ticket]
        if not restored:
            raise Refusal(409, "the correction is undone, but a consumer has the message")
        log.info("review undone", messages=sum(move.before.size for move in restored))
        row = restored[0].before
        return row, QueueEntry(index.path(row.folder, row.name), row.digest, None).id

    def _not_taught_since(self, ticket: str) -> dict[bytes, str]:
        """Return the labels to restore. A later decision on the same text takes over the others."""
        labels, tickets = dict(self._undoable[ticket].taught_before), list(self._undoable)
        for later in map(self._undoable.__getitem__, tickets[tickets.index(ticket) + 1 :]):
            for key in labels.keys() & later.taught_before.keys():
                later.taught_before[key] = labels.pop(key)
        return labels

    def _remember(self, decided: _Decided) -> str:
        undoable = self._undoable
        undoable[ticket := secrets.token_hex(8)] = decided
        while (
            len(undoable) > _REMEMBERED_DECISIONS
            or sum(len(each.way_back) for each in undoable.values()) > _REMEMBERED_MESSAGES
        ):
            del undoable[next(iter(undoable))]
        return ticket

    def _teach(
        self, index: Index, entries: dict[Row, QueueEntry], label: str
    ) -> tuple[dict[Row, bytes], dict[bytes, str]]:
        """Return each correction's key, and the label that each key had before."""
        examples, keys, before = (
            self._daemon.config.examples,
            dict[Row, bytes](),
            dict[bytes, str](),
        )
        for rows in batched(entries, _TAUGHT_AT_ONCE, strict=False):
            messages: dict[bytes, Message] = {}
            for row in rows:
                with contextlib.suppress(DataError, FileNotFoundError):
                    message = store.teachable(entries[row].read(index.options, keep_raw=True), "")
                    keys[row] = store.key_of(message)
                    messages[keys[row]] = message
            if messages:
                before = store.labels_of(examples, messages) | before
                store.learn(examples, label, messages.values())
        return keys, before

    def _move(
        self,
        index: Index,
        planned: Sequence[_Move],
        entries: dict[Row, QueueEntry],
        way_back: list[_Move],
    ) -> None:
        """Make the moves in the queues and in the index. `way_back` gains the reverse of each."""
        routes = defaultdict[tuple[str, str], list[_Move]](list)
        for move in planned:
            routes[move.before.folder, move.after.folder].append(move)
        for (source, target), own in routes.items():
            files = defaultdict[str, dict[bytes, bytes]](dict)
            for move in own if source != target else ():
                path, _, record = entries[move.before]
                files[path.name] |= {record: _with_head(record, move.head)} if record else {}
            moved = moves.Moved({}, {})
            try:
                if files:
                    queue = Queue.with_folder(index.queues / target)
                    moves.move(self._daemon.queues, index.queues / source, files, queue, moved)
            finally:
                with db.transaction(index.database):
                    way_back += _note_moves(index, own, entries, moved)
                index.revision += 1


def _to_label(row: Row, label: str, is_taught: bool) -> _Move:
    # Whoever confirms the label that a message has is that queue's consumer.
    confirmed = row.folder if label == CLEAN else f"{label}/cur"
    folder = confirmed if row.queue == label else f"{label}/new"
    head = b'{"verdict":"%s","score":%d,"reviewed":true' % (label.encode(), label != CLEAN)
    return _Move(row, row._replace(folder=folder, is_reviewed=True, is_taught=is_taught), head)


def _head_of(record: bytes | None) -> bytes:
    found = _VERDICT.match(record or b"")
    return found[0] if found else b""


def _with_head(record: bytes, head: bytes) -> bytes:
    return head + record[len(old) :] if (old := _head_of(record)) and head else record


def _note_moves(
    index: Index, planned: Sequence[_Move], entries: dict[Row, QueueEntry], moved: moves.Moved
) -> list[_Move]:
    """Update the index, so that each message keeps its number, and return the reverse moves."""
    way_back = []
    for before, after, head in planned:
        path, digest, record = entries[before]
        name = before.name
        if before.folder != after.folder:
            if path.name not in moved.delivered:
                continue
            name = os.fsencode(os.path.basename(moved.delivered[path.name]))
            digest = digest_of(_with_head(record, head)) if record else digest
        after = after._replace(name=name, digest=digest)
        index.place(after.number, after.folder, name, digest, after.is_reviewed, after.is_taught)
        way_back.append(_Move(after, before, _head_of(record)))
    for old, new in moved.kept.items():
        index.rename(planned[0].before.folder, os.fsencode(old), os.fsencode(os.path.basename(new)))
    return way_back
