"""The examples that users taught, in SQLite. Each is keyed by its content, so it exists once."""

import contextlib
import hashlib
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from flagger.errors import DataError, FlaggerError, Unreadable
from flagger.message import Message
from flagger.transport import disk

SCHEMA_VERSION = 1
_SCHEMA = """CREATE TABLE examples (
    key BLOB PRIMARY KEY, label TEXT NOT NULL, text BLOB NOT NULL, fields BLOB NOT NULL)"""
# Which of two stores has the later word on a message. Readers of `examples` need not know of it.
_CHANGES = "CREATE TABLE IF NOT EXISTS changes (key BLOB PRIMARY KEY, time INTEGER NOT NULL)"
_BUSY_SECONDS = 20


class Example(NamedTuple):
    key: bytes
    label: str
    text: bytes
    fields: bytes


def key_of(message: Message) -> bytes:
    """What a message says, who sent it, where it links and what is attached; spacing aside."""
    origin = message.origin
    senders = [origin.headers.get(name, []) for name in ("from", "reply-to")]
    texts = [b" ".join(text.split()) for text in (message.text, *message.other_readings)]
    parts = [*texts, *("\n".join(p).encode(errors="replace") for p in (*senders, origin.targets))]
    return hashlib.sha256(b"".join(b"%d:%s" % (len(part), part) for part in parts)).digest()


def teachable(message: Message | Unreadable, place: str) -> Message:
    if isinstance(message, Unreadable) or not (message.text.strip() or message.fields):
        reason = message if isinstance(message, Unreadable) else "no text"
        raise DataError(f"{place}: {reason}; nothing was changed")
    return message


def learn(path: Path, label: str, messages: Iterable[Message]) -> dict[str, int]:
    """How many were new, moved from another label, and already known."""
    counts = {"new": 0, "moved": 0, "already known": 0}
    examples = [Example(key_of(m), label, m.text, m.fields) for m in messages]
    create(path)
    with transaction(path) as database:
        _note_changes(database, [example.key for example in examples])
        for example in examples:
            old = _label(database, example.key)
            counts["new" if old is None else "already known" if old == label else "moved"] += 1
            if old != label:
                database.execute("REPLACE INTO examples VALUES (?, ?, ?, ?)", example)
    return counts


def forget(path: Path, messages: Iterable[Message]) -> int:
    keys = [(key_of(message),) for message in messages]
    if not path.exists():
        return 0
    with transaction(path) as database:
        _note_changes(database, [key for (key,) in keys])
        return database.executemany("DELETE FROM examples WHERE key = ?", keys).rowcount


def _note_changes(database: sqlite3.Connection, keys: list[bytes]) -> None:
    # Later than the word that it replaces, even if that came from a faster clock.
    database.executemany(
        "INSERT INTO changes VALUES (?, ?) ON CONFLICT (key) DO UPDATE "
        "SET time = max(excluded.time, time + 1)",
        [(key, time.time_ns()) for key in keys],
    )


def label_of(path: Path, message: Message) -> str | None:
    if not path.exists():
        return None
    with transaction(path, "DEFERRED") as database:
        return _label(database, key_of(message))


def _label(database: sqlite3.Connection, key: bytes) -> str | None:
    row = database.execute("SELECT label FROM examples WHERE key = ?", [key]).fetchone()
    return str(row[0]) if row else None


def read_examples(path: Path) -> list[Example]:
    """In the order of their keys, so that the order of teaching does not change a model."""
    if not path.exists() or not path.stat().st_size:
        return []
    # Writable if it can be, which lets SQLite undo what a killed `learn` left half done.
    with transaction(path, "DEFERRED") as database:
        return list(map(Example._make, database.execute("SELECT * FROM examples ORDER BY key")))


def create(path: Path) -> None:
    disk.make_folder(path.parent)
    with contextlib.suppress(FileExistsError), open(path, "xb", opener=disk.private_opener) as file:
        disk.share_with_folder(file.fileno(), path.parent, disk.FILE_MODE)


@contextlib.contextmanager
def transaction(path: Path, kind: str = "IMMEDIATE") -> Iterator[sqlite3.Connection]:
    try:
        address = f"{path.absolute().as_uri()}?mode=rw"
        connection = sqlite3.connect(address, _BUSY_SECONDS, isolation_level=None, uri=True)
        with contextlib.closing(connection) as database:
            database.execute("PRAGMA secure_delete = ON")  # forgotten text is overwritten
            database.execute(f"BEGIN {kind}")
            (version,) = database.execute("PRAGMA user_version").fetchone()
            if version > SCHEMA_VERSION:
                raise FlaggerError(f"{path}: written by a newer flagger; upgrade this one")
            if version == 0:
                database.execute(_SCHEMA)
                database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")
            if kind == "IMMEDIATE":
                database.execute(_CHANGES)
            yield database
            database.execute("COMMIT")
    except sqlite3.Error as error:
        raise FlaggerError(f"{path}: cannot use the stored examples: {error}") from None
