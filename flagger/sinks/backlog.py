"""How many messages are waiting in a folder."""

import contextlib
import os
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

from flagger import disk
from flagger.decode.folders import is_batch, is_ignored
from flagger.errors import Unreadable

LineCounts = dict[Path, dict[tuple[int, int], int]]
"""For each folder, the lines in its files of records, by their inode and change time."""


class Backlog(NamedTuple):
    """What waits in one folder."""

    depth: int
    """A file of records counts once for each line."""
    oldest_seconds: float | None
    """The time since the oldest entry was moved in, which its change time tells."""


def backlog(folder: Path, line_counts: LineCounts | None = None) -> Backlog:
    """Look into a folder. `line_counts` spares the next call the files that this one has read."""
    line_counts = {} if line_counts is None else line_counts
    known, counted = line_counts.get(folder, {}), {}
    depth, arrivals = 0, []
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            try:
                if is_ignored(entry.name):
                    continue
                status, count = entry.stat(follow_symlinks=False), 1
                if is_batch(entry.name):
                    key = status.st_ino, status.st_ctime_ns
                    count = counted[key] = known.get(key) or _count_lines(entry.path)
            except FileNotFoundError:
                continue
            depth += count
            arrivals.append(status.st_ctime)
    line_counts[folder] = counted
    return Backlog(depth, time.time() - min(arrivals) if arrivals else None)


def _count_lines(path: str) -> int:
    count, block = 0, b"\n"
    try:
        with disk.open_regular(path) as file:
            for block in iter(partial(file.read, 1 << 18), b""):
                count += block.count(b"\n")
    except FileNotFoundError:
        raise
    except OSError, Unreadable:
        return 1
    return count + (not block.endswith(b"\n"))
