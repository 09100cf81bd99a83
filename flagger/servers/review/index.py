"""An index of all queues: each message's place, its words, and its family of near-copies.

The queues are the truth, and the index follows them in small steps. It holds nothing precious, so
one that is damaged or was made for other queues is started afresh. One thread uses it.
"""

import contextlib
import math
import os
import re
import sqlite3
import time
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import numpy as np

from flagger import disk
from flagger.decode.folders import is_ignored
from flagger.decode.options import ReadOptions
from flagger.decode.spans import pack
from flagger.features.variants import FEWEST_SHARED_WORDS, Groups, Variants, variants
from flagger.message import CLEAN, EVERYONE, UNSURE, Message, field_of
from flagger.servers.review.entries import SHOWN_BYTES, QueueEntry, entries_in, facts_of
from flagger.state import database as db
from flagger.state.likeness import hash_for, key_of, near_copy_keys

# Change the number with the schema, or with the way that words are found.
_VERSION = 1
_SCHEMA = """
    CREATE TABLE files (
        folder TEXT, name BLOB, changed INTEGER, PRIMARY KEY (folder, name)) WITHOUT ROWID;
    CREATE TABLE entries (
        number INTEGER PRIMARY KEY, folder TEXT, name BLOB, digest TEXT, size INTEGER,
        arrived INTEGER, family INTEGER, is_reviewed INTEGER, is_taught INTEGER, likeness INTEGER);
    CREATE UNIQUE INDEX by_id ON entries (folder, name, digest);
    CREATE INDEX by_likeness ON entries (likeness);
    CREATE INDEX by_family ON entries (folder, is_reviewed, family, arrived, size);
    CREATE VIRTUAL TABLE words USING fts5(text, content='', contentless_delete=1);
    CREATE TRIGGER forgetting AFTER DELETE ON entries
        BEGIN DELETE FROM words WHERE rowid = old.number; END;"""
_STEP_MESSAGES, _STEP_NAMES = 50, 2000
_QUICK_SCAN_SECONDS, _RESTS_PER_SLOW_SCAN = 0.05, 10
_CLOCK_TICK_SECONDS = 0.05
_FAMILY_SLOTS = 1 << 19
_PURGE_SECONDS = 86400
# These scripts leave out spaces, or join words as they like. So each character counts as a word.
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u9fff\uac00-\ud7a3]")
_REVIEWED = re.compile(rb'\{"verdict":"[^"]*","score":[^,]*,"reviewed":true')

_Steps = Iterator[None]


@dataclass
class _Folder:
    seen: int | None = None
    """The folder's change time when it was last listed."""
    scan_seconds: float = 0.0
    due: float = 0.0
    steps: _Steps | None = None
    """What is left of following its last change."""
    was_read: bool = False


