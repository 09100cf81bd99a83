"""Decodes plain or JSON lines: one message for each line, whatever the line holds.

A plain line never becomes a Python object, which is where the speed of `filter` comes from.
"""

import codecs
from collections.abc import Sequence

import numpy as np

from flagger.decode import limits
from flagger.decode.batch import Batch, Decoded, InputLines
from flagger.decode.charsets import decode_saved, is_utf8
from flagger.decode.json_text import parse_each, record_text, unwrapped
from flagger.decode.lines import Chunk, LongLine
from flagger.decode.spans import Spans, pack, split_lines
from flagger.errors import Unreadable


def decode_lines(chunk: Chunk, are_json: bool, text_fields: Sequence[str] = ()) -> Decoded:
    """Decode a run of whole lines."""
    if isinstance(chunk, LongLine):
        decoded = Decoded.of([limits.past_limit(limits.LINE_BYTES, "bytes in a line")])
        decoded.lines = chunk
        return decoded
    lines = split_lines(chunk)
    return _decode(chunk, lines, _trimmed(lines), are_json, text_fields)


def decode_items(items: list[bytes], are_json: bool, text_fields: Sequence[str] = ()) -> Decoded:
    """Decode texts or JSON records that came one by one, and so may hold line breaks."""
    chunk, lengths = b"\n".join([*items, b""]), np.fromiter(map(len, items), np.int64, len(items))
    ends = np.cumsum(lengths + 1) - 1
    spans = Spans(np.frombuffer(chunk, np.uint8), ends - lengths, ends)
    return _decode(chunk, spans, _trimmed(spans) if are_json else spans, are_json, text_fields)


def _decode(
    chunk: bytes, raw: Spans, trimmed: Spans, are_json: bool, text_fields: Sequence[str]
) -> Decoded:
    lines = InputLines(raw, trimmed, np.full(len(raw.ends), are_json), {})
    errors = {} if is_utf8(chunk) else _transcode(lines)
    if not are_json:
        return Decoded(Batch.of_texts(lines.wrapped), errors, lines=lines)
    items, texts = lines.wrapped.items(), list[bytes]()
    records, mended = parse_each(items)
    if mended:
        lines.wrapped = pack([mended.get(row, item) for row, item in enumerate(items)])
    rest = iter(records)
    text_of = (lambda record: record_text(record, text_fields)) if text_fields else record_text
    while len(texts) < len(records):
        try:
            texts.extend(map(text_of, rest))
        except Unreadable as error:
            row = len(texts)
            is_json = lines.is_json[row] = not isinstance(records[row], Unreadable)
            errors.setdefault(row, str(error if is_json else records[row]))
            texts.append(b"")
    if b'"verdict"' in chunk:
        records = [unwrapped(record, text_fields) for record in records]
    return Decoded(Batch.of_texts(pack(texts)), errors, records=records, lines=lines)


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


def _transcode(lines: InputLines) -> dict[int, str]:
    """Make every line UTF-8, and return the reasons for those that are no text."""
    items, errors = lines.wrapped.items(), {}
    for row, item in enumerate(items):
        if not is_utf8(item):
            lines.originals[row] = item
            try:
                items[row] = decode_saved(item).encode()
            except Unreadable as error:
                errors[row] = str(error)
                items[row] = item.decode(errors="replace").encode()
    lines.wrapped = pack(items)
    return errors
