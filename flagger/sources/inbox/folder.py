"""Finds the files in a plain folder or Maildir that are ready to be taken.

The scan is the truth; file-system events only decide when it runs.
"""

import contextlib
import fcntl
import os
import stat
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path

from flagger.decode.folders import is_ignored, is_maildir
from flagger.errors import FlaggerError
from flagger.sources.inbox.claims import Claims

BATCH_FILES = 512
BATCH_BYTES = 16 << 20

_Signature = tuple[int, int, int, int]


def _signature(status: os.stat_result) -> _Signature:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def watched_folder(root: Path) -> Path:
    """Return the folder that files arrive in, which in a Maildir is `new/`."""
    return root / "new" if is_maildir(root) else root


class Inbox:
    """Holds the folder's lock until closed. `report` hears once of each entry left behind."""

    def __init__(
        self, root: Path, settle: float, report: Callable[[str, str], None], lock: bool = True
    ) -> None:
        self.root = root
        self.folder = watched_folder(root)
        self.settle = settle
        self._report = report
        self.descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            if lock:
                fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(self.descriptor)
            raise FlaggerError(f"{root}: another flagger is already watching this inbox") from None
        self.claims = Claims(self.folder, self.descriptor)
        self._ready: deque[str] = deque()
        self._unchanged_since: dict[str, tuple[_Signature, float]] = {}
        self._passed_over: dict[str, _Signature] = {}
        self.next_settled: float | None = None
        """When, on the monotonic clock, the next waiting file will be ready."""

    def close(self) -> None:
        """Give up the lock. A closed inbox has no claims and nothing to take."""
        if self.descriptor >= 0:
            self.claims.close()
            os.close(self.descriptor)
            self.descriptor, self.claims = -1, Claims(self.folder, -1)

    @property
    def is_maildir(self) -> bool:
        return self.folder != self.root

    def is_at(self, root: Path) -> bool:
        """Tell whether this is the open folder at that path. It raises while there is none."""
        is_open_there = self.descriptor >= 0 and root == self.root
        return is_open_there and os.path.samestat(
            watched_folder(root).stat(), os.fstat(self.descriptor)
        )

    @property
    def waiting(self) -> int:
        """How many more files the last scan found."""
        return len(self._ready)

    def glance_at_scanned(self) -> list[str]:
        """Return a batch of files that could be taken, and pass them over until they change."""
        return self._batch(self._glance)

    def claim_scanned(self) -> list[str]:
        """Claim a batch of the files that the last scan found."""
        return self._batch(self._claim)

    def _batch(self, take: Callable[[str, os.stat_result], bool]) -> list[str]:
        names: list[str] = []
        size = 0
        while self._ready and len(names) < BATCH_FILES and size < BATCH_BYTES:
            name = self._ready.popleft()
            if (status := self._takeable(name)) and take(name, status):
                names.append(name)
                size += status.st_size
        return names

    def scan(self) -> None:
        """Find the files that are ready."""
        names = [name for name in os.listdir(self.descriptor) if not is_ignored(name)]
        if self._passed_over:
            present = self._passed_over.keys() & names
            self._passed_over = {name: self._passed_over[name] for name in present}
            names = [name for name in names if not self._is_passed_over(name)]
        self._ready = deque(sorted(names) if self.is_maildir else self._settled(names))

    def _stat(self, name: str) -> os.stat_result | None:
        with contextlib.suppress(FileNotFoundError):
            return os.stat(name, dir_fd=self.descriptor, follow_symlinks=False)
        return None

    def _is_passed_over(self, name: str) -> bool:
        if name not in self._passed_over or (status := self._stat(name)) is None:
            return False
        if stat.S_ISREG(status.st_mode):
            return self._passed_over[name] == _signature(status)
        return self._passed_over[name][0] == status.st_ino

    def _settled(self, names: list[str]) -> list[str]:
        # Timed on our own clock: a file's times may be set by its writer or by another machine.
        before, self._unchanged_since = self._unchanged_since, {}
        self.next_settled = None
        ready = []
        for name in names:
            now = time.monotonic()
            if (status := self._stat(name)) is None:
                continue
            signature, since = before.get(name, (None, now))
            if signature != _signature(status):
                since = now
            self._unchanged_since[name] = _signature(status), since
            if (due := since + self.settle) <= now:
                ready.append((status.st_mtime_ns, name))
            else:
                self.next_settled = min(self.next_settled or due, due)
        return [name for _, name in sorted(ready)]

    def _takeable(self, name: str) -> os.stat_result | None:
        if (status := self._stat(name)) is None:
            return None
        if not self.is_maildir and self._unchanged_since[name][0] != _signature(status):
            self.next_settled = time.monotonic()
        elif not stat.S_ISREG(status.st_mode):
            self._refuse(name, status, "not a regular file")
        elif not os.access(name, os.R_OK, dir_fd=self.descriptor):
            self._refuse(name, status, "no permission to read it")
        else:
            return status
        return None

    def _claim(self, name: str, status: os.stat_result) -> bool:
        self.claims.open()
        try:
            self.claims.take(name)
        except FileNotFoundError:
            return False
        except PermissionError:
            if not os.access(".", os.W_OK, dir_fd=self.descriptor):
                raise
            self._refuse(name, status, "no permission to move it")
            return False
        return True

    def _glance(self, name: str, status: os.stat_result) -> bool:
        self._passed_over[name] = _signature(status)
        return True

    def _refuse(self, name: str, status: os.stat_result, reason: str) -> None:
        self._passed_over[name] = _signature(status)
        self._report(name, reason)
