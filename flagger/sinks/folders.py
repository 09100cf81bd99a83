"""The output queues: `QUEUES/<verdict>/{tmp,new,cur}`.

An entry appears in `new/` by rename, whole, and never takes the name of one in `new/` or `cur/`,
whatever Maildir flags that has. What cannot be renamed in goes through a `Staging` in `tmp/` first.
Every failure is an OSError, after which the same call may be tried again.
"""

import contextlib
import errno
import itertools
import os
import re
import secrets
import shutil
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import IO

from flagger import disk

_LONGEST_NAME = 255
_OWNER_FILE = ".owner"
# What Maildir readers append when they claim an entry, and go on changing.
_FLAGS = re.compile(r":2,[A-Za-z]*\Z")
_USUAL_FLAGS = frozenset(("", ":2,", ":2,S"))
_QUICK_LISTING_SECONDS = 0.0005
_RESTS_PER_SLOW_LISTING = 500
_flags_seen: dict[Path, tuple[float, frozenset[str]]] = {}


class Queue:
    """With `claimed`, what is admitted goes straight into `cur/`."""

    def __init__(self, path: Path, claimed: bool = False) -> None:
        self.path = path
        self.new = path / "new"
        self.claimed = claimed
        self.entrance = path / "cur" if claimed else self.new

    @classmethod
    def with_folder(cls, entrance: Path) -> Queue:
        """Return the queue that admits into this `new` or `cur`."""
        return cls(entrance.parent, claimed=entrance.name == "cur")

    def create(self) -> None:
        for name in "tmp", "new", "cur":
            disk.make_folder(self.path / name)

    def admit(self, source: int, names: Iterable[str], admitted: dict[str, str]) -> None:
        """Rename files from the folder `source` into `new/`, noting each in `admitted`."""
        self.create()
        # The lock keeps another daemon from choosing the same free name.
        with disk.locked_folder(self.path), contextlib.ExitStack() as folders:
            new = folders.enter_context(disk.open_folder(self.new))
            cur = folders.enter_context(disk.open_folder(self.path / "cur"))
            entrance = cur if self.claimed else new
            flags = _flags_in(self.path, cur)
            for name in names:
                base = _FLAGS.sub("", name) if ":" in name else name
                # Entries move from new/ to cur/, so looking in that order cannot miss one.
                places = [(name, new), (base, new)][: 1 + (base != name)]
                places += [(base + each, cur) for each in flags | {name[len(base) :]}]
                entry = _unique(name) if any(itertools.starmap(disk.exists, places)) else name
                os.rename(name, entry, src_dir_fd=source, dst_dir_fd=entrance)
                admitted[name] = f"{self.entrance}/{entry}"
            os.fsync(entrance)


def _flags_in(queue: Path, cur: int) -> frozenset[str]:
    """The flags that claimed entries have. A large `cur/` is listed only now and then."""
    started = time.monotonic()
    due, flags = _flags_seen.get(queue, (0.0, _USUAL_FLAGS))
    if started >= due:
        found = (_FLAGS.search(name) for name in os.listdir(cur) if ":" in name)
        flags = _USUAL_FLAGS.union(each[0] for each in found if each)
        cost = time.monotonic() - started
        rest = _RESTS_PER_SLOW_LISTING * cost if cost > _QUICK_LISTING_SECONDS else 0
        _flags_seen[queue] = started + rest, flags
    return flags


def with_suffix(name: str, suffix: str) -> str:
    """Append to a file's name, and shorten the rest if the whole would be too long."""
    return os.fsdecode(os.fsencode(name)[: _LONGEST_NAME - len(suffix)]) + suffix


def _unique(name: str) -> str:
    # A prefix keeps the extension, and a Maildir name's size and flags.
    prefix = f"{secrets.token_hex(6)}."
    tail = os.fsencode(name)[len(prefix) - _LONGEST_NAME :]
    return prefix + tail.decode(errors="ignore")


