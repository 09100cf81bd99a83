"""What users taught, and its export as JSON Lines. Each user has one label for each message."""

import json
import sqlite3
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from flagger.config import traffic_beside
from flagger.errors import DataError, Unreadable
from flagger.message import EVERYONE, Message
from flagger.state import database as db
from flagger.state import traffic
from flagger.state.database import FORGOTTEN, UNKNOWN_TIME, Correction
from flagger.state.likeness import Hashes, author_of, delivery_key, hash_for
from flagger.state.likeness import key_of as key_of

_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)


class Example(NamedTuple):
    """Holds a corrected message, as training reads it."""

    key: bytes
    label: str
    text: bytes
    fields: bytes
    time: int
    """When it was taught, in nanoseconds since 1970."""


def teachable(message: Message | Unreadable, place: str) -> Message:
    """Return the message, or raise DataError if there is nothing in it to learn."""
    if isinstance(message, Unreadable) or not (message.text.strip() or message.fields):
        reason = message if isinstance(message, Unreadable) else "no text"
        raise DataError(f"{place}: {reason}; nothing was changed")
    return message


def learn(
    path: Path, label: str, messages: Iterable[Message], user: str = EVERYONE
) -> dict[str, int]:
    """Store a user's corrections. Count those that were new, moved and already known."""
    counts = {"new": 0, "moved": 0, "already known": 0}
    messages = list(messages)
    taught = [
        Correction(key_of(m), user, label, 0, m.text, m.fields, m.origin.raw).hashed(m)
        for m in messages
    ]

    def dated(correction: Correction) -> Correction:
        then, old = db.latest_label(database, correction.key, user)
        counts["new" if old == FORGOTTEN else "already known" if old == label else "moved"] += 1
        return correction._replace(time=_later_than(then))

    db.create(path)
    with db.connect(path) as database, db.transaction(database):
        if user == EVERYONE:
            replaced = _older_keys(database, messages) - {each.key for each, _ in taught}
            db.write(database, [_erased(database, key, user) for key in replaced])
        db.write(database, ((dated(correction), hashes) for correction, hashes in taught))
    return counts


def forget(path: Path, messages: Iterable[Message], user: str | None = None) -> int:
    """Erase one user's corrections of these messages, or by default all, and count them."""
    messages = list(messages)
    keys = {key_of(message): message.text for message in messages}
    traffic.erase(traffic_beside(path), keys.values())
    if not path.exists():
        return 0
    erased, count = [], 0
    with db.connect(path) as database, db.transaction(database):
        for key in {*keys, *_older_keys(database, messages)}:
            rows = database.execute("SELECT user FROM corrections WHERE key = ?", [key])
            users = {EVERYONE, *(name for (name,) in rows)}
            for name in users if user is None else [user]:
                count += db.latest_label(database, key, name)[1] != FORGOTTEN
                erased.append(_erased(database, key, name))
        db.write(database, erased)
    return count


def _erased(database: sqlite3.Connection, key: bytes, user: str) -> tuple[Correction, Hashes]:
    then, _ = db.latest_label(database, key, user)
    return Correction(key, user, FORGOTTEN, _later_than(then)).hashed()


def _older_keys(database: sqlite3.Connection, messages: list[Message]) -> set[bytes]:
    """The keys under which flagger 0.1 stored these mails, which it may have read otherwise."""
    hashes = [hash_for(EVERYONE, delivery_key(each)) for each in messages if each.fields]
    query = "SELECT key FROM corrections WHERE sender IN (SELECT value FROM json_each(?))"
    return {key for (key,) in database.execute(query, [str(hashes)])} if hashes else set()


def _later_than(then: int) -> int:
    # The correction that is replaced may have come from a faster clock.
    return max(time.time_ns(), then + 1)


def merge(path: Path, corrections: Iterable[Correction], wait: float = db.WAIT_SECONDS) -> int:
    """Take over the corrections from elsewhere that are later than ours, and count them."""
    offered = [correction.hashed() for correction in corrections]
    db.create(path)
    with db.connect(path, wait) as database, db.transaction(database):
        return db.write(database, offered)


def labels_of(path: Path, keys: Collection[bytes]) -> dict[bytes, str]:
    """Return the label that each of these messages was taught for everyone, or FORGOTTEN."""
    if not path.exists():
        return dict.fromkeys(keys, FORGOTTEN)
    with db.connect(path, only_reads=True) as database:
        return {key: db.latest_label(database, key, EVERYONE)[1] for key in keys}


def relabel(path: Path, labels: Mapping[bytes, str]) -> None:
    """Give corrections for everyone other labels, by their keys. FORGOTTEN erases one."""
    if not labels:
        return
    with db.connect(path) as database, db.transaction(database):
        for key, label in labels.items():
            if label == FORGOTTEN:
                db.write(database, [_erased(database, key, EVERYONE)])
            elif old := db.read(database, key, EVERYONE):
                db.write(database, [old._replace(label=label, time=_later_than(old.time)).hashed()])


