"""Keeps the stored corrections and a broker's copy the same. The latest word on each wins.

At the broker a correction's field is its message's key and then its user's name.

| Key                                 | Holds                                                  |
| `_corrections`, `_user_corrections` | Each one's time and label, which is empty if forgotten |
| `_examples`, `_user_examples`       | The length of its text, the text and the fields        |
| `_raw`                              | Its raw mail                                           |
| `_changed`                          | A token that each change replaces                      |
| `_recent`                           | The latest changes: old token, new token and fields    |

flagger 0.1 takes all in `_corrections` for everyone's, so users' own have keys of their own.
"""

import contextlib
import secrets
import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from flagger.redis.connection import Shard
from flagger.state import database as db
from flagger.state import store
from flagger.state.database import FORGOTTEN, Correction
from flagger.state.likeness import KEY_BYTES

_Words = dict[bytes, tuple[int, str]]
_Change = tuple[bytes | None, bytes, list[bytes]]

_UNSAID = 0, FORGOTTEN
_AT_ONCE = 100
_RECENT_CHANGES = 200


def latest_change(shard: Shard) -> bytes | None:
    """Return a token that differs after each change to the broker's copy."""
    change: bytes | None = shard.call("GET", shard.key("_changed"))
    return change


def share(path: Path, shard: Shard, wait: float = db.WAIT_SECONDS) -> None:
    """Exchange what has changed on either side, or compare all where that is not known."""
    change = latest_change(shard)
    if not path.exists() and not _words_at(shard, None):
        return
    db.create(path)
    with db.connect(path, wait) as database:
        query = "SELECT revision, change FROM brokers WHERE prefix = ?"
        shared = database.execute(query, [shard.prefix]).fetchone() or (0, None)
        revision = db.revision(database)
        if shared == (revision, change) and change:
            return
        changed = _changed_at(shard, shared[1], change)
        ours = _words_in(database, 0 if changed is None else shared[0])
        theirs = _words_at(shard, None if changed is None else changed | ours.keys())
        for field in theirs.keys() - ours.keys():
            ours[field] = db.latest_label(database, *_split(field))
        for fields in _in_batches(f for f, word in ours.items() if word > theirs.get(f, _UNSAID)):
            _push(database, shard, fields)
        for fields in _in_batches(f for f, word in theirs.items() if word > ours[f]):
            store.merge(path, _fetch(shard, {field: theirs[field] for field in fields}), wait)
        if shared != (revision, change):
            row = shard.prefix, revision, change
            database.execute("REPLACE INTO brokers VALUES (?, ?, ?)", row)


def _in_batches(fields: Iterable[bytes]) -> list[list[bytes]]:
    listed = list(fields)
    return [listed[start : start + _AT_ONCE] for start in range(0, len(listed), _AT_ONCE)]


def _split(field: bytes) -> tuple[bytes, str]:
    return field[:KEY_BYTES], field[KEY_BYTES:].decode()


def _hash_of(shard: Shard, name: str, field: bytes) -> str:
    return shard.key(f"_user_{name}" if field[KEY_BYTES:] else f"_{name}")


def _changed_at(shard: Shard, old: bytes | None, new: bytes | None) -> set[bytes] | None:
    """The fields that changed between two tokens, or None if the record of that has a gap."""
    steps = {}
    for entry in shard.call("LRANGE", shard.key("_recent"), 0, -1):
        with contextlib.suppress(msgspec.DecodeError):
            before, after, fields = msgspec.msgpack.decode(entry, type=_Change)
            steps[before] = after, fields
    changed = set[bytes]()
    while old and old != new and old in steps:
        old, fields = steps.pop(old)
        changed.update(fields)
    return changed if old and old == new else None


def _words_in(database: sqlite3.Connection, revision: int) -> _Words:
    query = "SELECT key, user, time, label FROM corrections WHERE number > ?"
    rows = database.execute(query, [revision])
    return {key + user.encode(): (time, label) for key, user, time, label in rows}


def _words_at(shard: Shard, fields: set[bytes] | None) -> _Words:
    """The words in these fields, or in all. What makes no sense is passed over."""
    values: dict[bytes, bytes | None] = {}
    if fields is None:
        for name in "_corrections", "_user_corrections":
            flat = shard.call("HGETALL", shard.key(name))
            values.update(zip(flat[::2], flat[1::2], strict=True))
    for batch in _in_batches(fields or ()):
        commands = [("HGET", _hash_of(shard, "corrections", field), field) for field in batch]
        values.update(zip(batch, shard.transaction(commands), strict=True))
    words = {}
    for field, value in values.items():
        with contextlib.suppress(ValueError):
            stamp, label = (value or b"").decode().split(" ")
            if Correction(*_split(field), label, int(stamp)).is_valid():
                words[field] = int(stamp), label
    return words


def _push(database: sqlite3.Connection, shard: Shard, fields: list[bytes]) -> None:
    token = secrets.token_hex(8).encode()
    commands: list[tuple[Any, ...]] = [("GETSET", shard.key("_changed"), token)]
    with db.transaction(database, "DEFERRED"):
        for field in fields:
            stamp, label = db.latest_label(database, *_split(field))
            *_, text, clues, raw = db.read(database, *_split(field)) or (b"", b"", b"")
            example = label and b"%d %s%s" % (len(text), text, clues)
            for key, value in (
                (_hash_of(shard, "corrections", field), f"{stamp} {label}"),
                (_hash_of(shard, "examples", field), example),
                (shard.key("_raw"), raw),
            ):
                commands.append(("HSET", key, field, value) if value else ("HDEL", key, field))
    previous = shard.transaction(commands)[0]
    recent, change = shard.key("_recent"), msgspec.msgpack.encode((previous, token, fields))
    shard.transaction([("LPUSH", recent, change), ("LTRIM", recent, 0, _RECENT_CHANGES - 1)])


def _fetch(shard: Shard, words: _Words) -> Iterator[Correction]:
    commands: list[tuple[Any, ...]] = []
    for field, (_, label) in words.items():
        commands.append(("HGET", _hash_of(shard, "examples", field), field))
        # flagger 0.1 forgets a mail without knowing of its raw copy.
        commands.append(("HGET" if label else "HDEL", shard.key("_raw"), field))
    answers = iter(shard.transaction(commands))
    for (field, (stamp, label)), content, raw in zip(words.items(), answers, answers, strict=True):
        length, _, rest = (content or b"").partition(b" ")
        if label == FORGOTTEN:
            yield Correction(*_split(field), label, stamp)
        elif length.isdigit():
            text, clues = rest[: int(length)], rest[int(length) :]
            yield Correction(*_split(field), label, stamp, text, clues, raw or b"")
