"""A batch with its verdicts, and the records that say so."""

import base64
import json
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.charsets import is_utf8
from flagger.decode.lines import LongLine
from flagger.decode.spans import Ints, Spans, pack
from flagger.judge.records import render
from flagger.message import CLEAN, FAILED, UNSURE
from flagger.model.kernel import Doubles

Pieces = Iterable[bytes | memoryview]


class Verdict(NamedTuple):
    """One message's verdict."""

    verdict: str
    score: float
    note: tuple[str, object] | None
    record: bytes
    """Its verdict record, without the message."""


@dataclass
class Verdicts:
    """One for each message of a batch."""

    model_id: str
    names: tuple[str, ...]
    codes: Ints
    scores: Doubles
    """NaN where the verdict is `failed`."""
    notes: dict[int, tuple[str, object]]
    """Why the model did not decide: an `error`, a `rule` or a `correction`."""
    muted: list[int] = field(default_factory=list)
    """Rows that are not written, such as repeats."""
    started: float = field(default_factory=time.perf_counter)
    """When work on the batch began."""

    def overrule(self, row: int, verdict: str, note: tuple[str, object]) -> None:
        self.codes[row], self.notes[row] = self.names.index(verdict), note
        self.scores[row] = {CLEAN: 0, UNSURE: 0.5, FAILED: np.nan}.get(verdict, 1)

    def event(self, row: int) -> dict[str, object]:
        """For a log line."""
        score = {} if self.name(row) == FAILED else {"score": float(self.scores[row])}
        note = dict([self.notes[row]]) if row in self.notes else {}
        return {"verdict": self.name(row), **score, "model": self.model_id, **note}

    def name(self, row: int) -> str:
        return self.names[int(self.codes[row])]

    def rows(self, names: Iterable[str] | None = None) -> Ints:
        wanted = set(self.names if names is None else names)
        is_wanted = np.array([name in wanted for name in self.names])
        shown = is_wanted[self.codes]
        shown[self.muted] = False
        return np.flatnonzero(shown)

    def counts(self) -> dict[str, int]:
        counts = np.bincount(self.codes[self.rows()]).tolist()
        return {name: count for name, count in zip(self.names, counts, strict=False) if count}

    def outcomes(self) -> list[Verdict]:
        rows = np.arange(len(self.codes))
        nothing = Spans(pack([]).data, 0 * rows, 0 * rows)
        records = bytes(self.render("", nothing, rows >= 0, {}, rows)).splitlines()
        names = map(self.names.__getitem__, self.codes.tolist())
        notes = map(self.notes.get, range(len(rows)))
        return list(map(Verdict, names, self.scores.tolist(), notes, records))

    def path_records(
        self, paths: Sequence[str], rows: Ints, extras: dict[int, bytes]
    ) -> memoryview:
        names = [os.fsencode(path) for path in paths]
        is_json = np.array([not is_utf8(name) for name in names], np.bool_)
        for row in np.flatnonzero(is_json).tolist():
            names[row] = json.dumps(paths[row]).encode()
        return self.render("path", pack(names), is_json, extras, rows)

    def render(
        self,
        key: str,
        messages: Spans,
        is_json: NDArray[np.bool_],
        extras: dict[int, bytes],
        rows: Ints,
    ) -> memoryview:
        extras = extras | {
            row: member(*note) + extras.get(row, b"") for row, note in self.notes.items()
        }
        names, model_id = self.names, self.model_id
        return render(
            names, model_id, key, self.codes, self.scores, messages, is_json, extras, rows
        )


def member(name: str, value: object) -> bytes:
    """One more member for a verdict record."""
    return f',"{name}":{json.dumps(value, separators=(",", ":"))}'.encode()


@dataclass
class JudgedLines:
    verdicts: Verdicts
    lines: Spans
    messages: Spans
    is_json: NDArray[np.bool_]
    texts: Spans
    extras: dict[int, bytes] = field(default_factory=dict)
    is_summary: bool = False

    def only_row(self, row: int) -> "JudgedLines":
        """A copy, which does not keep the whole batch in memory."""
        old = self.verdicts
        notes = {0: old.notes[row]} if row in old.notes else {}
        verdicts = Verdicts(old.model_id, old.names, old.codes[[row]], old.scores[[row]], notes)
        line, message = pack([self.lines.item(row)]), pack([self.messages.item(row)])
        return JudgedLines(verdicts, line, message, self.is_json[[row]], message)

    def as_summary(self, repeats: int) -> "JudgedLines":
        """This one line, standing for its repeats."""
        line = b"[repeated %d times] %s\n" % (repeats, self.lines.item(0).rstrip(b"\r\n"))
        return replace(
            self, lines=pack([line]), extras={0: member("repeats", repeats)}, is_summary=True
        )

    def records(self, only: Iterable[str] | None = None) -> Pieces:
        rows = self.verdicts.rows(only)
        return [self.verdicts.render("message", self.messages, self.is_json, self.extras, rows)]

    def input_lines(self, only: Iterable[str]) -> Pieces:
        wanted = np.zeros(len(self.is_json), np.bool_)
        wanted[self.verdicts.rows(only)] = True
        data, starts, ends = self.lines
        return [data[np.repeat(wanted, ends - starts)].data]


@dataclass
class JudgedLongLine:
    verdicts: Verdicts
    line: LongLine

    def records(self, only: Iterable[str] | None = None) -> Pieces:
        return self if len(self.verdicts.rows(only)) else []

    def input_lines(self, only: Iterable[str]) -> Pieces:
        if len(self.verdicts.rows(only)):
            yield from self.line.blocks()
            yield b"\n" * self.line.has_newline

    def __iter__(self) -> Iterator[bytes]:
        """The record, in pieces of bounded size."""
        empty = self.verdicts.render(
            "message", pack([b""]), np.zeros(1, np.bool_), {}, np.arange(1)
        )
        yield bytes(empty).removesuffix(b'"}\n')
        is_exact = True
        for text in self.line.texts():
            is_exact &= "\ufffd" not in text
            yield json.dumps(text)[1:-1].encode()
        if not is_exact:
            yield b'","base64":"'
            yield from map(base64.b64encode, self.line.blocks())
        yield b'"}\n'


Judged = JudgedLines | JudgedLongLine


class Meter:
    """This one keeps nothing, which suits a daemon that serves no metrics."""

    def judged(self, entrance: str, verdicts: Verdicts) -> None:
        """A batch is done."""

    def failure(self, kind: str) -> None:
        pass