def newest_examples(path: Path, most: int) -> list[Example]:
    """Return the latest corrections as they were stored, whoever made them."""
    if not path.exists():
        return []
    query = """SELECT key, label, text, fields, time FROM (
        SELECT * FROM corrections WHERE label != '' ORDER BY number DESC LIMIT ?
    ) JOIN messages USING (key, user)"""
    with db.connect(path, only_reads=True) as database:
        return list(map(Example._make, database.execute(query, [most])))


def corrections_by_day(path: Path, since: float) -> dict[str, int]:
    """Count the corrections that were made on each local date since a time, and still stand."""
    if not path.exists():
        return {}
    query = """SELECT date(time / 1e9, 'unixepoch', 'localtime'), count(*) FROM corrections
        WHERE label != '' AND time > ? * 1e9 GROUP BY 1"""
    with db.connect(path, only_reads=True) as database:
        return dict(database.execute(query, [since]).fetchall())


def read_corrections(path: Path, user: str | None = None) -> Iterator[Correction]:
    """Yield one user's corrections, or by default all, the oldest first."""
    if not path.exists():
        return
    query = "SELECT key, user FROM corrections WHERE user = coalesce(?, user) ORDER BY time, key"
    with db.connect(path, only_reads=True) as database:
        # One at a time, so that a slow reader holds no lock that `learn` would wait for.
        for key, name in database.execute(query, [user]).fetchall():
            if correction := db.read(database, key, name):
                yield correction


def read_examples(path: Path) -> list[Example]:
    """Return one example for each message whose label users do not dispute.

    A correction for everyone settles any dispute about its message. The order is that of the
    keys, so that the order of teaching does not change a model.
    """
    by_key = defaultdict[bytes, dict[str, Example]](dict)
    labels_by_author = defaultdict[str, set[tuple[str, str]]](set)
    for correction in read_corrections(path):
        message, user, label = correction.message(), correction.user, correction.label
        key = key_of(message) if message.origin.headers else correction.key
        by_key[key][user] = Example(key, label, message.text, message.fields, correction.time)
        if user != EVERYONE and (author := author_of(message)):
            labels_by_author[author].add((user, label))
    disputed = {author for author, pairs in labels_by_author.items() if _disagree(pairs)}
    examples = []
    for _, by_user in sorted(by_key.items()):
        example = by_user.get(EVERYONE) or by_user[min(by_user)]
        if EVERYONE in by_user or not (
            _disagree({(user, each.label) for user, each in by_user.items()})
            or author_of(Message(example.text, example.fields)) in disputed
        ):
            examples.append(example)
    return examples


def _disagree(pairs: set[tuple[str, str]]) -> bool:
    users, labels = zip(*pairs, strict=True)
    return len(set(users)) > 1 and len(set(labels)) > 1


class _Record(msgspec.Struct):
    time: Annotated[datetime, msgspec.Meta(tz=True)] | None
    user: str | None
    label: str
    text: str
    fields: str
    raw: bytes | None
    key: bytes


def shown_date(time: int) -> str:
    """Return a correction's time as people read it, in the local zone."""
    date = _date_of(time)
    return f"{date.astimezone():%Y-%m-%d %H:%M}" if date else "-"


def _date_of(time: int) -> datetime | None:
    return None if time == UNKNOWN_TIME else _EPOCH + time // 1000 * _MICROSECOND


def exported(correction: Correction) -> bytes:
    """Return a correction as one line of JSON, in ASCII so that it is safe on a terminal."""
    key, user, label, time, *texts, raw = correction
    text, fields = (each.decode(errors="replace") for each in texts)
    record = _Record(_date_of(time), user or None, label, text, fields, raw or None, key)
    return json.dumps(msgspec.to_builtins(record), separators=(",", ":")).encode() + b"\n"


def imported(lines: Iterable[bytes], name: str) -> Iterator[Correction]:
    """Yield the corrections in an export. Raise DataError at a line that holds none."""
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield _correction(msgspec.json.decode(line, type=_Record))
        except (msgspec.DecodeError, ValueError) as error:
            raise DataError(
                f"{name}:{number}: not from `corrections --json` ({error}); nothing was changed"
            ) from None


def _correction(record: _Record) -> Correction:
    time = (record.time - _EPOCH) // _MICROSECOND * 1000 if record.time else UNKNOWN_TIME
    content = record.text.encode(), record.fields.encode(), record.raw or b""
    correction = Correction(record.key, record.user or EVERYONE, record.label, time, *content)
    if not correction.is_valid() or record.label == FORGOTTEN or record.user == EVERYONE:
        raise ValueError("its key, user, label or time cannot be one")
    return correction
