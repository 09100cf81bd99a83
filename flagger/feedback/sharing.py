"""Keeps the stored examples and a broker's copy the same. For each message the latest word wins.

A forgotten example leaves its key and an empty label behind, so that no other copy brings it back.
"""

import contextlib
import secrets
import sqlite3
from pathlib import Path
from typing import Any, NamedTuple

from flagger.feedback import store
from flagger.message import CLEAN, is_label
from flagger.transport.broker.connection import Shard

# An example from before changes were noted loses to any other word.
_WORDS = """SELECT key, coalesce(time, 1), label FROM examples LEFT JOIN changes USING (key) {only}
    UNION ALL SELECT key, time, '' FROM changes LEFT JOIN examples USING (key)
    {only} {also} label IS NULL"""
_AT_ONCE = 200


class _Word(NamedTuple):
    stamp: int
    label: str


_UNSAID = _Word(0, "")


def latest_change(shard: Shard) -> bytes | None:
    """Differs after each change to the broker's copy."""
    change: bytes | None = shard.call("GET", shard.key("_changed"))
    return change


def share(path: Path, shard: Shard) -> None:
    theirs = _words_at(shard)
    if not theirs and not path.exists():
        return
    store.create(path)
    with store.transaction(path) as database:
        ours = _words_in(database)
    newer_here = [key for key, word in ours.items() if word > theirs.get(key, _UNSAID)]
    newer_there = [key for key, word in theirs.items() if word > ours.get(key, _UNSAID)]
    for start in range(0, len(newer_here), _AT_ONCE):
        _push(path, shard, {key: ours[key] for key in newer_here[start : start + _AT_ONCE]})
    for start in range(0, len(newer_there), _AT_ONCE):
        _pull(path, shard, {key: theirs[key] for key in newer_there[start : start + _AT_ONCE]})


def _words_at(shard: Shard) -> dict[bytes, _Word]:
    flat, words = shard.call("HGETALL", shard.key("_corrections")), {}
    for key, value in zip(flat[::2], flat[1::2], strict=True):
        with contextlib.suppress(ValueError):
            stamp, label = value.decode().split(" ")
            if (label in ("", CLEAN) or is_label(label)) and int(stamp) < 1 << 62:
                words[key] = _Word(int(stamp), label)
    return words


def _words_in(database: sqlite3.Connection, key: bytes | None = None) -> dict[bytes, _Word]:
    only = {"only": "WHERE key = :key", "also": "AND"} if key else {"only": "", "also": "WHERE"}
    rows = database.execute(_WORDS.format(**only), {"key": key})
    return {key: _Word(*word) for key, *word in rows}


def _push(path: Path, shard: Shard, words: dict[bytes, _Word]) -> None:
    commands: list[tuple[Any, ...]] = [("SET", shard.key("_changed"), secrets.token_hex(8))]
    with store.transaction(path, "DEFERRED") as database:
        for key, (stamp, label) in words.items():
            row = database.execute("SELECT text, fields FROM examples WHERE key = ?", [key])
            commands.append(("HSET", shard.key("_corrections"), key, f"{stamp} {label}"))
            if example := row.fetchone():
                content = b"%d %s%s" % (len(example[0]), *example)
                commands.append(("HSET", shard.key("_examples"), key, content))
            else:
                commands.append(("HDEL", shard.key("_examples"), key))
    shard.transaction(commands)


def _pull(path: Path, shard: Shard, words: dict[bytes, _Word]) -> None:
    contents = shard.call("HMGET", shard.key("_examples"), *words)
    with store.transaction(path) as database:
        for (key, word), content in zip(words.items(), contents, strict=True):
            length, _, rest = (content or b"").partition(b" ")
            ours = _words_in(database, key).get(key, _UNSAID)  # somebody may have taught meanwhile
            if word <= ours or (word.label and not length.isdigit()):
                continue
            database.execute("REPLACE INTO changes VALUES (?, ?)", (key, word.stamp))
            if word.label:
                example = key, word.label, rest[: int(length)], rest[int(length) :]
                database.execute("REPLACE INTO examples VALUES (?, ?, ?, ?)", example)
            else:
                database.execute("DELETE FROM examples WHERE key = ?", [key])
