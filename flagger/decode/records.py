"""Reads a chunk of plain or JSON lines: one record for each line, whatever the line holds."""

import codecs
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flagger.decode.charsets import decode_saved, is_utf8
from flagger.decode.json_text import parse_each
from flagger.decode.spans import Spans, pack, split_lines
from flagger.errors import Unreadable


@dataclass
class Records:
    lines: Spans
    """The input lines, byte for byte."""
    messages: Spans
    """What each verdict record wraps: the line as UTF-8, without its ending."""
    is_json: NDArray[np.bool_]
    texts: Spans
    """What is scored."""
    parsed: list[Any] = field(default_factory=list)
    """If they were read as JSON."""
    errors: dict[int, str] = field(default_factory=dict)
    originals: dict[int, bytes] = field(default_factory=dict)
    """The lines that were not UTF-8."""


def read_lines(chunk: bytes) -> Records:
    lines = split_lines(chunk)
    return _read(chunk, lines, _trimmed(lines))


def read_items(items: list[bytes], are_json: bool) -> Records:
    """Texts that need no framing, and so may hold line breaks."""
    chunk, lengths = b"\n".join([*items, b""]), np.fromiter(map(len, items), np.int64, len(items))
    ends = np.cumsum(lengths + 1) - 1
    spans = Spans(np.frombuffer(chunk, np.uint8), ends - lengths, ends)
    return _read(chunk, spans, _trimmed(spans) if are_json else spans)


def _read(chunk: bytes, lines: Spans, messages: Spans) -> Records:
    records = Records(lines, messages, np.zeros(len(lines.ends), np.bool_), messages)
    if not is_utf8(chunk):
        _transcode(records)
    records.texts = records.messages
    return records


def read_json(records: Records, text_of: Callable[[Any], bytes]) -> None:
    """Take each text for a JSON record, and put the text within in its place.

    `text_of` must raise Unreadable for what is no JSON value.
    """
    records.is_json[:] = True
    lines, texts = records.texts.items(), list[bytes]()
    records.parsed, mended = parse_each(lines)
    if mended:
        records.messages = pack([mended.get(row, line) for row, line in enumerate(lines)])
    rest = iter(records.parsed)
    while len(texts) < len(records.parsed):
        try:
            texts.extend(map(text_of, rest))
        except Unreadable as error:
            row = len(texts)
            is_json = records.is_json[row] = not isinstance(records.parsed[row], Unreadable)
            records.errors.setdefault(row, str(error if is_json else records.parsed[row]))
            texts.append(b"")
    records.texts = pack(texts)


def _trimmed(lines: Spans) -> Spans:
    data, starts, ends = lines
    for ending in b"\n\r":
        ends = ends - ((ends > starts) & (data[ends - 1] == ending))
    marked = np.flatnonzero((data[starts] == codecs.BOM_UTF8[0]) & (ends - starts >= 3))
    if len(marked):
        starts = starts.copy()
        for row in marked.tolist():
            starts[row] += 3 * lines.item(row).startswith(codecs.BOM_UTF8)
    return Spans(data, starts, ends)


def _transcode(records: Records) -> None:
    messages = [records.messages.item(row) for row in range(len(records.is_json))]
    for row, message in enumerate(messages):
        if not is_utf8(message):
            records.originals[row] = message
            try:
                messages[row] = decode_saved(message).encode()
            except Unreadable as error:
                records.errors[row] = str(error)
                messages[row] = message.decode(errors="replace").encode()
    records.messages = pack(messages)
