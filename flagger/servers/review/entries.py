"""One queued message: its id, how it is read, and the facts that are shown beside its text.

An id is a file's name, `#` and a digest. That of a record's line stays the same while other records
leave the file. That of a file's size and time tells it from a later file of the same name.
"""

import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

from flagger import disk
from flagger.decode.files import read_bytes, read_limited
from flagger.decode.folders import is_batch
from flagger.decode.json_text import TEXT_NAMES, parse_json, record_message
from flagger.decode.mime import header_text
from flagger.decode.options import ReadOptions
from flagger.errors import Unreadable
from flagger.message import FAILED, Message

SHOWN_BYTES = 32 << 10
"""Only this much of a message is shown and searched."""

_HEADERS = "from", "reply-to", "to", "message-id"
_MOST_FACTS, _FACT_CHARS, _FACT_DEPTH = 40, 300, 3
_WHO_AND_WHERE = re.compile(r"author|user|sender|from|nick|channel|chat|room|^id$", re.IGNORECASE)


class QueueEntry(NamedTuple):
    """Names a file in a queue, or one line of a file of records."""

    path: Path
    digest: str
    record: bytes | None
    """The line, if the file holds records."""

    @classmethod
    def of_file(cls, path: Path) -> QueueEntry:
        """Return the entry that a whole file is. Raises OSError if it has gone."""
        status = path.lstat()
        return cls(path, digest_of(b"%d %d" % (status.st_size, status.st_mtime_ns)), None)

    @property
    def id(self) -> str:
        """Return the name by which a client can ask for it."""
        return f"{quote(os.fsencode(self.path.name), safe=' ,=:@+')}#{self.digest}"

    @property
    def has_failed(self) -> bool:
        """Tell whether it is among those that could not be read, which may crash a parser."""
        return self.path.parts[-3] == FAILED

    def read(self, options: ReadOptions, keep_raw: bool = False) -> Message | Unreadable:
        """Decode it. Raises OSError if the file has gone."""
        if self.has_failed:
            return Unreadable(str(self.verdict_record().get("error", "it could not be read")))
        try:
            if self.record is not None:
                return record_message(parse_json(self.record), options)
            with disk.open_regular(self.path) as file:
                return read_bytes(read_limited(file), keep_raw)
        except Unreadable as error:
            return error

    def opening(self) -> str:
        """Return its first bytes as they are, for a message that cannot be decoded."""
        start = self.record or b""
        if self.record is None:
            with contextlib.suppress(OSError, Unreadable), disk.open_regular(self.path) as file:
                start = file.read(SHOWN_BYTES)
        return start[:SHOWN_BYTES].decode(errors="replace")

    def verdict_record(self) -> dict[str, Any]:
        """Return the verdict record that a line is. A whole file has none."""
        with contextlib.suppress(Unreadable):
            if self.record and isinstance(record := parse_json(self.record), dict):
                return record
        return {}


def entries_in(path: Path) -> Iterator[QueueEntry]:
    """Yield what a file holds, which is nothing if it has gone or is no regular file."""
    with contextlib.suppress(OSError, Unreadable), disk.open_regular(path, buffering=-1) as file:
        if is_batch(path.name):
            yield from (QueueEntry(path, digest_of(line), line) for line in file)
        else:
            yield QueueEntry.of_file(path)


def split_id(id: str) -> tuple[bytes, str]:
    """Return the file's name and the digest, which is empty if the id is only a name."""
    quoted, _, digest = id.partition("#")
    return unquote_to_bytes(quoted.encode(errors="replace")), digest


def digest_of(line: bytes) -> str:
    """Return the second half of an id."""
    return hashlib.blake2s(line, digest_size=8).hexdigest()


def facts_of(message: Message) -> dict[str, str]:
    """Return a mail's main headers, or a record's other members with who and where first."""
    headers, record = message.origin.headers, message.origin.record
    facts = [(name, header_text(headers[name][0])) for name in _HEADERS if name in headers]
    facts += itertools.islice(_members(record, "", _FACT_DEPTH), _MOST_FACTS)
    if not headers:
        facts.sort(key=lambda fact: not _WHO_AND_WHERE.search(fact[0]))
    return {printable(name): printable(value) for name, value in facts}


def printable(text: str) -> str:
    """Return the start of a name or value, without the lone surrogates that JSON may hold."""
    return text[:_FACT_CHARS].encode(errors="replace").decode()


def _members(value: Any, path: str, depth: int) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict) and depth:
        for key, inner in value.items():
            if isinstance(inner, dict) or key.lower() not in TEXT_NAMES:
                yield from _members(inner, f"{path}.{key}".removeprefix("."), depth - 1)
    elif path and type(value) in (str, int, float) and value != "":
        yield path, str(value)
