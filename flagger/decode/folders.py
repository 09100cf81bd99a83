"""Which files in a folder are messages."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path


def is_ignored(name: str) -> bool:
    """Hidden files, and those still being written."""
    return name.startswith(".") or name.endswith((".tmp", ".part"))


def is_batch(name: str) -> bool:
    """Tell whether a file in a queue holds verdict records, and not one message."""
    return name.lower().endswith((".jsonl", ".ndjson"))


def is_maildir(path: Path) -> bool:
    return (path / "new").is_dir() and ((path / "cur").is_dir() or (path / "tmp").is_dir())


def files_of(paths: Iterable[str]) -> list[str]:
    """These files, and those below these folders. One that is missing is an OSError."""
    files: list[str] = []
    for path in paths:
        files += files_below(Path(path)) if stat.S_ISDIR(os.stat(path).st_mode) else [path]
    return files


def files_below(folder: Path) -> Iterator[str]:
    """In name order. Of a Maildir, only its own mail: `.Junk` and the like are hidden."""
    maildir = is_maildir(folder)
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if is_ignored(entry.name) or (maildir and entry.name not in ("cur", "new")):
            continue
        if entry.is_dir(follow_symlinks=False):
            yield from files_below(Path(entry.path))
        elif entry.is_file():
            yield entry.path
