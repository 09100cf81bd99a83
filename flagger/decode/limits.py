"""What one message may cost. Past any of these its verdict is `failed`."""

from flagger.errors import Unreadable

MIB = 1 << 20

MESSAGE_BYTES = 64 * MIB
TEXT_BYTES = 8 * MIB
LINE_BYTES = 8 * MIB
HEADER_BYTES = MIB // 2
MIME_PARTS = 1000
MIME_DEPTH = 50
DASHED_LINES = 100_000
HTML_TAGS = 200_000
HTML_DEPTH = 2000
JSON_DEPTH = 200
WHOLE_FILE_BYTES = 1024 * MIB
EXPANSION = 200
IRREGULAR_MAIL_LINES = 1_000_000

# Not a reason to fail: of attached text, this much is scored.
ATTACHED_CHARS = 1_000_000


def past_limit(limit: int, what: str) -> Unreadable:
    return Unreadable(f"past the limit of {limit:,} {what}")


def enforce(amount: int, limit: int, what: str) -> None:
    if amount > limit:
        raise past_limit(limit, what)
