"""Turns a storm of near-identical alerts into one at once, and one summary afterwards."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass

from flagger.features.templates import template_words
from flagger.judge.verdicts import Judged, JudgedLines
from flagger.message import CLEAN, FAILED

_MOST_KINDS = 10_000
_MOST_BYTES = 32 << 20


@dataclass
class _Storm:
    first: JudgedLines
    ends: float
    repeats: int = 0


class Repeats:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._storms: OrderedDict[tuple[str, int], _Storm] = OrderedDict()
        self._bytes = 0

    def mute(self, judged: Judged) -> None:
        """Take the repeats out of a batch. A failed line is never one."""
        if not isinstance(judged, JudgedLines):
            return
        verdicts, texts = judged.verdicts, judged.texts.items()
        for row in verdicts.rows(set(verdicts.names) - {CLEAN, FAILED}).tolist():
            words = template_words(texts[row].decode(errors="replace"))
            kind = verdicts.name(row), hash(words)
            if kind in self._storms:
                self._storms[kind].repeats += 1
                verdicts.muted.append(row)
            else:
                self._storms[kind] = _Storm(judged.only_row(row), time.monotonic() + self._seconds)
                self._bytes += len(self._storms[kind].first.lines.data)

    def summaries(self, final: bool = False) -> Iterator[JudgedLines]:
        """Of the storms whose time is up, and of the oldest where there are too many."""
        while self._storms:
            oldest = next(iter(self._storms.values()))
            is_full = len(self._storms) > _MOST_KINDS or self._bytes > _MOST_BYTES
            if not (final or is_full or oldest.ends <= time.monotonic()):
                return
            self._storms.popitem(last=False)
            self._bytes -= len(oldest.first.lines.data)
            if oldest.repeats:
                yield oldest.first.as_summary(oldest.repeats)