class Staging:
    """One source's files on their way into a queue.

    They are written in `tmp/<source>.writing/`, which recovery deletes. Sealing renames that to
    `tmp/<source>/`, so whatever lies there is complete and on disk. Each file stands for the claim
    of its name, unless the folder has an `owner`: the one claim that they all came from.
    """

    def __init__(self, queue: Queue, source: str, owner: str | None = None) -> None:
        self._queue, self._owner = queue, owner
        self._sealed = queue.path / "tmp" / (source + "-claimed" * queue.claimed)
        self._writing = self._sealed.with_suffix(".writing")

    def open(self, name: str) -> IO[bytes]:
        """Start a file, or go on with it."""
        if not self._writing.is_dir():
            self._queue.create()
            if not os.access(self._queue.new, os.W_OK):
                raise OSError(errno.EACCES, "not writable", str(self._queue.new))
            self._writing.mkdir(disk.FOLDER_MODE)
            if self._owner not in (None, name):
                with self.open(_OWNER_FILE) as file:
                    file.write(os.fsencode(self._owner or ""))
        return open(self._writing / name, "ab", opener=disk.private_opener)

    def set_times(self, name: str, original: os.stat_result) -> None:
        os.utime(self._writing / name, ns=(original.st_atime_ns, original.st_mtime_ns))

    def seal(self) -> None:
        for path in self._writing.iterdir():
            with path.open("rb") as file:
                os.fsync(file.fileno())
        disk.sync_folder(self._writing)
        self._writing.rename(self._sealed)

    def sync(self) -> None:
        disk.sync_folder(self._sealed.parent)

    def publish(self, admitted: dict[str, str]) -> None:
        with disk.open_folder(self._sealed) as sealed:
            self._queue.admit(sealed, self._entries(), admitted)
            if disk.exists(_OWNER_FILE, sealed):
                os.fsync(sealed)
                os.unlink(_OWNER_FILE, dir_fd=sealed)
        self._sealed.rmdir()

    def recover(self, source_still_has: Callable[[str], bool]) -> None:
        """Drop what the source will deliver again, and publish the rest."""
        if self._writing.is_dir():
            shutil.rmtree(self._writing)
        if self._sealed.is_dir():
            marker = self._sealed / _OWNER_FILE
            owner = os.fsdecode(marker.read_bytes()) if marker.exists() else None
            for name in self._entries():
                if source_still_has(owner or name):
                    (self._sealed / name).unlink()
            disk.sync_folder(self._sealed)
            self.publish({})

    def _entries(self) -> list[str]:
        return sorted(set(os.listdir(self._sealed)) - {_OWNER_FILE})


class Queues:
    def __init__(self, root: Path, discard: Collection[str] = ()) -> None:
        self.root = root
        self.discard = discard

    def __getitem__(self, verdict: str) -> Queue:
        return Queue(self.root / verdict)

    def create(self, verdicts: Iterable[str]) -> None:
        disk.make_folder(self.root)
        for verdict in verdicts:
            if verdict not in self.discard:
                self[verdict].create()

    def existing(self) -> Iterator[Queue]:
        return (Queue(new.parent) for new in sorted(self.root.glob("*/new")))

    def recover(self, source: str, source_still_has: Callable[[str], bool]) -> None:
        for queue in self.existing():
            Staging(queue, source).recover(source_still_has)


def expire(queue: Queue, seconds: float) -> int:
    """Age counts from when an entry was last moved, never from a time that its sender set."""
    deleted, oldest_kept = 0, time.time() - seconds
    for folder in "new", "cur":
        with contextlib.suppress(FileNotFoundError), os.scandir(queue.path / folder) as entries:
            for entry in entries:
                with contextlib.suppress(FileNotFoundError, IsADirectoryError):
                    if entry.stat(follow_symlinks=False).st_ctime < oldest_kept:
                        os.unlink(entry.path)
                        deleted += 1
    return deleted
