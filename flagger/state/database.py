"""The SQLite file of corrections: its schema, its migration, and the one way to write to it."""

import contextlib
import sqlite3
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from flagger import disk
from flagger.errors import ConfigError, FlaggerError, Unreadable
from flagger.message import CLEAN, EVERYONE, Message, is_label, user_name
from flagger.state.likeness import KEY_BYTES, NO_HASH, Hashes, hash_for, hashes_of, key_of
lazy from flagger.decode.mail import read_message

SCHEMA_VERSION = 2
WAIT_SECONDS = 20.0
FORGOTTEN = ""
"""The label that a forgotten correction leaves behind, so that no other copy brings it back."""
UNKNOWN_TIME = 1
"""The time of a correction from before times were noted. It loses to any other."""

# `corrections` is all that a check reads. Each write gives a row a higher `number`, and notes the
# highest in `revisions`, so a reader that finds its revision there needs only the later rows.
_SCHEMA = (
    """CREATE TABLE corrections (
        number INTEGER PRIMARY KEY, key BLOB NOT NULL, user TEXT NOT NULL, label TEXT NOT NULL,
        time INTEGER NOT NULL, fuzzy_hash INTEGER NOT NULL, exact INTEGER NOT NULL,
        near_copy INTEGER NOT NULL, sender INTEGER NOT NULL, UNIQUE (key, user))""",
    """CREATE TABLE messages (
        key BLOB NOT NULL, user TEXT NOT NULL, text BLOB NOT NULL, fields BLOB NOT NULL,
        raw BLOB NOT NULL, UNIQUE (key, user))""",
    "CREATE TABLE revisions (number INTEGER PRIMARY KEY)",
    "CREATE TABLE brokers (prefix TEXT PRIMARY KEY, revision INTEGER NOT NULL, change BLOB)",
)
_EXAMPLES_VIEW = """CREATE VIEW examples AS SELECT key, user, label, time, text, fields, raw
    FROM corrections JOIN messages USING (key, user)"""
_SCHEMA_1_ROWS = f"""
    SELECT key, '', label, coalesce(time, {UNKNOWN_TIME}), text, fields
        FROM examples LEFT JOIN changes USING (key)
    UNION ALL SELECT key, '', '', time, x'', x''
        FROM changes WHERE key NOT IN (SELECT key FROM examples)"""


class Locked(FlaggerError):
    """Another process holds the file. The same call may be tried again."""


class Correction(NamedTuple):
    """Records the label that one user last gave one message."""

    key: bytes
    user: str
    label: str
    time: int
    """The time is in nanoseconds since 1970."""
    text: bytes = b""
    fields: bytes = b""
    raw: bytes = b""
    """The mail as it came. Empty for a plain text, and for a mail that schema 1 stored."""

    def is_valid(self) -> bool:
        """Tell whether one that came from elsewhere could have been taught here."""
        try:
            has_user = self.user == EVERYONE or self.user == user_name(self.user)
        except ConfigError:
            return False
        has_time, has_key = 0 < self.time < 1 << 62, len(self.key) == KEY_BYTES
        return has_user and has_time and has_key and is_stored_label(self.label)

    def message(self) -> Message:
        """Decode the raw mail afresh, or else return the text and fields that were stored."""
        if self.raw:
            with contextlib.suppress(Unreadable):
                return read_message(self.raw)
        return Message(self.text, self.fields)

    def hashed(self, message: Message | None = None) -> tuple[Correction, Hashes]:
        """Return what `write` takes. Passing the message saves decoding it again."""
        if self.label == FORGOTTEN:
            return self, Hashes(NO_HASH, hash_for(self.user, self.key), NO_HASH, NO_HASH)
        return self, hashes_of(self.key, message or self.message(), self.user)


def is_stored_label(name: str) -> bool:
    """Tell whether a correction can have this label, which may come to name a folder."""
    return name in (FORGOTTEN, CLEAN) or is_label(name)


def create(path: Path) -> None:
    """Make the file if it is missing, for the owner and group of its folder alone."""
    disk.make_folder(path.parent)
    with contextlib.suppress(FileExistsError), open(path, "xb", opener=disk.private_opener) as file:
        disk.share_with_folder(file.fileno(), path.parent, disk.FILE_MODE)


@contextlib.contextmanager
def open_sqlite(path: Path | None, wait: float) -> Iterator[sqlite3.Connection]:
    """Open an existing SQLite file, or with None a temporary one, whatever its schema."""
    address = f"{path.absolute().as_uri()}?mode=rw" if path else ""
    connection = sqlite3.connect(address, timeout=wait, isolation_level=None, uri=True)
    with contextlib.closing(connection):
        connection.execute("PRAGMA secure_delete = ON")  # what is forgotten is overwritten
        yield connection


