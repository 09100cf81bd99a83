"""journalctl's JSON records as log lines, and flagger's own lines among them."""

import contextlib
import re

from flagger.decode.json_text import parse_json, record_text
from flagger.errors import Unreadable

# Anchored where the program's name stands, so that no text inside a line can claim to be ours.
_OURS = re.compile(
    rb"(?:<\d+>)?(?:(?:\w{3} +\d+ [\d:.]+|\d{4}-[\dT:.+Z-]+) \S+ )?flagger(?:\[\d+\])?: "
    rb'|\{"verdict":"[^"]*","score":[^,]*,"model":"|\{"logger": "flagger", '
)


def text_of_line(line: bytes) -> bytes:
    """The line itself, unless it is a journal record."""
    with contextlib.suppress(Unreadable):
        if isinstance(record := parse_json(line), dict) and "MESSAGE" in record:
            return record_text(record)
    return line


def is_our_line(line: bytes) -> bool:
    return _OURS.match(line) is not None
