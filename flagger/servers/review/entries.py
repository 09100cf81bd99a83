"""The ids of queued messages, and reading a message by its id.

An id is a file's name, `#` and a digest. That of a record's line stays the same while other records
leave the file. That of a file's size and time tells it from a later file of the same name.
"""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from flagger import disk
from flagger.decode.files import read_bytes, read_limited
from flagger.decode.folders import is_batch, is_ignored
from flagger.decode.json_text import parse_json, record_message
from flagger.decode.options import ReadOptions
from flagger.errors import Unreadable
from flagger.message import Message


class QueueEntry(NamedTuple):
    path: Path
    digest: str
    record: bytes | None
    """The line, if the file holds records."""

    @classmethod
    def of_file(cls, path: Path) -> QueueEntry:
        status = path.lstat()
        return cls(path, _digest(b"%d %d" % (status.st_size, status.st_mtime_ns)), None)

    @classmethod
    def of_record(cls, path: Path, line: bytes) -> QueueEntry:
        return cls(path, _digest(line), line)

    @property
    def id(self) -> str:
        return f"{quote(os.fsencode(self.path.name), safe=' ,=:@+')}#{self.digest}"

    def read(self, options: ReadOptions, keep_raw: bool = False) -> Message | Unreadable:
        """Raises OSError if the file has gone."""
        try:
            if self.record is not None:
                return record_message(parse_json(self.record), options)
            with disk.open_regular(self.path) as file:
                return read_bytes(read_limited(file), keep_raw)
        except Unreadable as error:
            return error


def find_entry(folder: Path, id: str) -> QueueEntry | None:
    """A file is also found by its name alone."""
    quoted, _, digest = id.partition("#")
    name = os.fsdecode(unquote_to_bytes(quoted.encode(errors="replace")))
    if not name or "/" in name or "\0" in name or is_ignored(name):
        return None
    try:
        with disk.open_regular(folder / name, buffering=-1) as file:
            if not is_batch(name):
                entry = QueueEntry.of_file(folder / name)
                return entry if digest in ("", entry.digest) else None
            lines = (line for line in file if digest and _digest(line) == digest)
            return next((QueueEntry.of_record(folder / name, line) for line in lines), None)
    except OSError, Unreadable:
        return None


def _digest(line: bytes) -> str:
    return hashlib.blake2s(line, digest_size=8).hexdigest()
