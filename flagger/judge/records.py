"""Writes verdict records: one line of JSON around each message."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.spans import Bytes, Ints, Spans, pack
from flagger.jit import at, kernel, step
from flagger.model.kernel import Doubles

_LONGEST_SCORE = 32
_LONGEST_ESCAPE = 6
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)
_NULL = np.frombuffer(b"null", np.uint8)
_TENS = 10 ** np.arange(18)
_QUOTE, _BACKSLASH = b'"\\'
# Bytes that may need escaping: C1 controls start with C2, and line separators with E2.
_IS_SPECIAL = np.zeros(256, np.bool_)
_IS_SPECIAL[[*range(0x20), 0x7F, 0xC2, 0xE2, _QUOTE, _BACKSLASH]] = True


class LabelScores(NamedTuple):
    """Holds each of a model's labels with its scores, for the rows whose records show them."""

    names: Spans
    """Each name is written as the start of a JSON member."""
    scores: Doubles
    is_shown: NDArray[np.bool_]

    @classmethod
    def of(cls, labels: Sequence[str], scores: Doubles, is_shown: NDArray[np.bool_]) -> LabelScores:
        """Prepare scores, given as rows × labels, for `render`."""
        starts = [',"scores":{', *[","] * (len(labels) - 1)]
        names = [f'{start}"{name}":'.encode() for start, name in zip(starts, labels, strict=True)]
        return cls(pack(names), scores.ravel(), is_shown)


def render(
    verdict_names: Sequence[str],
    model_id: str,
    key: str,
    verdicts: Ints,
    scores: Doubles,
    by_label: LabelScores,
    messages: Spans,
    is_json: NDArray[np.bool_],
    extras: dict[int, bytes],
    rows: Ints,
) -> memoryview:
    """The records of `rows`. A NaN score is null; `extras` are further JSON members."""
    fixed = [f'{{"verdict":"{name}","score":'.encode() for name in verdict_names]
    fixed += [f',"model":"{model_id}"'.encode(), f',"{key}":'.encode() if key else b"", b""]
    extra_pieces = np.full(len(verdicts), len(fixed) - 1)
    extra_pieces[list(extras)] = range(len(fixed), len(fixed) + len(extras))
    pieces = pack(fixed + list(extras.values()))
    room = (3 * max(map(len, fixed)) + _LONGEST_SCORE) * len(rows) + len(pieces.data)
    room += _LONGEST_ESCAPE * int((messages.ends[rows] - messages.starts[rows]).sum())
    each = len(by_label.names.data) + _LONGEST_SCORE * len(by_label.names.ends)
    out = np.empty(room + each * int(by_label.is_shown.sum()), np.uint8)
    judged = verdicts, scores, by_label, extra_pieces
    end = _write_records(pieces, len(verdict_names), *judged, messages, is_json, rows, out)
    return out[:end].data


@kernel
def _write_records(
    pieces: Spans,
    model_piece: int,
    verdicts: Ints,
    scores: Doubles,
    by_label: LabelScores,
    extra_pieces: Ints,
    messages: Spans,
    is_json: NDArray[np.bool_],
    rows: Ints,
    out: Bytes,
) -> int:
    end = 0
    for row in rows:
        end = _write_piece(pieces, verdicts[row], out, end)
        end = _write_score(scores[row], out, end)
        end = _write_piece(pieces, model_piece, out, end)
        end = _write_piece(pieces, extra_pieces[row], out, end)
        if by_label.is_shown[row]:
            labels = len(by_label.names.ends)
            for label in range(labels):
                end = _write_piece(by_label.names, label, out, end)
                end = _write_score(by_label.scores[row * labels + label], out, end)
            out[end] = ord("}")
            end += 1
        end = _write_piece(pieces, model_piece + 1, out, end)
        quoted = not is_json[row]
        out[end] = _QUOTE
        end = _write_message(messages, row, quoted, out, end + quoted)
        out[end] = _QUOTE
        end += quoted
        out[end], out[end + 1] = ord("}"), ord("\n")
        end += 2
    return end


@step
def _write_piece(pieces: Spans, piece: int, out: Bytes, end: int) -> int:
    start, length = pieces.starts[piece], pieces.ends[piece] - pieces.starts[piece]
    for index in range(length):
        out[at(end + index)] = pieces.data[at(start + index)]
    return end + length  # type: ignore[no-any-return]


@step
def _write_score(score: float, out: Bytes, end: int) -> int:
    """Seven digits after any run of leading zeros or nines, which keeps the ranking."""
    if math.isnan(score):
        for index in range(len(_NULL)):
            out[end + index] = _NULL[index]
        return end + len(_NULL)
    places, distance = 7, min(score, 1 - score)
    while distance < 0.1 and places < (16 if score > 0.5 else 24):
        places += 1
        distance *= 10
    digits = round(score * _TENS[places // 2] * _TENS[places - places // 2])
    for index in range(places + 1, 1, -1):
        out[at(end + index)] = ord("0") + digits % 10
        digits //= 10
    out[end], out[end + 1] = ord("0") + digits, ord(".")
    return end + places + 2


@step
def _write_message(messages: Spans, row: int, quoted: bool, out: Bytes, end: int) -> int:
    """Copy text or JSON, escaping all that a terminal obeys or a reader takes for a line end."""
    data, index, stop = messages.data, messages.starts[row], messages.ends[row]
    while index < stop:
        byte = np.int64(data[at(index)])
        index += 1
        escaped = -1
        if _IS_SPECIAL[at(byte)]:
            if byte in (_QUOTE, _BACKSLASH):
                out[at(end)] = _BACKSLASH
                end += quoted
            elif byte < 0x20 and not quoted:
                byte = np.int64(ord(" "))  # white space between JSON tokens
            elif byte < 0x80:
                escaped = int(byte)
            elif byte == 0xC2 and index < stop and data[index] < 0xA0:
                escaped, index = int(data[index] & 0xFF), index + 1
            elif byte == 0xE2 and index + 1 < stop and _ends_separator(data, index):
                escaped, index = 0x2028 + (data[index + 1] & 1), index + 2
        if escaped < 0:
            out[at(end)] = byte
            end += 1
        else:
            out[end], out[end + 1] = _BACKSLASH, ord("u")
            for digit in range(4):
                out[end + 2 + digit] = _HEX[escaped >> (12 - 4 * digit) & 15]
            end += _LONGEST_ESCAPE
    return end


@step
def _ends_separator(data: Bytes, index: int) -> bool:
    return bool(data[index] == 0x80 and data[index + 1] & 0xFE == 0xA8)
