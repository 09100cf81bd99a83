"""Pages through a queue and searches it. What it learns of a file is kept until that changes."""

import bisect
import contextlib
import itertools
import os
import time
import unicodedata
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from flagger import disk
from flagger.decode.folders import is_batch, is_ignored
from flagger.decode.json_text import find_field
from flagger.decode.mime import header_text
from flagger.decode.options import ReadOptions, options_for
from flagger.errors import Refusal, Unreadable
from flagger.message import FIXED_VERDICTS, SPAM, UNSURE, Message
from flagger.servers.batcher import Daemon
from flagger.servers.review.entries import QueueEntry, find_entry

Found = tuple[str, float, Message | Unreadable]
"""An id, when its file was written, and the message."""

_PAGE_MESSAGES = 25
_SEARCH_SECONDS = 0.25
_REMEMBERED_BYTES = 128 << 20
_CLOCK_TICK_SECONDS = 0.05


@dataclass(slots=True)
class _File:
    name: str
    modified: int
    changed: int
    bounds: array[int] | None = None
    """Where each record starts, and the last one ends."""
    folded: dict[int, bytes] | None = None
    """What a search looks at, by the message's number in the file."""

    def order(self) -> tuple[int, str]:
        return self.modified, self.name


class Listings:
    def __init__(self, daemon: Daemon) -> None:
        self._daemon = daemon
        self._known: dict[tuple[Path, ReadOptions], Listing] = {}

    def labels(self) -> list[str]:
        existing = {queue.path.name for queue in self._daemon.queues.existing()}
        labels = existing.union(self._daemon.current().labels).difference(FIXED_VERDICTS)
        return sorted(labels, key=lambda label: (label == SPAM, label))

    def __getitem__(self, name: str) -> Listing:
        if name not in (names := (UNSURE, *self.labels())):
            raise Refusal(404, f"the queue must be one of {', '.join(names)}")
        settings = self._daemon.config.settings
        key = self._daemon.queues[name].new, options_for(settings.format, settings.text_fields)
        return self._known.setdefault(key, Listing(*key))

    def counts(self) -> dict[str, int]:
        return {name: self[name].count() for name in (UNSURE, *self.labels())}


class Listing:
    def __init__(self, folder: Path, options: ReadOptions) -> None:
        self.folder = folder
        self.options = options
        self._files: list[_File] = []
        """The oldest first."""
        self._listed_at: int | None = None
        self._room = _REMEMBERED_BYTES

    def count(self) -> int:
        self._refresh()
        return sum(map(self._size, self._files))

    def page(self, search: str, after: str) -> tuple[list[Found], str | None]:
        """A search stops after a moment with what it has found. The cursor says where to go on."""
        if not after:
            if exact := find_entry(self.folder, search.strip()):
                return [(exact.id, exact.path.stat().st_mtime, exact.read(self.options))], None
            self._refresh()
        wanted, deadline = _fold(search), time.monotonic() + _SEARCH_SECONDS
        found: list[Found] = []
        for file, number in self._places(after):
            if len(found) == _PAGE_MESSAGES or time.monotonic() > deadline:
                return found, os.fsencode(f"{file.modified}/{number}/{file.name}").hex()
            with contextlib.suppress(OSError, Unreadable):
                if not wanted or wanted in self._folded(file, number):
                    entry = self._entry(file, number)
                    found.append((entry.id, file.modified / 1e9, entry.read(self.options)))
        return found, None

    def _places(self, cursor: str) -> Iterator[tuple[_File, int]]:
        """Backwards, so that taking a listed record out does not renumber those to come."""
        end, first, highest = len(self._files), None, 0
        if cursor:
            try:
                modified, number, name = os.fsdecode(bytes.fromhex(cursor)).split("/")
                first, highest = (int(modified), name), int(number)
            except ValueError:
                raise Refusal(400, "`after` must be the `next` of an earlier page") from None
            end = bisect.bisect(self._files, first, key=_File.order)
        for file in reversed(self._files[:end]):
            size = min(self._size(file), highest + 1) if file.order() == first else self._size(file)
            yield from zip(itertools.repeat(file), reversed(range(size)))

    def _refresh(self) -> None:
        try:
            changed = self.folder.stat().st_ctime_ns
        except FileNotFoundError:
            self._files = []
            return
        if changed == self._listed_at:
            return
        is_settled = time.time() - changed / 1e9 > _CLOCK_TICK_SECONDS
        known, self._files = {file.name: file for file in self._files}, []
        with disk.open_folder(self.folder) as folder, os.scandir(folder) as entries:
            for entry in entries:
                if is_ignored(entry.name) or not entry.is_file(follow_symlinks=False):
                    continue
                try:
                    status = entry.stat(follow_symlinks=False)
                except FileNotFoundError:
                    continue
                if entry.name in known and known[entry.name].changed == status.st_ctime_ns:
                    self._files.append(known.pop(entry.name))
                else:
                    self._files.append(_File(entry.name, status.st_mtime_ns, status.st_ctime_ns))
        for gone in known.values():
            self._forget_text(gone)
        self._files.sort(key=_File.order)
        self._listed_at = changed if is_settled else None

    def _open(self, file: _File) -> IO[bytes]:
        return disk.open_regular(f"{self.folder}/{file.name}", buffering=-1)

    def _size(self, file: _File) -> int:
        if file.bounds is None and is_batch(file.name):
            try:
                with self._open(file) as lines:
                    self._measure(file, lines)
            except OSError, Unreadable:
                return 0
        return 1 if file.bounds is None else len(file.bounds) - 1

    def _measure(self, file: _File, lines: IO[bytes]) -> None:
        self._forget_text(file)
        file.changed = os.fstat(lines.fileno()).st_ctime_ns
        file.bounds = array("q", itertools.accumulate(map(len, lines), initial=0))

    def _forget_text(self, file: _File) -> None:
        self._room += sum(map(len, file.folded.values())) if file.folded else 0
        file.folded = None

    def _entry(self, file: _File, number: int) -> QueueEntry:
        if file.bounds is None:
            return QueueEntry.of_file(self.folder / file.name)
        with self._open(file) as lines:
            if os.fstat(lines.fileno()).st_ctime_ns != file.changed:
                self._measure(file, lines)
            if number + 1 >= len(file.bounds):
                raise FileNotFoundError(file.name)
            lines.seek(file.bounds[number])
            return QueueEntry.of_record(self.folder / file.name, lines.readline())

    def _folded(self, file: _File, number: int) -> bytes:
        if file.folded and number in file.folded:
            return file.folded[number]
        entry = self._entry(file, number)
        folded = _fold(" ".join([file.name, *_searched(entry.read(self.options))]))
        if len(folded) < self._room:
            self._room -= len(folded)
            file.folded = file.folded or {}
            file.folded[number] = folded
        return folded


def _searched(message: Message | Unreadable) -> Iterator[str]:
    if isinstance(message, Message):
        yield message.text.decode(errors="replace")
        for name in "from", "to", "message-id":
            yield from map(header_text, message.origin.headers.get(name, ()))
        if isinstance(id := find_field(message.origin.record, "id"), str | int):
            yield str(id)


def _fold(text: str) -> bytes:
    folded = unicodedata.normalize("NFC", text).casefold()
    return b" ".join(folded.encode(errors="replace").split())
