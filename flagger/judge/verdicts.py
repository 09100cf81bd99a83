"""A batch's verdicts, and the records that say so."""

import base64
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.batch import Decoded, InputLines
from flagger.decode.charsets import is_utf8
from flagger.decode.lines import LongLine
from flagger.decode.spans import Ints, Spans, pack
from flagger.judge.records import render
from flagger.message import CLEAN, FAILED, UNSURE
from flagger.model.kernel import Doubles

Pieces = Iterable[bytes | memoryview]


class Verdict(NamedTuple):
    """What was decided about one message."""

    verdict: str
    score: float
    note: tuple[str, object] | None
    record: bytes
    """Its verdict record, without the message."""


@dataclass
class Verdicts:
    """What was decided about each message of a batch."""

    model_id: str
    names: tuple[str, ...]
    codes: Ints
    """Each verdict's place in `names`."""
    scores: Doubles
    """The score is NaN where the verdict is `failed`."""
    notes: dict[int, tuple[str, object]]
    """Why the model did not decide: an `error`, a `rule` or a `correction`."""
    members: dict[int, bytes] = field(default_factory=dict)
    """What else each row's record holds, as JSON."""
    muted: list[int] = field(default_factory=list)
    """The rows that are not written, such as repeats."""

    def overrule(self, row: int, verdict: str, note: tuple[str, object]) -> None:
        """Replace a verdict, and say why."""
        self.codes[row], self.notes[row] = self.names.index(verdict), note
        self.scores[row] = {CLEAN: 0, UNSURE: 0.5, FAILED: np.nan}.get(verdict, 1)

    def add_member(self, row: int, name: str, value: object) -> None:
        """Put one more member into a row's record."""
        self.members[row] = self.members.get(row, b"") + _member(name, value)

    def event(self, row: int) -> dict[str, object]:
        """Describe a row for a log line."""
        score = {} if self.name(row) == FAILED else {"score": float(self.scores[row])}
        note = dict([self.notes[row]]) if row in self.notes else {}
        return {"verdict": self.name(row), **score, "model": self.model_id, **note}

    def name(self, row: int) -> str:
        """Return a row's verdict."""
        return self.names[int(self.codes[row])]

    def rows(self, names: Iterable[str] | None = None) -> Ints:
        """Return the rows that are to be written, or those of them with one of these verdicts."""
        wanted = set(self.names if names is None else names)
        is_wanted = np.array([name in wanted for name in self.names])
        shown = is_wanted[self.codes]
        shown[self.muted] = False
        return np.flatnonzero(shown)

    def counts(self) -> dict[str, int]:
        """Count the rows that are to be written, by verdict."""
        counts = np.bincount(self.codes[self.rows()]).tolist()
        return {name: count for name, count in zip(self.names, counts, strict=False) if count}

    def each(self) -> list[Verdict]:
        """Take the batch apart."""
        rows = np.arange(len(self.codes))
        nothing = Spans(pack([]).data, 0 * rows, 0 * rows)
        records = bytes(self._render("", nothing, rows >= 0, rows)).splitlines()
        names = map(self.names.__getitem__, self.codes.tolist())
        notes = map(self.notes.get, range(len(rows)))
        return list(map(Verdict, names, self.scores.tolist(), notes, records))

    def path_records(self, paths: Sequence[str]) -> memoryview:
        """Write the records of files, each of which names its path."""
        names = [os.fsencode(path) for path in paths]
        is_json = np.array([not is_utf8(name) for name in names], np.bool_)
        for row in np.flatnonzero(is_json).tolist():
            names[row] = json.dumps(paths[row]).encode()
        return self._render("path", pack(names), is_json, self.rows())

    def line_records(self, decoded: Decoded, only: Iterable[str] | None = None) -> Pieces:
        """Write the records of lines, each of which wraps its line. They can be read twice."""
        lines, rows = decoded.lines, self.rows(only)
        if isinstance(lines, InputLines):
            return [self._render("message", lines.wrapped, lines.is_json, rows, lines.originals)]
        if lines is None or not len(rows):
            return []
        empty = self._render("message", pack([b""]), np.zeros(1, np.bool_), rows)
        return _LongRecord(bytes(empty).removesuffix(b'"}\n'), lines)

    def input_lines(self, decoded: Decoded, only: Iterable[str]) -> Pieces:
        """Return the lines with these verdicts, byte for byte."""
        lines, rows = decoded.lines, self.rows(only)
        if isinstance(lines, InputLines):
            wanted = np.zeros(len(self.codes), np.bool_)
            wanted[rows] = True
            data, starts, ends = lines.raw
            return [data[np.repeat(wanted, ends - starts)].data]
        return lines.whole() if lines and len(rows) else []

    def _render(
        self,
        key: str,
        messages: Spans,
        is_json: NDArray[np.bool_],
        rows: Ints,
        originals: dict[int, bytes] | None = None,
    ) -> memoryview:
        extras = {row: _member(*note) for row, note in self.notes.items()}
        for row, members in self.members.items():
            extras[row] = extras.get(row, b"") + members
        for row, original in (originals or {}).items():
            extras[row] = extras.get(row, b"") + b',"base64":"%s"' % base64.b64encode(original)
        names, model_id = self.names, self.model_id
        return render(
            names, model_id, key, self.codes, self.scores, messages, is_json, extras, rows
        )


def _member(name: str, value: object) -> bytes:
    return f',"{name}":{json.dumps(value, separators=(",", ":"))}'.encode()


@dataclass
class _LongRecord:
    """The record of a line past the limit, in pieces of bounded size."""

    start: bytes
    line: LongLine

    def __iter__(self) -> Iterator[bytes]:
        yield self.start
        is_exact = True
        for text in self.line.texts():
            is_exact &= "\ufffd" not in text
            yield json.dumps(text)[1:-1].encode()
        if not is_exact:
            yield b'","base64":"'
            yield from map(base64.b64encode, self.line.blocks())
        yield b'"}\n'
