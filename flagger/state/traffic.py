"""The traffic sample: recent messages as hashes, each with the verdict that its user saw.

Nothing in it is precious, so a file that is damaged or of another version is started afresh.
"""

import contextlib
import hashlib
import math
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from flagger.errors import FlaggerError
from flagger.state import database as db

KEPT_SECONDS = 30 * 86400

_VERSION = 2
_WAIT_SECONDS = 5.0
_SCHEMA = (
    """CREATE TABLE traffic (
        id INTEGER PRIMARY KEY, priority REAL NOT NULL, time REAL NOT NULL, verdict TEXT NOT NULL,
        coverage REAL NOT NULL, is_korean INTEGER NOT NULL, features BLOB NOT NULL)""",
    "CREATE INDEX by_priority ON traffic (priority, time)",
)
_NTH_PRIORITY = "SELECT priority FROM traffic ORDER BY priority DESC LIMIT 1 OFFSET ? - 1"
_DAY_SECONDS = 86400
_FEWEST_FOR_DRIFT = 50
_LEAST_DRIFT, _STANDARD_ERRORS = 0.05, 3


class Sampled(NamedTuple):
    """Holds one message of the sample."""

    id: int
    priority: float
    """The sample keeps the messages with the highest."""
    time: float
    verdict: str
    coverage: float
    is_korean: bool
    features: bytes


class Drift(NamedTuple):
    """Compares the share of each verdict in the last day with its share before."""

    recent: dict[str, float]
    earlier: dict[str, float]
    drifting: list[str]
    """The verdicts whose share has moved by more than chance explains."""


class _Damaged(FlaggerError):
    pass


def id_of(text: bytes) -> int:
    """Return the number by which the sample knows a message, however it is spaced."""
    digest = hashlib.blake2b(b" ".join(text.split()), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def least_priority(path: Path, size: int) -> float:
    """Return the priority that a message must beat to enter a sample of this size."""
    db.create(path)
    with _opened(path) as database:
        row = database.execute(_NTH_PRIORITY, [size]).fetchone()
    return float(row[0]) if row else -math.inf


def add(path: Path, size: int, messages: Iterable[Sampled]) -> None:
    """Add messages, and drop those that have expired or no longer fit."""
    with _opened(path) as database, db.transaction(database):
        database.executemany("REPLACE INTO traffic VALUES (?, ?, ?, ?, ?, ?, ?)", messages)
        database.execute("DELETE FROM traffic WHERE time < ?", [time.time() - KEPT_SECONDS])
        database.execute(f"DELETE FROM traffic WHERE priority < ({_NTH_PRIORITY})", [size])


def read(path: Path, size: int) -> list[Sampled]:
    """Return the sample, in a fixed order. A size of 0 deletes it."""
    if not size:
        path.unlink(missing_ok=True)
    if not path.exists():
        return []
    with contextlib.suppress(_Damaged):
        add(path, size, [])
        with _opened(path) as database:
            return list(map(Sampled._make, database.execute("SELECT * FROM traffic ORDER BY id")))
    return []


def erase(path: Path, texts: Iterable[bytes]) -> None:
    """Remove the messages with these texts."""
    if path.exists():
        with contextlib.suppress(_Damaged), _opened(path) as database, db.transaction(database):
            database.executemany("DELETE FROM traffic WHERE id = ?", [[id_of(t)] for t in texts])


def drift(path: Path) -> Drift | None:
    """Compare the last day's verdicts with those before, if there are enough of both."""
    if not path.exists():
        return None
    query = "SELECT time > ?, verdict, count(*) FROM traffic WHERE time > ? GROUP BY 1, 2"
    earlier, recent = periods = Counter[str](), Counter[str]()
    with _opened(path) as database:
        starts = time.time() - _DAY_SECONDS, time.time() - KEPT_SECONDS
        for is_recent, verdict, count in database.execute(query, starts):
            periods[is_recent][verdict] = count
    if min(earlier.total(), recent.total()) < _FEWEST_FOR_DRIFT:
        return None
    both = earlier + recent
    now, before = ({name: p[name] / p.total() for name in sorted(both)} for p in (recent, earlier))

    def has_moved(name: str) -> bool:
        share = both[name] / both.total()
        error = math.sqrt(share * (1 - share) * (1 / earlier.total() + 1 / recent.total()))
        return abs(now[name] - before[name]) > max(_LEAST_DRIFT, _STANDARD_ERRORS * error)

    return Drift(now, before, list(filter(has_moved, now)))


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    try:
        with db.open_sqlite(path, _WAIT_SECONDS) as database:
            if database.execute("PRAGMA user_version").fetchone()[0] != _VERSION:
                with db.transaction(database):
                    for statement in "DROP TABLE IF EXISTS traffic", *_SCHEMA:
                        database.execute(statement)
                    database.execute(f"PRAGMA user_version = {_VERSION}")
            yield database
    except sqlite3.Error as error:
        if error.sqlite_errorcode & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            path.unlink(missing_ok=True)
            raise _Damaged(f"{path} was damaged, and is started afresh") from None
        raise FlaggerError(f"{path}: cannot use the traffic sample: {error}") from None
