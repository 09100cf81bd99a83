"""The files being worked on, which lie under their own names in `INBOX/.flagger/`.

A claim exists until its message is safely in a queue, so recovery is a look into that folder.
Everything goes through descriptors, since whoever can write to the inbox can plant symlinks.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from flagger import disk

CLAIMS_FOLDER = ".flagger"
_CRASHES_FILE = ".deaths"


class Claims:
    """With a `home`, the claims lie there and not in the inbox."""

    def __init__(self, inbox: Path, inbox_descriptor: int, home: int | None = None) -> None:
        self.source = "inbox-" + hashlib.sha256(os.fsencode(inbox.resolve())).hexdigest()[:16]
        """It names this inbox's staging folders in the queues, which other daemons may share."""
        self._inbox = inbox_descriptor
        self._home = inbox_descriptor if home is None else home
        self.descriptor = -1

    def open(self) -> None:
        if self.descriptor < 0:
            with contextlib.suppress(FileExistsError):
                os.mkdir(CLAIMS_FOLDER, disk.FOLDER_MODE, dir_fd=self._home)
            flags = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
            self.descriptor = os.open(CLAIMS_FOLDER, flags, dir_fd=self._home)

    def close(self) -> None:
        """Leave no trace in the inbox, unless claims remain."""
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1
            with contextlib.suppress(OSError):
                os.rmdir(CLAIMS_FOLDER, dir_fd=self._home)

    def names(self) -> list[str]:
        if not disk.exists(CLAIMS_FOLDER, self._home):
            return []
        self.open()
        return sorted(name for name in os.listdir(self.descriptor) if not name.startswith("."))

    def take(self, name: str) -> None:
        os.rename(name, name, src_dir_fd=self._inbox, dst_dir_fd=self.descriptor)

    def read(self, name: str, buffering: int = 0) -> IO[bytes]:
        return disk.open_regular(name, self.descriptor, buffering)

    def delete(self, name: str) -> None:
        os.unlink(name, dir_fd=self.descriptor)

    def give_back(self, name: str) -> None:
        """Return a claim to the inbox, unless a newer file has its name."""
        disk.rename_without_replacing(name, self.descriptor, self._inbox)

    def sync(self) -> None:
        os.fsync(self.descriptor)
        os.fsync(self._inbox)


class CrashCounts:
    """Remembers, across restarts, which message the process was alone with when it died."""

    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._counts: dict[str, int] = {}
        with contextlib.suppress(FileNotFoundError, ValueError), claims.read(_CRASHES_FILE) as file:
            self._counts = json.load(file)

    def count(self, suspect: str) -> int:
        return self._counts.get(suspect, 0)

    @contextlib.contextmanager
    def watching(self, suspect: str) -> Iterator[None]:
        """Count a death beforehand, and take it back on surviving."""
        self._save(self._counts | {suspect: self.count(suspect) + 1})
        try:
            yield
        finally:
            self._save(self._counts)

    def forget(self) -> None:
        with contextlib.suppress(FileNotFoundError):
            self._claims.delete(_CRASHES_FILE)

    def _save(self, counts: dict[str, int]) -> None:
        # No fsync: this has to outlast the process, not the machine.
        flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
        with open(
            os.open(_CRASHES_FILE, flags, disk.FILE_MODE, dir_fd=self._claims.descriptor), "w"
        ) as file:
            json.dump(counts, file)
