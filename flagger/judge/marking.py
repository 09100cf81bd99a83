"""Passes a mail through with our verdict headers, and nobody else's."""

import contextlib
import io
import re
from collections.abc import Iterator, Mapping
from typing import IO

from flagger.decode import limits
from flagger.decode.containers import COMPRESSED, decompressed
from flagger.decode.lines import BLOCK_BYTES, read_blocks
from flagger.errors import Unreadable

VERDICT_HEADER = re.compile(rb"x-(?:flagger|spam)(?:-|[ \t]*:)", re.IGNORECASE)
_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?[!-9;-~]+[ \t]*:")


def marked(mail: IO[bytes], headers: Mapping[str, str]) -> Iterator[bytes]:
    """The mail in pieces. `mail` must be seekable, and may be of any size."""
    if COMPRESSED.match(mail.read(10)):  # headers in front would make it unreadable
        with contextlib.suppress(Unreadable):
            mail.seek(0)
            mail = io.BytesIO(decompressed(mail.read(limits.MESSAGE_BYTES)))
    mail.seek(0)
    envelope = mail.readline(BLOCK_BYTES)
    if (
        envelope.startswith((b"From ", b">From "))
        and envelope.endswith(b"\n")
        and not _HEADER.match(envelope)
    ):
        yield envelope
    else:
        mail.seek(0)
    start = mail.tell()
    first = mail.readline(BLOCK_BYTES)
    mail.seek(start)
    newline = b"\r\n" if first.endswith(b"\r\n") else b"\n"
    for name, value in headers.items():
        yield f"{name}: {value}".encode("ascii", "backslashreplace") + newline
    if _HEADER.match(first):
        yield from _other_headers(mail)
    elif first != newline:
        yield newline
    yield from read_blocks(mail)


def _other_headers(mail: IO[bytes]) -> Iterator[bytes]:
    dropping, well_formed, previous = False, True, b"\n"
    while line := mail.readline(BLOCK_BYTES):
        if previous.endswith(b"\n") and line in (b"\n", b"\r\n"):
            yield line
            return
        # Some mail readers end a line at a bare CR.
        for piece in line.splitlines(keepends=True):
            if previous.endswith((b"\r", b"\n")) and not piece.startswith((b" ", b"\t")):
                dropping = bool(VERDICT_HEADER.match(piece))
                well_formed &= bool(_HEADER.match(piece))
                if dropping and not well_formed:
                    # Some readers take this for the body by now, so it is disarmed and kept.
                    dropping = False
                    yield b"X-Untrusted-"
                if dropping and previous.endswith(b"\r"):
                    yield b"\n"
            if not dropping:
                yield piece
            previous = piece
