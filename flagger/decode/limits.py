"""What one message may cost. Past one of the first group its verdict is `failed`."""

from flagger.errors import Unreadable

MIB = 1 << 20

MESSAGE_BYTES = 64 * MIB
TEXT_BYTES = 8 * MIB
LINE_BYTES = 8 * MIB
JSON_DEPTH = 200
WHOLE_FILE_BYTES = 1024 * MIB
EXPANSION = 200

# A mail past one of these still gets a verdict.
ENCODED_MAIL_DEPTH = 3
"""A mail inside more encoded mails than this is read as plain text. Each is a further pass."""
SEPARATE_PARTS = 2000
"""After so many MIME parts, a run of plain ones is read as one, delimiters and all."""
CHARSET_GUESSES = 4
"""In later parts that are not UTF-8 and name no charset, the text is taken to be Western."""
PUNYCODE_LABELS = 1000
"""Later ones in a text stay as they are written."""


def past_limit(limit: int, what: str) -> Unreadable:
    return Unreadable(f"past the limit of {limit:,} {what}")


def enforce(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise past_limit(limit, what)
