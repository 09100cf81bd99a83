"""A growing file, across rotation, truncation and restarts.

A place in a file is known by its offset and by a checksum of the bytes before it. So it is found
again in whichever file has those bytes now: renamed, copied or compressed.
"""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
import time
import zlib
from collections import deque
from pathlib import Path
from typing import IO

import msgspec
import structlog

from flagger import disk
from flagger.config import Settings
from flagger.decode import containers
from flagger.decode.lines import BLOCK_BYTES, Chunk, Framer
from flagger.errors import ConfigError, Unreadable, describe
from flagger.judge.judge import Judge
from flagger.sources.source import Loan, Source
from flagger.sources.stdin import LineLoan

log = structlog.get_logger()

_POLL_SECONDS = 0.1
_CHECKED_BYTES = 512
# A program goes on writing to a rotated file until it is told to reopen it.
_LAST_LINE_SECONDS, _LINGER_SECONDS = 2.0, 300.0
_NUMBER, _DATE = r"(?:[._-]\d[\d._T-]*|\.old)", r"[._-]\d{4}-?\d\d-?\d\d[\d._T-]*"
_COMPRESSION = r"(\.(?:gz|xz|bz2|zst))?"

_Place = tuple[int, int, int]
"""An offset, a checksum of the bytes before it, and one of the file's first bytes."""


class _Progress(msgspec.Struct):
    """Records how far the lines have been delivered."""

    done_before: int
    """A rotated file that was last changed at this time or earlier has been dealt with."""
    places: list[_Place]


class _Lines(LineLoan):
    def __init__(self, chunk: Chunk, settings: Settings, progress: _Progress) -> None:
        super().__init__(FollowedFile.name, chunk, settings)
        self.progress = progress


class _Generation:
    """Reads one file that has, or once had, the followed name."""

    def __init__(self, file: IO[bytes], status: os.stat_result) -> None:
        self.file, self.identity = file, (status.st_dev, status.st_ino)
        self.modified, self.grown_at = status.st_mtime_ns, time.monotonic()
        self.go_to(0)

    def go_to(self, offset: int) -> None:
        self.place = self._read = self.place_at(offset)
        """The end of the last whole line that was read."""
        self._framer = Framer()

    def place_at(self, offset: int) -> _Place:
        size = min(offset, _CHECKED_BYTES)
        return (
            offset,
            zlib.crc32(os.pread(self.file.fileno(), size, offset - size)),
            self._head(offset),
        )

    def _head(self, offset: int) -> int:
        return zlib.crc32(os.pread(self.file.fileno(), min(offset, _CHECKED_BYTES), 0))

    def ends_before(self, place: _Place) -> bool:
        """Tell whether this is a copy that was made before its file had grown to that place."""
        return self.size() < place[0] and self._head(place[0]) == place[2]

    def size(self) -> int:
        return os.fstat(self.file.fileno()).st_size

    def has(self, place: _Place) -> bool:
        return self.place_at(place[0]) == place

    def is_truncated(self) -> bool:
        return not self.has(self._read)

    def read(self, is_rotated: bool) -> list[Chunk] | None:
        """Return the next lines, or None at the end of the file."""
        offset, modified = self._read[0], os.fstat(self.file.fileno()).st_mtime_ns
        before = min(offset, _CHECKED_BYTES)
        # One read, so that what is checked and what is taken cannot be of different contents.
        data = os.pread(self.file.fileno(), before + BLOCK_BYTES, offset - before)
        if zlib.crc32(data[:before]) != self._read[1]:
            return None

        def place(end: int) -> _Place:
            checksum = zlib.crc32(data[max(end - _CHECKED_BYTES, 0) : end])
            return offset - before + end, checksum, self._head(offset - before + end)

        if len(data) > before:
            self._read, self.modified, self.grown_at = place(len(data)), modified, time.monotonic()
            if end := data.rfind(b"\n", before) + 1:
                self.place = place(end)
            return list(self._framer.feed(data[before:]))
        if is_rotated and self._framer.is_mid_line and self.idle_seconds() > _LAST_LINE_SECONDS:
            self.place = self._read
            return list(self._framer.finish())
        return None

    def idle_seconds(self) -> float:
        return max(time.monotonic() - self.grown_at, time.time() - self.modified / 1e9)


