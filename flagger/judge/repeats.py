"""Turns a storm of near-identical alerts into one at once, and one summary afterwards."""

import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass

from flagger.decode.batch import Batch, Decoded, InputLines
from flagger.decode.spans import pack
from flagger.features.templates import template_words
from flagger.judge.verdicts import Verdicts
from flagger.message import CLEAN, FAILED

_MOST_KINDS = 10_000
_MOST_BYTES = 32 << 20


@dataclass
class _Storm:
    """It keeps a copy of its first line, so that the rest of that batch can be freed."""

    first: InputLines
    verdict: Verdicts
    ends: float
    repeats: int = 0

    def summary(self) -> tuple[Decoded, Verdicts]:
        line = self.first.raw.item(0).rstrip(b"\r\n")
        self.first.raw = pack([b"[repeated %d times] %s\n" % (self.repeats, line)])
        self.verdict.add_member(0, "repeats", self.repeats)
        return Decoded(Batch.of_texts(self.first.wrapped), {}, lines=self.first), self.verdict


class Repeats:
    """Unlike the judge's stages it remembers, so one thread gives it the batches in order."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._storms: OrderedDict[tuple[str, int], _Storm] = OrderedDict()
        self._bytes = 0

    def mute(self, decoded: Decoded, verdicts: Verdicts) -> None:
        """Take the repeats out of a batch of lines. A failed line is never one."""
        if not isinstance(lines := decoded.lines, InputLines):
            return
        texts = decoded.batch.texts.items()
        for row in verdicts.rows(set(verdicts.names) - {CLEAN, FAILED}).tolist():
            words = template_words(texts[row].decode(errors="replace"))
            kind = verdicts.name(row), hash(words)
            if kind in self._storms:
                self._storms[kind].repeats += 1
                verdicts.muted.append(row)
                continue
            raw, wrapped = pack([lines.raw.item(row)]), pack([lines.wrapped.item(row)])
            self._storms[kind] = _Storm(
                InputLines(raw, wrapped, lines.is_json[[row]], {}),
                verdicts.only(row),
                time.monotonic() + self._seconds,
            )
            self._bytes += len(raw.data)

    def summaries(self, final: bool = False) -> Iterator[tuple[Decoded, Verdicts]]:
        """Sum up the storms whose time is up, and the oldest where there are too many."""
        while self._storms:
            oldest = next(iter(self._storms.values()))
            is_full = len(self._storms) > _MOST_KINDS or self._bytes > _MOST_BYTES
            if not (final or is_full or oldest.ends <= time.monotonic()):
                return
            self._storms.popitem(last=False)
            self._bytes -= len(oldest.first.raw.data)
            if oldest.repeats:
                yield oldest.summary()
