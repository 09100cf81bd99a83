"""What every part of flagger means by a message, a label and a verdict."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

CLEAN, UNSURE, FAILED = "clean", "unsure", "failed"
FIXED_VERDICTS = (CLEAN, UNSURE, FAILED)
SPAM = "spam"

# Model files refer to these by position: only ever append.
MAIL_FIELDS = (
    *("from", "reply-to", "to", "subject", "message-id", "content-type"),
    *("content-transfer-encoding", "x-mailer", "user-agent", "x-priority", "received"),
    *("link", "part"),
)
FIRST_FIELD_TAG = ord("A")

_SAFE_NAME = re.compile(r"[^\W_][\w-]{0,63}")


class Origin(NamedTuple):
    """What rules and corrections look at besides the text. No model does."""

    headers: Mapping[str, Sequence[str]] = {}
    """By lower-case name."""
    targets: Sequence[str] = ()
    """A mail's links in full, and the names of its attachments."""
    record: Any = None
    """The JSON that the text came from."""


NO_ORIGIN = Origin()


class Message(NamedTuple):
    text: bytes
    """UTF-8. For a mail, its subject and visible body."""
    fields: bytes = b""
    """A mail's other clues: a line each, after one byte that tags it as one of MAIL_FIELDS."""
    other_readings: tuple[bytes, ...] = ()
    """Text that some readers see in place of `text`. The worst reading decides."""
    origin: Origin = NO_ORIGIN


def is_label(name: str) -> bool:
    """Whether a name can be a label, and so a queue's folder."""
    return name not in FIXED_VERDICTS and _SAFE_NAME.fullmatch(name) is not None
