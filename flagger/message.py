"""What every part of flagger means by a message, a label, a verdict and a user."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from flagger.errors import ConfigError

CLEAN, UNSURE, FAILED = "clean", "unsure", "failed"
FIXED_VERDICTS = (CLEAN, UNSURE, FAILED)
SPAM, FLAGGED = "spam", "flagged"
EVERYONE = ""
"""The user of a correction that names none, and of a message whose user is not known."""

# Model files refer to these by position: only ever append.
MAIL_FIELDS = (
    *("from", "reply-to", "to", "subject", "message-id", "content-type"),
    *("content-transfer-encoding", "x-mailer", "user-agent", "x-priority", "received"),
    *("link", "part"),
)
FIRST_FIELD_TAG = ord("A")
SIGNALS_TAG = ord("@")
"""This byte tags the line of signals, which comes before any other field."""

_SAFE_NAME = re.compile(r"[^\W_][\w-]{0,63}")
_USER_CHARS = 254  # the longest mail address


class Origin(NamedTuple):
    """What rules and corrections look at besides the text. No model does."""

    headers: Mapping[str, Sequence[str]] = {}
    """By lower-case name."""
    targets: Sequence[str] = ()
    """A mail's links in full, and the names of its attachments."""
    record: Any = None
    """The JSON that the text came from."""
    raw: bytes = b""
    """The mail as it came, where it was read to be stored."""
    links: Sequence[tuple[str, str | None]] = ()
    """Each link's target as it is written, and the text that is shown for it."""
    time: float | None = None
    """When the record was written. Training keeps this in place of the record."""


NO_ORIGIN = Origin()


class Message(NamedTuple):
    text: bytes
    """UTF-8. For a mail, its subject and visible body."""
    fields: bytes = b""
    """A mail's other clues: its signals, then a line for each of MAIL_FIELDS, after its tag."""
    other_readings: tuple[bytes, ...] = ()
    """Text that some readers see in place of `text`. The worst reading decides."""
    origin: Origin = NO_ORIGIN


def is_label(name: str) -> bool:
    """Whether a name can be a label, and so a queue's folder."""
    return name not in FIXED_VERDICTS and _SAFE_NAME.fullmatch(name) is not None


def field_of(message: Message, name: str) -> str:
    """Return one of a mail's MAIL_FIELDS, or "" if it has none of that name."""
    tag = b"\n%c" % (FIRST_FIELD_TAG + MAIL_FIELDS.index(name))
    return (b"\n" + message.fields).partition(tag)[2].partition(b"\n")[0].decode(errors="replace")


def user_name(text: str) -> str:
    """Return the one spelling of a user's name, or raise ConfigError if it cannot be one."""
    # Mail servers deliver to Ann@ and ann@ alike, and pass on whichever was typed.
    name = unicodedata.normalize("NFC", text.strip().lower())
    if not 0 < len(name) <= _USER_CHARS:
        raise ConfigError(f"a user's name has 1 to {_USER_CHARS} characters, not {len(name):,}")
    if not name.isprintable():
        raise ConfigError("a user's name must be UTF-8 with no control or invisible characters")
    return name


def names_of(address: str) -> list[str]:
    """Return the names that a mailbox goes by: its address, then the login without the domain."""
    login = address.rpartition("@")[0]
    return [address, login] if login else [address]