class FollowedFile(Source):
    """Each commit stores how far it has come, so only a crash can repeat the last batch."""

    name = "follow"
    can_redeliver = False
    is_endless = True

    def __init__(self, path: Path, state: Path | None) -> None:
        """With no `state` folder, it starts from the beginning and stores nothing."""
        super().__init__()
        self._path = path.absolute()
        digest = hashlib.sha256(os.fsencode(self._path)).hexdigest()[:16]
        self._store = state and state / "follow" / f"{digest}.json"
        self._generations: list[_Generation] = []
        """The oldest comes first."""
        self._current: _Generation | None = None
        self._unfound: list[_Place] = []
        self._done_before = 0
        self._loans: deque[_Lines] = deque()
        self._trouble = ""

    def __str__(self) -> str:
        return str(self._path)

    def open(self) -> None:
        if self._path.exists() and not (self._path.is_file() and os.access(self._path, os.R_OK)):
            raise ConfigError(f"cannot follow {self._path}: not a file that this user may read")
        self._done_before = max((status.st_mtime_ns for status, _ in self._rotated()), default=0)
        if self._store and self._store.exists():
            try:
                progress = msgspec.json.decode(self._store.read_bytes(), type=_Progress)
            except msgspec.DecodeError:
                raise ConfigError(f"{self._store} is damaged; delete it to read afresh") from None
            self._done_before, self._unfound = progress.done_before, progress.places
        elif self._store:
            disk.make_folder(self._store.parent)
            disk.replace_file(self._store, msgspec.json.encode(self._progress()))
        self._survey()

    def lend(self, judge: Judge) -> Loan | None:
        while not self._loans and not self.is_stopping and self._read(judge.settings):
            pass
        return self._loans.popleft() if self._loans else None

    def commit(self, loan: Loan) -> None:
        if self._store and isinstance(loan, _Lines):
            try:
                disk.replace_file(self._store, msgspec.json.encode(loan.progress))
            except OSError as error:
                self._report(error)  # a restart would repeat lines, which is no reason to stop

    def wait(self) -> None:
        self.wakeup.wait(_POLL_SECONDS)

    def is_drained(self) -> bool:
        return True

    def close(self) -> None:
        for generation in self._generations:
            generation.file.close()

    def _read(self, settings: Settings) -> bool:
        """Read a block from the oldest file that has one. Tell whether there was any."""
        if self._has_rotated():
            self._survey()
        for generation in self._generations:
            before = self._progress()
            if (chunks := generation.read(generation is not self._current)) is not None:
                for number, chunk in enumerate(chunks, 1):
                    progress = self._progress() if number == len(chunks) else before
                    self._loans.append(_Lines(chunk, settings, progress))
                return True
        oldest = self._generations[0] if self._generations else self._current
        if oldest and oldest is not self._current and oldest.idle_seconds() > _LINGER_SECONDS:
            # Every file has been read to its end, so none that is this old has more to give.
            self._done_before = max(self._done_before, os.fstat(oldest.file.fileno()).st_mtime_ns)
            self._generations.pop(0).file.close()
        return False

    def _progress(self) -> _Progress:
        places = [generation.place for generation in self._generations]
        return _Progress(self._done_before, places + self._unfound)

    def _has_rotated(self) -> bool:
        try:
            status = self._path.stat()
        except OSError:
            return False
        current = self._current
        is_same = current and current.identity == (status.st_dev, status.st_ino)
        return not (current and is_same) or current.is_truncated()

    def _survey(self) -> None:
        """Find the files that may hold unread lines, and the place in each."""
        if (current := self._current) and current.is_truncated():
            self._unfound.append(current.place)
            self._generations.remove(current)
            current.file.close()
        # The followed file is opened first, since it may become a rotated one at any moment.
        self._current = current = self._opened(self._path)
        for status, path in sorted(self._rotated(), key=lambda each: each[0].st_mtime_ns):
            if status.st_mtime_ns > self._done_before:
                self._opened(path)
        self._generations.sort(key=lambda each: (each is current, each.modified))
        if current:
            self._unfound, self._trouble = [], ""

    def _opened(self, path: Path) -> _Generation | None:
        """Return the reader of a file, unless it cannot be read or is a copy of another."""
        try:
            file = disk.open_regular(path.resolve())
            status = os.fstat(file.fileno())
            for generation in self._generations:
                if generation.identity == (status.st_dev, status.st_ino):
                    file.close()
                    return generation
            found = _Generation(_unpacked(file), status)
        except (OSError, Unreadable) as error:
            self._report(error)
            return None
        if places := [place for place in self._unfound if place[0] and found.has(place)]:
            found.go_to(max(places)[0])
            self._unfound.remove(max(places))
        elif path != self._path and (places := list(filter(found.ends_before, self._unfound))):
            found.go_to(found.size())
            self._unfound.remove(places[0])
        elif path != self._path and any(
            g.place[0] and found.has(g.place) for g in self._generations
        ):
            found.file.close()
            return None
        self._generations.append(found)
        return found

    def _rotated(self) -> list[tuple[os.stat_result, Path]]:
        """List the files that rotation has made of this one, less those still being compressed."""
        stem, suffix, found = re.escape(self._path.stem), re.escape(self._path.suffix), []
        pattern = re.compile(f"{stem}(?:{suffix}{_NUMBER}|{_DATE}{suffix}){_COMPRESSION}")
        names = set[str]()
        with contextlib.suppress(OSError):
            names = set(os.listdir(self._path.parent))
        for match in filter(None, map(pattern.fullmatch, names)):
            path = self._path.with_name(match[0])
            with contextlib.suppress(OSError):
                is_unfinished = match[1] and path.stem in names
                if stat.S_ISREG((status := path.stat()).st_mode) and not is_unfinished:
                    found.append((status, path))
        return found

    def _report(self, error: Exception) -> None:
        if describe(error) != self._trouble:
            self._trouble = describe(error)
            log.warning("cannot follow; will keep trying", file=str(self), error=self._trouble)


def _unpacked(file: IO[bytes]) -> IO[bytes]:
    if not containers.COMPRESSED.match(file.read(10)):
        return file
    with file:
        plain = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - its generation closes it
        plain.writelines(containers.unpacked(file))
    return plain