class Index:
    """A folder is named as `spam/new`. Numbers rise as messages are found, and none comes twice."""

    def __init__(self, path: Path, queues: Path, options: ReadOptions) -> None:
        self.queues, self.options = queues, options
        self._folders: dict[str, _Folder] = {}
        self._stack = contextlib.ExitStack()
        version = zlib.crc32(repr((_VERSION, queues, options)).encode()) >> 1
        self.database = self._open(path, version)
        highest = self.database.execute("SELECT max(number) FROM entries").fetchone()[0] or 0
        self._families = Groups(_FAMILY_SLOTS)
        self._families.count = self.revision = max(highest + 1, time.time_ns() // 1000)
        """The revision changes whenever a listing might."""
        self._purge_due = 0.0

    def _open(self, path: Path, version: int) -> sqlite3.Connection:
        def prepared(file: Path | None) -> sqlite3.Connection:
            self._stack.close()
            database = self._stack.enter_context(db.open_sqlite(file, 0))
            database.executescript(
                "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = TRUNCATE; "
                "PRAGMA recursive_triggers = ON; "
                "PRAGMA synchronous = OFF; PRAGMA cache_size = -32000; BEGIN EXCLUSIVE; COMMIT"
            )
            if not (found := database.execute("PRAGMA user_version").fetchone()[0]):
                database.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {version}; COMMIT")
            elif found != version:
                raise sqlite3.DatabaseError("made for other queues")
            return database

        try:
            db.create(path)
            return prepared(path)
        except sqlite3.OperationalError, OSError:
            return prepared(None)  # another daemon has it, or the state cannot be written
        except sqlite3.DatabaseError:
            path.unlink()
            db.create(path)
            return prepared(path)

    def close(self) -> None:
        """Release the file."""
        self._stack.close()

    @property
    def highest(self) -> int:
        """Return the highest number so far. Any message that is found later has a higher one."""
        return self._families.count - 1

    @property
    def is_filling(self) -> bool:
        """Tell whether any folder has yet to be read to its end for the first time."""
        return not all(folder.was_read for folder in self._folders.values())

    def follow(self, seconds: float, only_quick: bool = False) -> bool:
        """Take up what has changed, for about this long at most. Tell whether more is left.

        With `only_quick`, large folders and work that was begun earlier are left alone.
        """
        deadline = time.monotonic() + seconds
        found = *self.queues.glob("*/new"), *self.queues.glob("*/cur")
        names = {f"{path.parent.name}/{path.name}" for path in found}
        if not self._folders:
            names.update(*self.database.execute("SELECT DISTINCT folder FROM files"))
        working = []
        for name in sorted(names | self._folders.keys(), key=_urgency):
            folder = self._folders.setdefault(name, _Folder())
            if only_quick and (folder.steps or folder.scan_seconds > _QUICK_SCAN_SECONDS):
                continue
            if not folder.steps and time.monotonic() >= folder.due:
                folder.steps = self._follow_folder(name, folder)
            working.append(folder)
        with db.transaction(self.database):
            for folder in working:
                while folder.steps and time.monotonic() < deadline:
                    if next(folder.steps, True):
                        folder.steps, folder.was_read = None, True
        return any(folder.steps for folder in self._folders.values())

    def purge(self) -> None:
        """Once a day, rewrite the words, since only that erases those of deleted messages."""
        if time.monotonic() >= self._purge_due:
            self._purge_due = time.monotonic() + _PURGE_SECONDS
            self.database.execute("INSERT INTO words (words) VALUES ('optimize')")

    def reread(self, folder: str, name: bytes) -> None:
        """Take up one file now."""
        with db.transaction(self.database):
            for _ in self._follow_files(folder, {name: 0}):
                pass

    def place(self, number: int, folder: str, name: bytes, digest: str, *marks: bool) -> None:
        """Note where a message was moved, and whether it is reviewed and taught."""
        columns = "folder, name, digest, is_reviewed, is_taught"
        query = f"UPDATE OR REPLACE entries SET ({columns}) = (?, ?, ?, ?, ?) WHERE number = ?"
        self.database.execute(query, [folder, name, digest, *marks, number])
        self.database.execute("REPLACE INTO files VALUES (?, ?, 0)", [folder, name])

    def rename(self, folder: str, old: bytes, new: bytes) -> None:
        """Note the name that the rest of a file of records has now."""
        if new != old:
            query = "UPDATE OR REPLACE entries SET name = ? WHERE folder = ? AND name = ?"
            self.database.execute(query, [new, folder, old])
            self.database.execute("REPLACE INTO files VALUES (?, ?, 0)", [folder, new])

    def path(self, folder: str, name: bytes) -> Path:
        """Return where a file of the index lies."""
        return self.queues / folder / os.fsdecode(name)

    def _follow_folder(self, name: str, folder: _Folder) -> _Steps:
        path, found, cost = self.queues / name, dict[bytes, int](), 0.0
        with contextlib.suppress(FileNotFoundError, NotADirectoryError, PermissionError):
            if (changed := path.stat().st_ctime_ns) == folder.seen:
                return
            # A second change within the clock's tick would leave the same time.
            folder.seen = changed if time.time() - changed / 1e9 > _CLOCK_TICK_SECONDS else None
            with disk.open_folder(path) as descriptor, os.scandir(descriptor) as listed:
                started = time.monotonic()
                for entries in batched(listed, _STEP_NAMES, strict=False):
                    found.update(_change_times(entries))
                    cost += time.monotonic() - started
                    yield
                    started = time.monotonic()
        folder.scan_seconds = cost
        folder.due = time.monotonic() + _RESTS_PER_SLOW_SCAN * cost * (cost > _QUICK_SCAN_SECONDS)
        query = "SELECT name, changed FROM files WHERE folder = ? AND name > ? ORDER BY 1 LIMIT ?"
        changes, after = dict[bytes, int](), b""
        while known := self.database.execute(query, [name, after, _STEP_NAMES]).fetchall():
            changes |= {file: now for file, then in known if (now := found.pop(file, -1)) != then}
            after = known[-1][0]
            yield
        changes = {file: max(changed, 0) for file, changed in changes.items()} | found
        yield from self._follow_files(name, changes)

    def _follow_files(self, folder: str, changes: dict[bytes, int]) -> _Steps:
        """Read the files with these change times, the newest first."""
        execute, new = self.database.execute, list[tuple[QueueEntry, int, int]]()
        read: list[tuple[str, bytes, int]] = []

        def flush() -> None:
            self._add(folder, new)
            self.database.executemany("REPLACE INTO files VALUES (?, ?, ?)", read)
            new.clear()
            read.clear()

        for count, name in enumerate(sorted(changes, key=lambda each: -changes[each] or -math.inf)):
            path = self.path(folder, name)
            sizes = Counter(entry.digest for entry in entries_in(path))
            query = "SELECT digest, number, size FROM entries WHERE folder = ? AND name = ?"
            for digest, number, size in execute(query, [folder, name]).fetchall():
                if sizes.get(digest) == size:
                    del sizes[digest]
                else:
                    execute("DELETE FROM entries WHERE number = ?", [number])
                    self.revision += 1
            arrived = changes[name] or time.time_ns()
            for line, entry in enumerate(entries_in(path) if sizes else ()):
                if size := sizes.pop(entry.digest, 0):
                    new.append((entry, size, arrived + 1000 * line))
                if len(new) == _STEP_MESSAGES:
                    flush()
                    yield
            if os.path.lexists(path):
                read.append((folder, name, changes[name]))
            else:
                execute("DELETE FROM files WHERE folder = ? AND name = ?", [folder, name])
            if count % _STEP_MESSAGES == _STEP_MESSAGES - 1:
                flush()
                yield
        flush()

    def _add(self, folder: str, new: Sequence[tuple[QueueEntry, int, int]]) -> None:
        if not new:
            return
        messages = [self._read(entry) for entry, _, _ in new]
        first, (likenesses, found) = self._families.count, _likenesses(messages)
        families = self._families.add(found, len(new)).tolist()
        for row, (entry, size, arrived) in enumerate(new):
            # The families' table is small, and starts empty. This finds the closest copies anyway.
            query = "SELECT family FROM entries WHERE likeness = ? LIMIT 1"
            older = self.database.execute(query, [likenesses[row]]).fetchone()
            family = older[0] if older else families[row]
            is_reviewed = _REVIEWED.match(entry.record or b"") is not None
            place = first + row, folder, os.fsencode(entry.path.name), entry.digest, size, arrived
            values = *place, family, is_reviewed, is_reviewed, likenesses[row]
            # A request may have had the file read while this was under way.
            query = "INSERT OR IGNORE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
            if self.database.execute(query, values).rowcount:
                words = first + row, _searched(entry, messages[row])
                self.database.execute("INSERT INTO words (rowid, text) VALUES (?, ?)", words)
        self.revision += 1

    def _read(self, entry: QueueEntry) -> Message:
        with contextlib.suppress(OSError):
            if isinstance(message := entry.read(self.options), Message):
                return message
        # With its id as a second reading, it is no copy of any other.
        return Message(b"", other_readings=(entry.id.encode(), entry.opening().encode()))


def _urgency(folder: str) -> tuple[bool, bool, bool, str]:
    return folder.endswith("/cur"), folder == f"{CLEAN}/new", folder != f"{UNSURE}/new", folder


def _change_times(entries: Sequence[os.DirEntry[str]]) -> Iterator[tuple[bytes, int]]:
    for entry in entries:
        with contextlib.suppress(FileNotFoundError):
            if not is_ignored(entry.name) and entry.is_file(follow_symlinks=False):
                yield os.fsencode(entry.name), entry.stat(follow_symlinks=False).st_ctime_ns


def _likenesses(messages: Sequence[Message]) -> tuple[list[int], Variants]:
    """Return what each message shares with near-copies, as far as a correction of it reaches."""
    keys = [next(iter(near_copy_keys(message)), b"") for message in messages]
    likenesses = [hash_for(EVERYONE, k or key_of(m)) for k, m in zip(keys, messages, strict=True)]
    texts = pack([m.text if key else b"" for key, m in zip(keys, messages, strict=True)])
    rows, hashes = variants(texts, FEWEST_SHARED_WORDS)
    # A key's first line ends with the text. The rest is the sender and the links.
    sources = (key.partition(b" ")[0] + key.partition(b"\n")[2] for key in keys)
    salts = np.array([hash_for(EVERYONE, source) for source in sources], np.int64)
    return likenesses, Variants(rows, hashes ^ salts[rows])


def _searched(entry: QueueEntry, message: Message) -> str:
    text = b"\n".join([message.text, *message.other_readings])[:SHOWN_BYTES]
    attachments = message.origin.targets[len(message.origin.links) :]
    parts = entry.path.name, *facts_of(message).values(), *attachments, field_of(message, "link")
    return _spaced("\n".join([*parts, text.decode(errors="replace")]))


def _spaced(text: str) -> str:
    if text.isascii():
        return text
    text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode())
    return _UNSPACED.sub(r" \g<0> ", text)


def words_query(search: str) -> str:
    """Return the full-text query for messages that have every word, or a word that starts so."""
    terms = (_spaced(term).strip() for term in search.replace("\0", " ").replace('"', " ").split())
    # A shorter start would match most words, and be slow.
    return " ".join(f'"{term}"' + "*" * bool(re.search(r"[^\W_]{3}$", term)) for term in terms)
