"""Decides what a file is, for every command, and reads the messages in it."""

import codecs
import io
import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import IO, Any, Literal, NamedTuple

import msgspec

from flagger.decode import containers, labels, limits
from flagger.decode.charsets import decode_saved, is_utf8
from flagger.decode.containers import COMPRESSED, EMLX, MBOX, WORKBOOK
from flagger.decode.json_text import (
    MISSING,
    find_field,
    parse_json,
    record_message,
    record_text,
    records_in,
    text_message,
    unwrapped,
)
from flagger.decode.lines import BLOCK_BYTES, Chunk, LongLine, frame
from flagger.decode.mail import mail_start, read_message
from flagger.decode.options import ReadOptions
from flagger.decode.tables import Entry, Row, read_rows, read_table
from flagger.errors import Unreadable
from flagger.message import CLEAN, Message, Origin

_Kind = Literal["one", "mbox", "lines", "jsonl", "json", "table", "workbook"]

STDIN = "-"

_HEAD_BYTES = 1 << 15
# A group is named after the kind. After it may come a rotation's number or date, and compression.
_NAMED = re.compile(
    r"(?:\.(?:(?P<jsonl>jsonl|ndjson)|(?P<json>json)|(?P<table>csv|tsv|tab))"
    r"|(?P<lines>[._]log|^(?:syslog|messages|maillog|secure|dmesg)))"
    r"(?:[.-]\d[\d._t-]*|\.old)?(?:\.(?:gz|xz|bz2|zst))?\Z"
)
_TAR = re.compile(rb"(?s:.{257})ustar(?:\x0000|  \0)")
_MARKS = COMPRESSED, WORKBOOK, EMLX, MBOX, _TAR
_MARKED = re.compile(b"|".join([*(mark.pattern for mark in _MARKS), b"From "]))
# Names that delivery agents give to one mail, in whose body they escape no `From ` line.
_DELIVERED = re.compile(
    r"(?:^|/)(?:(?:cur|new)/|\d{9,}\.|msg\.|[\da-f-]{16})[^/]*\Z"
    r"|(?:^|/)(?!(?:19|20)\d\d)\d+\Z|[:;!]2,[a-z]*\Z|\.emlx?(?:\.\w{2,3})?\Z"
)
_JOURNAL_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*+\{[^\n]*"MESSAGE"')
_JSON_START = re.compile(rb'(?:\xef\xbb\xbf|\xff\xfe|\xfe\xff)?[\s\0]*+\[?[\s\0]*+\{[\s\0]*+"')
_BLANK_LINE = re.compile(rb"\n[ \t\r\v\f]*+\n")


class Lines(NamedTuple):
    """Whole lines, none of them blank, each of which is a message."""

    chunk: Chunk
    is_json: bool
    numbers: Sequence[int] = ()
    """Where each stood in the file: its line, or its position in a JSON array."""
    sheet: str = ""
    """The sheet's name, in a workbook that has several."""
    originals: Mapping[int, bytes] = {}
    """The lines that were not UTF-8, as they were, by their position in the chunk."""


class Mails(NamedTuple):
    """Mails of an mbox, each as a file of its own would hold it."""

    raws: list[bytes]


class Item(NamedTuple):
    place: str
    """The path, and after a colon the line or the number in an mbox."""
    message: Message | Unreadable
    label: str | None = None


def read_limited(file: IO[bytes], head: bytes = b"") -> bytes:
    """A whole message from a seekable file, of which `head` has been read."""
    head = head or file.read(_HEAD_BYTES)
    if len(head) < _HEAD_BYTES and not file.read(1):
        return head
    limits.enforce(file.seek(0, io.SEEK_END), limits.MESSAGE_BYTES, "message bytes")
    file.seek(len(head))
    return head + file.read()


def read_bytes(raw: bytes, keep_raw: bool = False) -> Message | Unreadable:
    """Read one message that came without a name."""
    try:
        return read_message(containers.without_emlx(containers.decompressed(raw)), keep_raw)
    except Unreadable as error:
        return error


def read_single(
    name: str, file: IO[bytes], options: ReadOptions, keep_raw: bool = False
) -> Message | Unreadable | None:
    """Return the one message of a seekable file, or None if it is a file for `split_file`.

    The name may include folders: a file in `new/` or `cur/` is one mail, whatever its body holds.
    """
    try:
        head = file.read(_HEAD_BYTES)
        if not (_MARKED.match(head) or _NAMED.search(name.rpartition("/")[2].lower())):
            return read_message(read_limited(file, head), keep_raw)
        if _kind(name, file) != "one":
            return None
        file.seek(0)
        return read_bytes(read_limited(file), keep_raw)
    except Unreadable as error:
        return error


def split_file(name: str, file: IO[bytes], options: ReadOptions) -> Iterator[Lines | Mails]:
    """Give the messages of a file that holds several, in order, in the same parts each time.

    Raises Unreadable, possibly midway, if the file as a whole cannot be read.
    """
    kind = _kind(name, file)
    if kind == "mbox":
        yield from map(Mails, _in_parts(containers.mbox_mails(containers.checked(file))))
    elif kind in ("table", "workbook"):
        for sheet, entries in _tables(kind, file, options, labelled=False):
            yield from _as_lines(entries, sheet)
    elif kind == "json":
        yield from _json_document(file, options)
    else:
        yield from _lines(file, kind == "jsonl", options)


def read_file(path: str, options: ReadOptions, keep_raw: bool = False) -> Iterator[Item]:
    """Give each message of a file. Problems come as items."""
    return _read_path(path, options, keep_raw, text_is_lines=False)


def read_files(paths: Iterable[str], options: ReadOptions) -> list[Item]:
    """Return each message of these files, as a worker process does."""
    return [item for path in paths for item in read_file(path, options)]


def read_examples(path: str, options: ReadOptions) -> Iterator[Item]:
    """Read a file that was named as one label's examples: a plain text holds one a line."""
    return _read_path(path, options, keep_raw=False, text_is_lines=True)


def read_labelled_file(path: str, options: ReadOptions) -> Iterator[Item]:
    """Read a table or JSON with labels. Raises Unreadable if the whole file is in doubt."""
    with _open(path) as file:
        kind = _kind(path, file)
        if kind not in ("jsonl", "json") and _JSON_START.match(_head(file)):
            kind = "json"
        if kind in ("jsonl", "json"):
            parts = split_file(f"labelled.{kind}", file, options)
            yield from _with_json_labels(_items(path, parts, options, False, _as_filed), options)
            return
        for sheet, entries in _tables(kind, file, options, labelled=True):
            for line, record, label in entries:
                place = f"{path}:{sheet}:{line}" if sheet else f"{path}:{line}"
                try:
                    is_read = not isinstance(record, Unreadable)
                    yield Item(place, record_message(record, options) if is_read else record, label)
                except Unreadable as error:
                    yield Item(place, error)


def _kind(name: str, file: IO[bytes]) -> _Kind:
    name, head = name.lower(), _head(file)
    if WORKBOOK.match(head):
        return "workbook"
    if _TAR.match(head):
        raise Unreadable("a tar archive; unpack it first")
    (head,) = containers.with_newlines([head])
    named = _NAMED.search(os.path.basename(name))
    kind: Any = named.lastgroup if named else "one"
    if kind not in ("one", "lines"):
        return kind  # type: ignore[no-any-return]
    envelope = MBOX.match(head)
    if mail_start(head[envelope.end() :] if envelope else head) is None:
        return "lines" if named else "one"
    if not envelope or (".mbox" not in os.path.basename(name) and _DELIVERED.search(name)):
        return "one"
    return "mbox" if containers.has_second_mail(containers.checked(file)) else "one"


def _head(file: IO[bytes]) -> bytes:
    return next(containers.unpacked(file, _HEAD_BYTES), b"")


def _open(path: str) -> IO[bytes]:
    if path == STDIN:
        return io.BytesIO(sys.stdin.buffer.read())
    file = open(path, "rb", buffering=0)  # noqa: SIM115 - the caller closes it
    if file.seekable():
        return file
    with file:
        return io.BytesIO(file.readall())


def _in_parts(messages: Iterable[bytes]) -> Iterator[list[bytes]]:
    """A message that is larger than a part stands alone."""
    part: list[bytes] = []
    size = 0
    for message in messages:
        if (size := size + len(message)) > BLOCK_BYTES and part:
            yield part
            part, size = [], len(message)
        part.append(message)
    if part:
        yield part


def _lines(file: IO[bytes], is_json: bool, options: ReadOptions) -> Iterator[Lines]:
    blocks = containers.checked(file)
    first = next(blocks, b"")
    encoding = "utf-32" if first.startswith(codecs.BOM_UTF32_LE) else options.encoding
    blocks = itertools.chain([first], blocks)
    if encoding:
        texts = codecs.iterdecode(blocks, encoding, "replace")
        blocks = (text.encode(errors="replace") for text in texts)
    number = 1
    for chunk in frame(containers.with_newlines(blocks)):
        if isinstance(chunk, LongLine):
            yield Lines(chunk, is_json, [number])
            number += 1
            continue
        if number == 1:
            chunk = chunk.removeprefix(codecs.BOM_UTF8)
            is_json = is_json or bool(_JOURNAL_START.match(chunk))
        numbers: Sequence[int]
        numbers = range(number, number := number + chunk.count(b"\n") + (chunk[-1:] != b"\n"))
        if not chunk.partition(b"\n")[0].strip() or _BLANK_LINE.search(chunk):
            lines = chunk.split(b"\n")
            numbers = list(itertools.compress(numbers, map(bytes.strip, lines)))
            chunk = b"\n".join([*filter(bytes.strip, lines), b""])
        if chunk:
            chunk, originals = (chunk, {}) if is_utf8(chunk) else _transcoded(chunk)
            yield Lines(chunk, is_json, numbers, originals=originals)


def _transcoded(chunk: bytes) -> tuple[bytes, dict[int, bytes]]:
    """One short line says too little about its encoding, so those of a chunk are read together."""
    lines = chunk.split(b"\n")
    originals = {row: line.rstrip(b"\r") for row, line in enumerate(lines) if not is_utf8(line)}
    try:
        texts = decode_saved(b"\n".join(originals.values())).encode().split(b"\n")
    except Unreadable:
        return chunk, {}
    if len(texts) != len(originals):
        return chunk, {}
    for row, text in zip(originals, texts, strict=True):
        lines[row] = text
    return b"\n".join(lines), originals


def _json_document(file: IO[bytes], options: ReadOptions) -> Iterator[Lines]:
    # Many programs write JSON Lines under this name.
    first, _, rest = _head(file).removeprefix(codecs.BOM_UTF8).strip().partition(b"\n")
    if rest and first.startswith(b"{") and first.rstrip().endswith(b"}") and rest[:1] in b"{\r\n":
        return _lines(file, True, options)
    content = decode_saved(containers.whole(file), options.encoding).strip()
    try:
        document = parse_json(content.encode(errors="replace")) if content else []
    except Unreadable:
        if content.startswith(("[", "{\n", "{\r")) or "\n{" not in content:
            raise
        return _lines(file, True, options)
    records = records_in(document, options.text_fields)
    return _as_lines(zip(itertools.count(1), records, itertools.repeat(None)))


def _tables(
    kind: _Kind, file: IO[bytes], options: ReadOptions, labelled: bool
) -> Iterator[tuple[str, Iterable[Entry]]]:
    """A sheet that is no table of messages is accounted for, unless none is one."""
    if kind != "workbook":
        yield (
            "",
            read_table(decode_saved(containers.whole(file), options.encoding), options, labelled),
        )
        return
    sheets, errors = containers.read_sheets(containers.whole(file)), []
    tables: dict[str, list[Entry]] = {}
    for name, rows in sheets.items():
        try:
            tables[name] = list(read_rows(list(itertools.starmap(Row, rows)), options, labelled))
        except Unreadable as error:
            errors.append(error)
            tables[name] = [(n, error if labelled else {"row": row}, None) for n, row in rows]
    if errors and len(errors) == sum(map(bool, sheets.values())):
        raise errors[0]
    yield from ((name if len(tables) > 1 else "", entries) for name, entries in tables.items())


def _as_lines(entries: Iterable[Entry], sheet: str = "") -> Iterator[Lines]:
    numbers: list[int] = []

    def lines() -> Iterator[bytes]:
        encode = msgspec.json.Encoder().encode
        for number, record, _ in entries:
            numbers.append(number)
            try:
                yield encode(record)
            except UnicodeError:  # half of a surrogate pair
                yield json.dumps(record).encode()

    for part in _in_parts(lines()):
        chunk: Chunk = b"\n".join([*part, b""])
        if len(part[0]) > limits.LINE_BYTES:
            chunk = LongLine()
            chunk.append(part[0])
        yield Lines(chunk, True, numbers[: len(part)], sheet)
        del numbers[: len(part)]


def _read_path(
    path: str, options: ReadOptions, keep_raw: bool, text_is_lines: bool
) -> Iterator[Item]:
    try:
        with _open(path) as file:
            is_lines = text_is_lines and _is_plain_text(file)
            message = None if is_lines else read_single(path, file, options, keep_raw)
            if message is None:
                yield from _items(path, split_file(path, file, options), options, keep_raw)
            else:
                yield Item(path, message)
    except OSError as error:
        yield Item(path, Unreadable(error.strerror or str(error)))
    except Unreadable as error:
        yield Item(path, error)


def _is_plain_text(file: IO[bytes]) -> bool:
    head = _head(file)
    file.seek(0)
    return mail_start(head[length.end() if (length := EMLX.match(head)) else 0 :]) is None


def _items(
    path: str,
    parts: Iterable[Lines | Mails],
    options: ReadOptions,
    keep_raw: bool,
    read_record: Callable[[Any, ReadOptions], Message] = record_message,
) -> Iterator[Item]:
    mails = itertools.count(1)
    for part in parts:
        if isinstance(part, Mails):
            yield from (Item(f"{path}:{next(mails)}", read_bytes(r, keep_raw)) for r in part.raws)
            continue
        place = f"{path}:{part.sheet}" if part.sheet else path
        if isinstance(part.chunk, LongLine):
            too_long = limits.past_limit(limits.LINE_BYTES, "bytes in a line")
            yield Item(f"{place}:{part.numbers[0]}", too_long)
            continue
        is_decoded = is_utf8(part.chunk)
        for number, line in zip(part.numbers, part.chunk.split(b"\n"), strict=False):
            try:
                line = line.removesuffix(b"\r").removeprefix(codecs.BOM_UTF8)
                line = line if is_decoded else decode_saved(line).encode()
                if part.is_json:
                    yield Item(f"{place}:{number}", read_record(parse_json(line), options))
                else:
                    yield Item(f"{place}:{number}", text_message(line))
            except Unreadable as error:
                yield Item(f"{place}:{number}", error)


def _as_filed(record: Any, options: ReadOptions) -> Message:
    """A verdict is no label, but `--label-column` may name what someone wrote beside it."""
    text = record_text(record, options.text_fields)
    if options.label_column in (None, "verdict"):
        record = unwrapped(record, options.text_fields)
    return text_message(text, Origin(record=record))


def _with_json_labels(items: Iterator[Item], options: ReadOptions) -> Iterator[Item]:
    field = options.label_column
    first = list(itertools.islice(items, 1))
    items, flagged = itertools.chain(first, items), None
    if not field and first and find_field(_record_of(first[0]), "label") is MISSING:
        listed = list(items)
        items, records = iter(listed), list(map(_record_of, listed))
        keys = itertools.islice(dict.fromkeys(itertools.chain(*records[:1000])), 100)
        flagged = labels.from_flags({k: [_label_text(r.get(k)) for r in records] for k in keys})
    for row, (place, message, _) in enumerate(items):
        try:
            if isinstance(message, Unreadable):
                yield Item(place, message)
            else:
                label = flagged[row] if flagged else _json_label(message.origin.record, field)
                yield Item(place, message, label)
        except Unreadable as error:
            yield Item(place, error)


def _record_of(item: Item) -> dict[str, Any]:
    record = item.message.origin.record if isinstance(item.message, Message) else None
    return record if isinstance(record, dict) else {}


def _label_text(value: Any) -> str:
    return "" if value is None else str(value)


def _json_label(record: Any, field: str | None) -> str:
    value = find_field(record, field or "label")
    if value is MISSING and not field and isinstance(record, dict):
        found = [record[key] for key in record if key.strip().lower() in labels.LABEL_NAMES]
        if len(found) > 1:
            raise Unreadable("more than one field could be the label; pass --label-column")
        value = found[0] if found else MISSING
    if isinstance(value, list) and not any(isinstance(each, dict | list) for each in value):
        return ",".join(map(_label_text, value)) or CLEAN
    if value is MISSING or isinstance(value, dict | list):
        raise Unreadable("no label field; name it with --label-column")
    return _label_text(value)
