"""Bytes to text."""

import contextlib
import itertools
import re

import webencodings
lazy import chardet

from flagger.errors import Unreadable

# What editors and spreadsheets save. A short list keeps the guess right on short input.
_SAVED_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp949", "cp1251", "cp932", "gb18030"),
)
# Labels that mailers use and browsers do not. Mail that claims to be ASCII often is not.
_MAIL_LABELS = {
    **dict.fromkeys(("cp949", "ms949", "x-windows-949"), "euc-kr"),
    "cp932": "shift_jis",
    "cp936": "gbk",
    "cp950": "big5",
    "us-ascii": "",
    "ascii": "",
}
_EXTEND_ASCII = frozenset(("", "us-ascii", "utf-8", "iso-8859-1", "windows-1252"))
_NOT_WESTERN = re.compile(rb"[\x80-\xff][\x80-\xff]{3}")  # {4} is searched for more slowly
_NOT_ASCII = re.compile(rb"[\x80-\xff][\x80-\xff]*")
_JUDGED_BYTES = 1 << 14


def is_utf8(raw: bytes) -> bool:
    try:
        return raw.isascii() or bool(raw.decode())
    except UnicodeDecodeError:
        return False


def _is_mostly_utf8(raw: bytes) -> bool:
    """One damaged byte must not change how all the others are read."""
    if is_utf8(raw):
        return True
    text = raw.decode(errors="replace")
    return 3 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore"))


def _telling_bytes(raw: bytes) -> bytes:
    """chardet judges only the start, so leave out the long stretches of ASCII."""
    if len(raw) <= _JUDGED_BYTES or b"\0" in raw[:_JUDGED_BYTES]:
        return raw
    pieces, end = [], 0
    for run in itertools.islice(_NOT_ASCII.finditer(raw), _JUDGED_BYTES):
        pieces.append(raw[max(end, run.start() - 24) : (end := run.end() + 24)])
    return b"".join(pieces)


def decode_saved(raw: bytes, encoding: str | None = None) -> str:
    """The text of a file that does not name its encoding."""
    if encoding is None and not _is_mostly_utf8(raw):
        encoding = chardet.detect(_telling_bytes(raw), include_encodings=_SAVED_ENCODINGS)[
            "encoding"
        ]
        if encoding is None:
            raise Unreadable("binary data, not text")
    return raw.decode(encoding or "utf-8", "replace").removeprefix("\ufeff")


def decode_labelled(raw: bytes, charset: str, may_guess: bool = True) -> str:
    """The text of a mail part. With no known charset it is read like a saved file."""
    if charset in _EXTEND_ASCII and raw.isascii():
        return raw.decode()
    if charset in ("utf-7", "iso-2022-kr"):  # browsers refuse these two; mail has them
        return raw.decode(charset, "replace")
    encoding = webencodings.lookup(_MAIL_LABELS.get(charset, charset))
    if encoding is None or encoding.name == "replacement":
        if _is_mostly_utf8(raw):
            return raw.decode(errors="replace")
        # Most such mail is Western, which is worth knowing: a guess costs ten mails' time.
        encoding = "cp1252"
        if may_guess and _NOT_WESTERN.search(raw):
            with contextlib.suppress(Unreadable):
                return decode_saved(raw)
    text: str = webencodings.decode(raw, encoding)[0]
    return text
