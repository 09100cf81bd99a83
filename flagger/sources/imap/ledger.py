"""What is remembered of an account: how far each folder was read, and where each mail was seen.

It holds hashes and numbers, and no text. Each method is one transaction.
"""

import contextlib
import fcntl
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum, auto
from pathlib import Path
from typing import Any, NamedTuple

from flagger import disk
from flagger.errors import ConfigError, FlaggerError

_MOST_MAILS = 200_000
_SCHEMA = """
CREATE TABLE IF NOT EXISTS numbers (name TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE IF NOT EXISTS mails (
    side TEXT NOT NULL, uid INTEGER, key BLOB NOT NULL, arrived REAL NOT NULL, fate TEXT NOT NULL,
    UNIQUE (side, uid));
CREATE INDEX IF NOT EXISTS by_key ON mails (key);
CREATE INDEX IF NOT EXISTS by_fate ON mails (fate) WHERE fate IN ('moving', 'copied');
"""


class Side(StrEnum):
    """Names one of the two folders that are followed."""

    INBOX = auto()
    JUNK = auto()


class Fate(StrEnum):
    """Says what flagger has had to do with a mail."""

    FOUND = auto()
    """It was there, and has not been judged."""
    KEPT = auto()
    """It was judged and left, or its owner put it there."""
    MOVING = auto()
    COPIED = auto()
    """The copy is in Junk, but the original may still be in the inbox."""
    JUNKED = auto()


class Seen(NamedTuple):
    """Says where a mail was last seen."""

    side: Side
    uid: int | None
    """None means that it has left, or that the folder was renumbered."""
    key: bytes
    arrived: float
    fate: Fate
    row: int = 0


class Ledger:
    """Opens an account's ledger. With `is_copy` it is read into memory, and nothing is saved."""

    def __init__(self, folder: Path, is_copy: bool) -> None:
        self._path = folder / "ledger.db"
        self._files = contextlib.ExitStack()
        with self._errors():
            if is_copy:
                self._database = sqlite3.connect(":memory:")
                if self._path.exists():
                    with contextlib.closing(sqlite3.connect(self._path)) as stored:
                        stored.backup(self._database)
            else:
                disk.make_folder(folder)
                self._lock(folder)
                os.close(disk.private_opener(str(self._path), os.O_CREAT | os.O_RDWR))
                self._database = sqlite3.connect(self._path)
            self._files.callback(self._database.close)
            self._database.executescript(_SCHEMA)
        self._write(
            f"DELETE FROM mails WHERE rowid < (SELECT max(rowid) FROM mails) - {_MOST_MAILS}"
        )

    def _lock(self, folder: Path) -> None:
        try:
            descriptor = self._files.enter_context(disk.open_folder(folder))
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"another flagger is already watching {folder.name}") from None

    def close(self) -> None:
        """Give up the file and its lock."""
        self._files.close()

    @contextlib.contextmanager
    def _errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise FlaggerError(f"{self._path}: {error}") from None
        except sqlite3.DatabaseError as error:
            raise ConfigError(f"{self._path}: {error}; delete it to start afresh") from None

    def _write(self, statement: str, *values: Any) -> None:
        with self._errors(), self._database:
            self._database.execute(statement, values)

    def _mails(self, condition: str, *values: Any) -> list[Seen]:
        with self._errors():
            rows = self._database.execute(f"SELECT *, rowid FROM mails WHERE {condition}", values)
            return [Seen(Side(side), *rest, Fate(fate), row) for side, *rest, fate, row in rows]  # type: ignore[call-arg]

    def number(self, name: str) -> int | None:
        """Return a stored number, or None if there is none of that name."""
        with self._errors():
            found = self._database.execute("SELECT value FROM numbers WHERE name = ?", [name])
            return next((value for (value,) in found), None)

    def with_key(self, key: bytes) -> list[Seen]:
        """Return where mails with this key were seen."""
        return self._mails("key = ?", key)

    def on_side(self, side: Side) -> list[Seen]:
        """Return the mails that are taken to be in a folder."""
        return self._mails("side = ? AND uid IS NOT NULL", side)

    def under_way(self) -> list[Seen]:
        """Return the mails whose move was begun, and is not known to have ended."""
        return self._mails("fate IN ('moving', 'copied')")

    def junked_keys(self) -> set[bytes]:
        """Return the keys of the mails that flagger itself put in Junk."""
        return {seen.key for seen in self._mails("fate IN ('moving', 'copied', 'junked')")}

    def save(self, seen: Iterable[Seen] = (), dropped: Sequence[Seen] = (), **numbers: int) -> None:
        """Forget some sightings, note others and store some numbers, all at once."""
        with self._errors(), self._database as database:
            database.executemany("DELETE FROM mails WHERE rowid = ?", [(s.row,) for s in dropped])
            database.executemany("REPLACE INTO mails VALUES (?, ?, ?, ?, ?)", [s[:5] for s in seen])
            database.executemany("REPLACE INTO numbers VALUES (?, ?)", numbers.items())

    def renumber(self, side: Side, validity: int, next_uid: int) -> None:
        """Note that a folder's UIDs mean nothing any more. Its mails are known by their keys."""
        with self._errors():
            self._database.execute("UPDATE mails SET uid = NULL WHERE side = ?", [side])
        self.save(**{f"{side}_validity": validity, f"{side}_next": next_uid})  # type: ignore[arg-type]
