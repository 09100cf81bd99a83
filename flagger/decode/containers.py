"""Takes off what programs store messages in: compression, mboxes, emlx files and workbooks."""

import importlib
import io
import re
import sys
from collections.abc import Iterable, Iterator
from typing import IO, Any
lazy import subprocess

import msgspec

from flagger.decode import limits
from flagger.decode.mail import mail_start
from flagger.errors import Unreadable

# A group is named after the module that reads it.
COMPRESSED = re.compile(
    rb"(?P<gzip>\x1f\x8b\x08)|(?P<lzma>\xfd7zXZ\0)|(?P<bz2>BZh[1-9](?:1AY&SY|\x17rE8P\x90))"
    rb"|(?P<zstd>\x28\xb5\x2f\xfd|\x50\x2a\x4d\x18)"
)
WORKBOOK = re.compile(rb"PK\x03\x04|\xd0\xcf\x11\xe0")
EMLX = re.compile(rb"(\d{1,10}) {0,10}\r?\n")
_FROM_LINE = (
    rb"From (?:\S{1,300} [^\n]{0,200}\d:\d\d[^\n]{0,200}"
    rb"|(?:-|MAILER-DAEMON|nobody|[^\s@]{1,99}@\S{1,200})?[ \t\r]{0,9})\n(?=[!-9;-~]{1,99}:)"
)
MBOX = re.compile(rb"(?:\xef\xbb\xbf)?[\r\n]{0,9}" + _FROM_LINE)

_SEPARATOR = re.compile(rb"\n" + _FROM_LINE)
_SEPARATOR_BYTES = 1024
_ESCAPED_FROM = re.compile(rb"\n>(>*From )")
# Thunderbird writes its status above the headers of delivery. One below them is the sender's.
_EXPUNGED = re.compile(
    rb"(?:(?!received:|return-path:|delivered-to:|x-mozilla-status:)[^\r\n]++\r?\n){0,20}"
    rb"x-mozilla-status: *+[\da-f]{3}[89a-f]\s",
    re.IGNORECASE,
)
# A few bytes can declare billions of cells, and the library then ends its process.
_WORKBOOK_READER = """
import io, resource, sys, zipfile, msgspec, python_calamine
raw = sys.stdin.buffer.read()
for limit, most in (("AS", (160 << 20) + 300 * len(raw)), ("CPU", 1 + len(raw) // 200_000)):
    if resource.getrlimit(limit := getattr(resource, "RLIMIT_" + limit))[1] not in range(most):
        resource.setrlimit(limit, (most, most))
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
try:
    if raw.startswith(b"PK"):
        members = zipfile.ZipFile(io.BytesIO(raw)).infolist()
        if sum(member.file_size for member in members) > int(sys.argv[1]):
            sys.exit(1)
    book = python_calamine.CalamineWorkbook.from_filelike(io.BytesIO(raw))
    sheets = {name: book.get_sheet_by_name(name) for name in book.sheet_names}
except (python_calamine.CalamineError, zipfile.BadZipFile):
    sys.exit(3)
def text(cell):
    return str(int(cell) if type(cell) is float and cell.is_integer() else cell)
sys.stdout.buffer.write(msgspec.json.encode({
    name: [
        (line, list(map(text, row)))
        for line, row in enumerate(sheet.to_python(), sheet.start[0] + 1)
        if row.count("") < len(row)
    ]
    for name, sheet in sheets.items() if sheet.start
}))
"""


def unpacked(file: IO[bytes], size: int = limits.MIB) -> Iterator[bytes]:
    """Give a file's content from its start, in blocks, decompressed if it is compressed."""
    file.seek(0)
    found = COMPRESSED.match(file.read(10))
    file.seek(0)
    if not found:
        yield from iter(lambda: file.read(size), b"")
        return
    module = importlib.import_module(f"compression.{found.lastgroup}")
    try:
        source = io.BufferedReader(_Sips(file)) if found["gzip"] else _Sips(file)
        with module.open(source) as stream:
            yield from iter(lambda: stream.read(size), b"")
    except Exception as error:  # each library has its own
        if isinstance(error, OSError) and error.errno:
            raise
        raise Unreadable(f"cannot be decompressed: {error}") from None


class _Sips(io.RawIOBase):
    """Lends a file in short reads, since a library copies what is left after each tiny frame.

    gzip reads its headers byte by byte, so it needs a buffer, which would close the file itself.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._file.read(min(len(buffer), 1 << 13))
        buffer[: len(data)] = data
        return len(data)

    def read(self, size: int = -1) -> bytes:
        return self._file.read(min(size, 1 << 13))


def checked(file: IO[bytes]) -> Iterator[bytes]:
    """Give a file's content, but refuse a damaged file or a bomb before any of it is used."""
    file.seek(0)
    if COMPRESSED.match(file.read(10)):
        size = 0
        for block in unpacked(file):
            size += len(block)
            most = limits.MESSAGE_BYTES + limits.EXPANSION * file.tell()
            limits.enforce(size, most, "decompressed bytes for a file of this size")
    return unpacked(file)


