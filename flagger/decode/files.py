"""The messages in one file: a mail or text, an mbox, a table, JSON Lines or plain lines."""

import gzip
import io
import json
import lzma
import mmap
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO, Any, NamedTuple

from flagger.decode import limits
from flagger.decode.charsets import decode_saved
from flagger.decode.json_text import MISSING, find_field, parse_json, record_text
from flagger.decode.labels import LABEL_NAMES
from flagger.decode.mail import mail_start, read_message
from flagger.decode.options import ReadOptions
from flagger.decode.tables import read_table
from flagger.errors import Unreadable
from flagger.message import NO_ORIGIN, Message, Origin

_JSON_SUFFIXES = (".jsonl", ".ndjson")
_TABLE_SUFFIXES = (".csv", ".tsv", ".tab")
_UNPACK: dict[str, Callable[[bytes], bytes]] = {".gz": gzip.decompress, ".xz": lzma.decompress}
_VERDICT_RECORD = {"verdict", "score", "model", "message"}
_HEAD_BYTES = 1 << 15
_MBOX_SEPARATOR = re.compile(rb"\nFrom \S+ [^\n]{0,200}\d:\d\d[^\n]{0,200}\n(?=[!-9;-~]+:)")
_JSON_START = re.compile(r'\s*+\[?\s*+\{\s*+"')
_ESCAPED_FROM = re.compile(rb"\n>(>*From )")


class Item(NamedTuple):
    place: str
    """The path, and after a colon the line or the number in an mbox."""
    message: Message | Unreadable
    label: str | None = None


def is_batch(name: str) -> bool:
    """Whether a file in an inbox or queue holds records, and not one message."""
    return name.lower().endswith(_JSON_SUFFIXES)


def read_limited(file: IO[bytes], head: bytes = b"") -> bytes:
    """A whole message from a seekable file, of which `head` has been read."""
    head = head or file.read(_HEAD_BYTES)
    if len(head) < _HEAD_BYTES and not file.read(1):
        return head
    limits.enforce(file.seek(0, io.SEEK_END), limits.MESSAGE_BYTES, "message bytes")
    file.seek(len(head))
    return head + file.read()


def read_file(
    path: str, options: ReadOptions, as_lines: bool = False, keep_raw: bool = False
) -> Iterator[Item]:
    """With `as_lines`, a text file holds one message a line. Problems come as items."""
    try:
        name = _unpacked_name(path)
        if name.endswith(_JSON_SUFFIXES):
            yield from _json_items(path, _text_of(path, options), options, labelled=False)
        elif name.endswith(_TABLE_SUFFIXES):
            yield from _table_items(path, _text_of(path, options), options, labelled=False)
        else:
            yield from _mail_or_text(path, options, as_lines, keep_raw)
    except OSError as error:
        yield Item(path, Unreadable(error.strerror or str(error)))
    except Unreadable as error:
        yield Item(path, error)


def read_labelled_file(path: str, options: ReadOptions) -> Iterator[Item]:
    """A table or JSON Lines with labels. Raises Unreadable if the whole file is in doubt."""
    content = _text_of(path, options)
    is_json = _unpacked_name(path).endswith(_JSON_SUFFIXES) or _JSON_START.match(content)
    if is_json and content.lstrip().startswith("["):
        # One array of records, and not one a line: a place is then the record's number.
        records = parse_json(content.encode(errors="replace"))
        content = "\n".join(map(json.dumps, records))
    return (_json_items if is_json else _table_items)(path, content, options, labelled=True)


def _unpacked_name(path: str) -> str:
    return (path[:-3] if path[-3:] in _UNPACK else path).lower()


def _open(path: str) -> IO[bytes]:
    """Decompressed and seekable."""
    file = open(path, "rb", buffering=0)  # noqa: SIM115 - the caller closes it
    if path[-3:] not in _UNPACK and file.seekable():
        return file
    with file:
        raw = file.readall()
    try:
        return io.BytesIO(_UNPACK.get(path[-3:], bytes)(raw))
    except Exception as error:
        raise Unreadable(f"cannot be decompressed: {error}") from None


def _text_of(path: str, options: ReadOptions) -> str:
    with _open(path) as file:
        return _decoded(file.read(), options)


def _decoded(raw: bytes, options: ReadOptions) -> str:
    if raw.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Unreadable("a workbook or archive; save it as CSV")
    return decode_saved(raw, options.encoding)


