"""Small operations on files, folders and pipes, which the durable moves are made of."""

import contextlib
import ctypes
import fcntl
import os
import select
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from flagger.errors import Unreadable

# The umask decides about the group; others never get in.
FOLDER_MODE = 0o770
FILE_MODE = 0o660
_RENAME_NOREPLACE = 1
_PIPE_BYTES = 1 << 20


@contextlib.contextmanager
def open_folder(path: Path) -> Iterator[int]:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked_folder(path: Path) -> Iterator[int]:
    with open_folder(path) as descriptor:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor


def sync_folder(path: Path) -> None:
    with open_folder(path) as descriptor:
        os.fsync(descriptor)


def make_folder(path: Path) -> None:
    """Create a private folder and its missing parents, durably."""
    if not path.is_dir():
        make_folder(path.parent)
        path.mkdir(FOLDER_MODE, exist_ok=True)
        sync_folder(path.parent)


def exists(name: str, folder: int) -> bool:
    return os.access(name, os.F_OK, dir_fd=folder, follow_symlinks=False)


def open_regular(name: str | Path, folder: int | None = None, buffering: int = 0) -> IO[bytes]:
    """For reading. It follows no symlink and waits on no FIFO."""
    try:
        descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    except PermissionError:
        raise Unreadable("no permission to read it") from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise Unreadable("not a regular file")
    return open(descriptor, "rb", buffering)


def rename_without_replacing(name: str, source: int, target: int) -> None:
    """Move `name` between folders, or leave it where it is if the name is taken."""
    # Checking first would overwrite a file that arrives in between; only Linux has this call.
    renameat2 = getattr(ctypes.CDLL(None), "renameat2", None)
    if renameat2 is not None:
        renameat2(source, os.fsencode(name), target, os.fsencode(name), _RENAME_NOREPLACE)


def private_opener(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NOFOLLOW, FILE_MODE)


def replace_file(path: Path, content: bytes, mode: int = 0o640) -> None:
    """Put `content` at `path` atomically, for whoever owns the folder. One writer at a time."""
    temporary = path.with_name(f".{path.name}.tmp")
    temporary.unlink(missing_ok=True)  # of a writer that was killed
    try:
        with open(temporary, "xb", opener=private_opener) as file:
            share_with_folder(file.fileno(), path.parent, mode)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)
    sync_folder(path.parent)


def share_with_folder(descriptor: int, folder: Path, mode: int) -> None:
    """Give a file its folder's owner and group, so that root's file suits the service's user."""
    owner = folder.stat()
    with contextlib.suppress(PermissionError):
        os.fchown(descriptor, owner.st_uid if os.geteuid() == 0 else -1, owner.st_gid)
    os.fchmod(descriptor, mode)


def widen_pipe(descriptor: int) -> None:
    """Under load a wider pipe gives larger batches."""
    with contextlib.suppress(OSError, AttributeError):
        fcntl.fcntl(descriptor, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    view = memoryview(data)
    while view:
        try:
            view = view[os.write(descriptor, view) :]
        except BlockingIOError:
            select.select([], [descriptor], [])


class Wakeup:
    """Lets one thread sleep until another has news for it."""

    def __init__(self) -> None:
        self._reader, self._writer = os.pipe()
        os.set_blocking(self._writer, False)

    def wake(self) -> None:
        """End the present or the next `wait`."""
        with contextlib.suppress(BlockingIOError):
            os.write(self._writer, b"\0")

    def wait(self, seconds: float, *descriptors: int) -> None:
        """Sleep until the time is up, `wake` is called, or one of the descriptors has input."""
        ready, _, _ = select.select([self._reader, *descriptors], [], [], max(seconds, 0))
        if self._reader in ready:
            os.read(self._reader, 1 << 16)
