"""The ids of queued messages, and reading a message by its id.

An id is a file's name, and for a record also a digest of its line, which stays the same while
other records leave the file.
"""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote_to_bytes

from flagger.errors import Unreadable
from flagger.formats.files import is_batch, read_limited, record_message
from flagger.formats.folders import is_ignored
from flagger.formats.json_text import parse_json
from flagger.formats.mail import read_message
from flagger.formats.options import ReadOptions
from flagger.message import Message
from flagger.transport import disk


class Entry(NamedTuple):
    path: Path
    record: bytes | None = None
    """The line, if the file holds records."""

    @property
    def id(self) -> str:
        name = quote(os.fsencode(self.path.name), safe=" ,=:@+")
        return name if self.record is None else f"{name}#{_digest(self.record)}"

    def read(self, options: ReadOptions) -> Message | Unreadable:
        """Raises OSError if the file has gone."""
        try:
            if self.record is not None:
                return record_message(parse_json(self.record), options)
            with disk.open_regular(self.path) as file:
                return read_message(read_limited(file))
        except Unreadable as error:
            return error


def find_entry(folder: Path, id: str) -> Entry | None:
    quoted, _, digest = id.partition("#")
    name = os.fsdecode(unquote_to_bytes(quoted.encode(errors="replace")))
    if not name or "/" in name or "\0" in name or is_ignored(name):
        return None
    try:
        with disk.open_regular(folder / name, buffering=-1) as file:
            if not is_batch(name):
                return None if digest else Entry(folder / name)
            lines = (line for line in file if digest and _digest(line) == digest)
            return next((Entry(folder / name, line) for line in lines), None)
    except (OSError, Unreadable):
        return None


def _digest(line: bytes) -> str:
    return hashlib.blake2s(line, digest_size=8).hexdigest()
