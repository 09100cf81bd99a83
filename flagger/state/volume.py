"""How many messages got each verdict on each recent day. Losing it only empties a chart."""

import contextlib
import sqlite3
import threading
from collections import Counter
from collections.abc import Mapping
from datetime import date, timedelta
from pathlib import Path

from flagger.state import database as db

KEPT_DAYS = 14

_WAIT_SECONDS = 1.0
_SCHEMA = "CREATE TABLE IF NOT EXISTS volume (day, verdict, count, PRIMARY KEY (day, verdict))"
_ADD = "INSERT INTO volume VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET count = count + ?3"


class Volume:
    """Counts in memory, from any thread, and adds that to a file which daemons may share."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._unsaved = Counter[tuple[str, str]]()
        self._lock = threading.Lock()

    def add(self, verdicts: Mapping[str, int]) -> None:
        """Count these verdicts for today."""
        today = date.today().isoformat()
        with self._lock:
            for verdict, count in verdicts.items():
                self._unsaved[today, verdict] += count

    def save(self) -> None:
        """Write what was counted since the last call, if there is a folder for the file."""
        with self._lock:
            counts, self._unsaved = self._unsaved, Counter()
        if counts and self._path.parent.is_dir():
            with contextlib.suppress(OSError, sqlite3.Error):
                db.create(self._path)
                with db.open_sqlite(self._path, _WAIT_SECONDS) as file, db.transaction(file):
                    file.execute(_SCHEMA)
                    file.executemany(_ADD, [(*key, count) for key, count in counts.items()])
                    file.execute("DELETE FROM volume WHERE day < ?", [recent_days()[0]])

    def by_day(self) -> dict[str, dict[str, int]]:
        """Return the counts of each recent day, the oldest first."""
        self.save()
        days: dict[str, dict[str, int]] = {day: {} for day in recent_days()}
        with contextlib.suppress(sqlite3.Error), db.open_sqlite(self._path, _WAIT_SECONDS) as file:
            for day, verdict, count in file.execute("SELECT * FROM volume"):
                days.get(day, {})[verdict] = count
        return days


def recent_days() -> list[str]:
    """Return the local dates that are kept, ending with today's."""
    return [(date.today() - timedelta(days)).isoformat() for days in reversed(range(KEPT_DAYS))]
