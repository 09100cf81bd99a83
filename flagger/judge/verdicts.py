"""A batch's verdicts, and the records that say so."""

import base64
import itertools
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
from flagger.judge.records import LabelScores, render
from flagger.message import CLEAN, FAILED, FIXED_VERDICTS, FLAGGED, UNSURE
from flagger.model.kernel import Doubles
lazy from flagger.features.log_lines import LogLines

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
    label_scores: Doubles
    """Rows × the model's labels, which are the first labels in `names`."""
    is_above: NDArray[np.bool_]
    """Rows × the model's labels: whether that score is above the label's cut."""
    notes: dict[int, tuple[str, object]] = field(default_factory=dict)
    """Why the model did not decide: an `error`, a `rule` or a `correction`."""
    members: dict[int, bytes] = field(default_factory=dict)
    """What else each row's record holds, as JSON."""
    muted: list[int] = field(default_factory=list)
    """The rows that are not written, such as repeats."""
    bursts: dict[int, int] = field(default_factory=dict)
    """For each row that is part of a raid or a flood, the size of that so far."""
    log_lines: LogLines | None = None
    """A model of logs leaves what it read, from which incidents are found."""
    details: dict[int, dict[str, object]] = field(default_factory=dict)
    """The figures of a `surge` or a `silence`."""
    continuing: set[int] = field(default_factory=set)
    """The rows that are further lines of an event, such as a stack trace."""
    already_told: set[int] = field(default_factory=set)
    """The rows of an incident whose first alert has gone out."""

    @classmethod
    def of_one(cls, model_id: str, verdict: str) -> Verdicts:
        """Return a batch of one message that no model has scored."""
        names = *FIXED_VERDICTS, FLAGGED if verdict in FIXED_VERDICTS else verdict
        scores = np.zeros((1, 1))
        verdicts = cls(model_id, names, np.zeros(1, np.int64), np.zeros(1), scores, scores > 0)
        verdicts.change(0, verdict)
        return verdicts

    def change(self, row: int, verdict: str, score: float | None = None) -> None:
        """Replace a verdict. By default its score is that of certainty."""
        self.codes[row], self.is_above[row] = self.names.index(verdict), False
        usual = {CLEAN: 0, UNSURE: 0.5, FAILED: np.nan}.get(verdict, 1)
        self.scores[row] = usual if score is None else score

    def overrule(self, row: int, verdict: str, note: tuple[str, object]) -> None:
        """Replace a verdict, and say why."""
        self.change(row, verdict)
        self.notes[row] = note

    def add_member(self, row: int, name: str, value: object) -> None:
        """Put one more member into a row's record."""
        self.members[row] = self.members.get(row, b"") + _member(name, value)

    def only(self, row: int) -> Verdicts:
        """Return one row as a batch of its own."""
        columns = self.codes[[row]], self.scores[[row]], self.label_scores[[row]]
        notes = {0: self.notes[row]} if row in self.notes else {}
        return Verdicts(self.model_id, self.names, *columns, self.is_above[[row]], notes)

    def event(self, row: int) -> dict[str, object]:
        """Describe a row for a log line."""
        score = {} if self.name(row) == FAILED else {"score": float(self.scores[row])}
        note = dict([self.notes[row]]) if row in self.notes else {}
        burst = {"burst": self.bursts[row]} if row in self.bursts else {}
        more = note | burst | self.details.get(row, {})
        return {"verdict": self.name(row), **score, "model": self.model_id, **more}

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
        records = bytes(self._render("", nothing, rows >= 0, rows, all_scores=True)).splitlines()
        names = map(self.names.__getitem__, self.codes.tolist())
        notes = map(self.notes.get, range(len(rows)))
        return list(map(Verdict, names, self.scores.tolist(), notes, records, strict=False))

    def path_records(self, paths: Sequence[str], all_scores: bool = False) -> memoryview:
        """Write the records of files, each with its path, and if asked with each label's score."""
        names = [os.fsencode(path) for path in paths]
        is_json = np.array([not is_utf8(name) for name in names], np.bool_)
        for row in np.flatnonzero(is_json).tolist():
            names[row] = json.dumps(paths[row]).encode()
        return self._render("path", pack(names), is_json, self.rows(), all_scores=all_scores)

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
        all_scores: bool = False,
    ) -> memoryview:
        extras = {row: _member(*note) for row, note in self.notes.items()}
        for row, size in self.bursts.items():
            extras[row] = extras.get(row, b"") + b',"burst":%d' % size
        for row, details in self.details.items():
            extras[row] = extras.get(row, b"") + b"".join(
                itertools.starmap(_member, details.items())
            )
        for row in self.continuing:
            extras[row] = extras.get(row, b"") + b',"continues":true'
        for row, members in self.members.items():
            extras[row] = extras.get(row, b"") + members
        for row, original in (originals or {}).items():
            extras[row] = extras.get(row, b"") + b',"base64":"%s"' % base64.b64encode(original)
        labels = self.names[len(FIXED_VERDICTS) :][: self.label_scores.shape[1]]
        shows_scores = sum(self.is_above.T, np.zeros(len(self.codes), np.int8)) > 1
        for row in rows[shows_scores[rows]].tolist():
            others = itertools.compress(labels, self.is_above[row].tolist())
            given = list(dict.fromkeys([self.name(row), *others]))
            extras[row] = extras.get(row, b"") + _member("labels", given)
        if all_scores:
            shows_scores = ~np.isnan(self.scores)
        judged = self.codes, self.scores, LabelScores.of(labels, self.label_scores, shows_scores)
        return render(self.names, self.model_id, key, *judged, messages, is_json, extras, rows)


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