@contextlib.contextmanager
def connect(
    path: Path, wait: float = WAIT_SECONDS, only_reads: bool = False
) -> Iterator[sqlite3.Connection]:
    """Open the file in the present schema, waiting up to `wait` seconds for each lock.

    One who `only_reads`, and cannot migrate the file, gets a migrated temporary copy.
    """
    try:
        with contextlib.ExitStack() as stack:

            def opened(file: Path | None) -> sqlite3.Connection:
                return stack.enter_context(open_sqlite(file, wait))

            # Writable if it can be, which lets SQLite undo what a killed `learn` left half done.
            database = opened(path)
            if (version := _version(database)) > SCHEMA_VERSION:
                raise FlaggerError(f"{path}: written by a newer flagger; upgrade this one")
            if version == 0 and only_reads:
                database = opened(None)  # the file is empty, and somebody may be copying into it
            try:
                if version < SCHEMA_VERSION:
                    _migrate(database)
            except sqlite3.OperationalError:
                if not only_reads:
                    raise
                original, database = database, opened(None)
                with transaction(original, "DEFERRED"):
                    _version(original)  # takes the lock, for which `backup` would wait for ever
                    original.backup(database)
                _migrate(database)
            yield database
    except (sqlite3.Error, UnicodeDecodeError) as error:  # SQLite may quote a broken schema
        raise _explained(path, error) from None


@contextlib.contextmanager
def transaction(database: sqlite3.Connection, kind: str = "IMMEDIATE") -> Iterator[None]:
    """Commit the block whole or not at all. A DEFERRED one is for reading."""
    database.execute(f"BEGIN {kind}")
    with database:
        yield


def revision(database: sqlite3.Connection) -> int:
    """Return the number of the row that was written last, or 0."""
    return int(database.execute("SELECT coalesce(max(number), 0) FROM revisions").fetchone()[0])


def latest_label(database: sqlite3.Connection, key: bytes, user: str) -> tuple[int, str]:
    """Return the time and label of a user's correction. Of two such pairs the greater wins."""
    query = "SELECT time, label FROM corrections WHERE key = ? AND user = ?"
    return database.execute(query, (key, user)).fetchone() or (0, FORGOTTEN)


def read(database: sqlite3.Connection, key: bytes, user: str) -> Correction | None:
    """Return a user's correction with its message, unless there is none or it was forgotten."""
    query = "SELECT * FROM examples WHERE key = ? AND user = ?"
    rows = database.execute(query, (key, user)).fetchall()
    return Correction(*rows[0]) if rows else None


def write(database: sqlite3.Connection, corrections: Iterable[tuple[Correction, Hashes]]) -> int:
    """Store those that are later than their user's correction of that message, and count them.

    Call this within a transaction.
    """
    # Counted from the clock, so that no restored or new file has another file's revision.
    number = start = max(revision(database), time.time_ns())
    for (key, user, label, when, *content), hashes in corrections:
        if (when, label) <= latest_label(database, key, user):
            continue
        number += 1
        row = number, key, user, label, when, *hashes
        database.execute("REPLACE INTO corrections VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)
        if label == FORGOTTEN:
            database.execute("DELETE FROM messages WHERE key = ? AND user = ?", (key, user))
        else:
            database.execute("REPLACE INTO messages VALUES (?, ?, ?, ?, ?)", (key, user, *content))
    if number > start:
        database.execute("INSERT INTO revisions VALUES (?)", [number])
    return number - start


def _version(database: sqlite3.Connection) -> int:
    return int(database.execute("PRAGMA user_version").fetchone()[0])


def _migrate(database: sqlite3.Connection) -> None:
    with transaction(database):
        if (version := _version(database)) >= SCHEMA_VERSION:
            return  # another process was quicker
        for statement in _SCHEMA:
            database.execute(statement)
        if version == 1:
            database.execute("CREATE TABLE IF NOT EXISTS changes (key, time)")
            with contextlib.closing(database.execute(_SCHEMA_1_ROWS)) as rows:
                write(database, (each for row in rows for each in _upgraded(Correction(*row))))
            database.execute("DROP TABLE examples")
            database.execute("DROP TABLE changes")
        database.execute(_EXAMPLES_VIEW)
        database.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")


def _upgraded(old: Correction) -> Iterator[tuple[Correction, Hashes]]:
    """On Python 3.11.2, flagger 0.1 stored a mail undecoded. It becomes what others stored."""
    message = old._replace(raw=b"" if old.fields else old.text).message()
    if message.origin.headers:
        yield Correction(old.key, old.user, FORGOTTEN, old.time + 1).hashed()
        old = old._replace(key=key_of(message), text=message.text, fields=message.fields)
    yield old.hashed()


def damaged(path: Path, cause: object) -> FlaggerError:
    """Return the error for a file whose content is broken, with the remedy."""
    return FlaggerError(
        f"{path} is damaged ({cause}); restore it from a backup, or move it away to start again "
        "without corrections"
    )


def _explained(path: Path, error: Exception) -> FlaggerError:
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF
    if code == sqlite3.SQLITE_BUSY:
        return Locked(f"{path} is locked; let the process that holds it finish, or end it")
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR):
        return damaged(path, error)
    return FlaggerError(
        f"{path}: cannot use the stored examples: {error}; check the free space, and this "
        "user's access to the file and its folder"
    )
