"""How much is waiting in a folder."""

import contextlib
import os
import time
from pathlib import Path
from typing import NamedTuple

from flagger.decode.folders import is_ignored


class Backlog(NamedTuple):
    depth: int
    oldest_seconds: float | None
    """Since the oldest entry was moved in, which its change time tells."""


def backlog(folder: Path) -> Backlog:
    arrivals = []
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            try:
                if not is_ignored(entry.name):
                    arrivals.append(entry.stat(follow_symlinks=False).st_ctime)
            except FileNotFoundError:
                continue
    return Backlog(len(arrivals), time.time() - min(arrivals) if arrivals else None)