def whole(file: IO[bytes]) -> bytes:
    """Return the content of a file that must be held in memory to be read."""
    size = file.seek(0, io.SEEK_END)
    limits.enforce(size, limits.WHOLE_FILE_BYTES, "bytes in a table or JSON document")
    return joined(unpacked(file), _most_held(size), "decompressed bytes for a file of this size")


def _most_held(size: int) -> int:
    return min(16 * limits.MIB + limits.EXPANSION // 4 * size, limits.WHOLE_FILE_BYTES)


def joined(blocks: Iterable[bytes], limit: int, what: str) -> bytes:
    """Return the blocks as one, or raise Unreadable as soon as they pass the limit."""
    content = io.BytesIO()
    for block in blocks:
        limits.enforce(content.tell() + content.write(block), limit, what)
    return content.getvalue()


def decompressed(raw: bytes) -> bytes:
    """Return one message without its compression, if it has any."""
    if not COMPRESSED.match(raw):
        return raw
    return joined(unpacked(io.BytesIO(raw)), limits.MESSAGE_BYTES, "message bytes")


def with_newlines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Give text whose lines end in a bare CR, as on classic Mac OS, with LF in its place."""
    ends_in_cr = None
    for block in blocks:
        if ends_in_cr is None:
            ends_in_cr = b"\n" not in block and b"\r" in block
        yield block.replace(b"\r", b"\n") if ends_in_cr else block


def without_emlx(raw: bytes) -> bytes:
    """Return the mail in a file of Apple Mail, which adds a length and a list of properties."""
    if not (length := EMLX.match(raw)):
        return raw
    mail = raw[length.end() :]
    if mail.rstrip().endswith(b"</plist>"):
        mail = mail.rpartition(b"<?xml")[0]
    elif len(mail) != int(length[1]):
        return raw
    return raw if mail_start(mail) is None else mail


def has_second_mail(blocks: Iterable[bytes]) -> bool:
    """Tell whether an mbox holds more than one mail."""
    return any(len(pieces) > 1 for pieces in _cut(blocks))


def mbox_mails(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """Give each mail of an mbox that was not deleted, as a file of its own would hold it."""

    def live(mail: bytes) -> Iterator[bytes]:
        if not _EXPUNGED.match(mail):
            # The blank line before a separator belongs to it, unless it ends the header.
            end = -1 if mail.endswith(b"\n\n") else -2 if mail.endswith(b"\n\r\n") else None
            if end and (b"\n\n" in (cut := mail[:end]) or b"\n\r\n" in cut):
                mail = cut
            yield _ESCAPED_FROM.sub(rb"\n\1", mail) if b">From " in mail else mail

    mail = bytearray()
    for first, *others in _cut(blocks):
        mail += first
        limits.enforce(len(mail), limits.WHOLE_FILE_BYTES, "bytes in one mail of an mbox")
        for piece in others:
            yield from live(bytes(mail + b"\n"))
            mail = bytearray(piece)
    yield from live(bytes(mail))


def _cut(blocks: Iterable[bytes]) -> Iterator[list[bytes]]:
    """Split each block at its separators, holding back what may be the start of one."""
    rest = None
    for block in with_newlines(blocks):
        if rest is None:
            rest, block = b"", block[first.end() if (first := MBOX.match(block)) else 0 :]
        *ended, last = _SEPARATOR.split(rest + block)
        rest = last[-_SEPARATOR_BYTES:]
        yield [*ended, last[:-_SEPARATOR_BYTES]]
    yield [rest or b""]


def read_sheets(raw: bytes) -> dict[str, list[tuple[int, list[str]]]]:
    """Return the numbered rows of each sheet of a workbook, read by a process with limits."""

    command = [sys.executable, "-P", "-c", _WORKBOOK_READER, str(_most_held(len(raw)))]
    done = subprocess.run(command, input=raw, capture_output=True, check=False)
    if done.returncode == 3:
        raise Unreadable(
            "an archive, an Outlook file, or a workbook that is damaged, locked or too large"
        )
    if done.returncode or len(done.stdout) > _most_held(len(raw)):
        raise Unreadable("the workbook is too large once unpacked; save it as CSV")
    return msgspec.json.decode(done.stdout, type=dict[str, list[tuple[int, list[str]]]])