def _attempt(place: str, read: Callable[[], Message], label: str | None = None) -> Item:
    try:
        return Item(place, read(), label)
    except Unreadable as error:
        return Item(place, error, label)


def text_message(text: str | bytes, origin: Origin = NO_ORIGIN) -> Message:
    encoded = text.encode(errors="replace") if isinstance(text, str) else text
    limits.enforce(len(encoded), limits.TEXT_BYTES, "bytes of text")
    return Message(encoded, origin=origin)


def _numbered_lines(content: str) -> Iterator[tuple[int, str]]:
    lines = enumerate(io.StringIO(content, newline=None), 1)
    return ((number, line.rstrip("\n").lstrip("\ufeff")) for number, line in lines if line.strip())


def _mail_or_text(
    path: str, options: ReadOptions, as_lines: bool, keep_raw: bool
) -> Iterator[Item]:
    with _open(path) as file:
        head = file.read(_HEAD_BYTES)
        if head.startswith(b"From ") and not path.endswith(".eml") and mail_start(head):
            yield from _mbox_items(path, file, head, keep_raw)
        elif as_lines and mail_start(head) is None:
            content = _decoded(head + file.read(), options)
            if content.startswith("{") and '"MESSAGE"' in content.partition("\n")[0]:
                yield from _json_items(path, content, options, labelled=False)
                return
            for number, line in _numbered_lines(content):
                yield _attempt(f"{path}:{number}", partial(text_message, line))
        else:
            yield Item(path, read_message(read_limited(file, head), keep_raw))


def _mbox_items(path: str, file: IO[bytes], head: bytes, keep_raw: bool) -> Iterator[Item]:
    def read(start: int, end: int) -> Message:
        limits.enforce(end - start, limits.MESSAGE_BYTES, "message bytes")
        return read_message(_ESCAPED_FROM.sub(rb"\n\1", bytes(mbox[start:end])), keep_raw)

    whole = memoryview(head) if len(head) < _HEAD_BYTES else None
    whole = file.getbuffer() if isinstance(file, io.BytesIO) else whole
    with whole or mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mbox:
        starts = [0, *(separator.start() + 1 for separator in _MBOX_SEPARATOR.finditer(mbox))]
        for number, bounds in enumerate(zip(starts, [*starts[1:], len(mbox)], strict=True), 1):
            yield _attempt(f"{path}:{number}" if starts[1:] else path, partial(read, *bounds))


def _table_items(path: str, content: str, options: ReadOptions, labelled: bool) -> Iterator[Item]:
    for line, text, label in read_table(content, options, labelled):
        if isinstance(text, Unreadable):
            yield Item(f"{path}:{line}", text)
        else:
            yield _attempt(f"{path}:{line}", partial(text_message, text), label)


def _json_items(path: str, content: str, options: ReadOptions, labelled: bool) -> Iterator[Item]:
    for number, line in _numbered_lines(content):
        try:
            record = parse_json(text_message(line).text)
            message = record_message(record, options)
            label = _json_label(record, options.label_column) if labelled else None
            yield Item(f"{path}:{number}", message, label)
        except Unreadable as error:
            yield Item(f"{path}:{number}", error)


def _is_verdict_record(record: Any) -> bool:
    return isinstance(record, dict) and record.keys() >= _VERDICT_RECORD


def record_message(record: Any, options: ReadOptions) -> Message:
    """A queue's verdict record stands for the message that it wraps; its verdict is no label."""
    if _is_verdict_record(record):
        record = record["message"]
    fields = options.text_fields if isinstance(record, dict) else ()
    return Message(record_text(record, fields), origin=Origin(record=record))


def _json_label(record: Any, field: str | None) -> str:
    if _is_verdict_record(record) and field in (None, "verdict"):
        record, field = record["message"], None
    value = find_field(record, field or "label")
    if value is MISSING and not field and isinstance(record, dict):
        found = [value for key, value in record.items() if key.strip().lower() in LABEL_NAMES]
        if len(found) > 1:
            raise Unreadable("more than one field could be the label; pass --label-column")
        value = found[0] if found else MISSING
    if value is MISSING or isinstance(value, dict | list):
        raise Unreadable("no label field; name it with --label-column")
    return "" if value is None else str(value)
