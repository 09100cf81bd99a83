"""Turns a storm of near-identical alerts into one at once, and one summary afterwards."""

import json
import time
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from flagger.decode.batch import Batch, Decoded, InputLines
from flagger.decode.json_text import find_field
from flagger.decode.spans import pack
from flagger.features.log_lines import read_log_lines
from flagger.judge.bursts import author_of
from flagger.judge.verdicts import Verdicts
from flagger.message import CLEAN, FAILED

_MOST_KINDS = 10_000
_MOST_BYTES = 32 << 20
_MOST_NAMES, _NAME_CHARS = 1000, 100


@dataclass
class _Storm:
    """It keeps a copy of its first line, so that the rest of that batch can be freed."""

    first: InputLines
    verdict: Verdicts
    ends: float
    size: int
    repeats: int = 0
    names: dict[str, dict[str | int, None]] = field(default_factory=dict)
    """The `ids` and `authors` of the repeats."""

    def add(self, record: Any) -> int:
        """Count a repeat, and return the bytes that it takes to remember."""
        self.repeats += 1
        size = 0
        for key, name in ("ids", find_field(record, "id")), ("authors", author_of(record)):
            if isinstance(name, str | int) and len(known := self.names.get(key, {})) < _MOST_NAMES:
                size += _NAME_CHARS * (name not in known)
                name = name[:_NAME_CHARS] if isinstance(name, str) else name
                self.names.setdefault(key, {})[name] = None
        return size

    def summary(self) -> tuple[Decoded, Verdicts]:
        self.verdict.add_member(0, "repeats", self.repeats)
        head = f"repeated {self.repeats} times"
        for key, names in self.names.items():
            self.verdict.add_member(0, key, list(names))
            head += f", {key} {json.dumps(list(names))[1:-1]}"
        line = self.first.raw.item(0).rstrip(b"\r\n")
        self.first.raw = pack([b"[%s] %s\n" % (head.encode(), line)])
        return Decoded(Batch.of_texts(self.first.wrapped), {}, lines=self.first), self.verdict


class Repeats:
    """Unlike the judge's stages it remembers, so one thread gives it the batches in order."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._storms: OrderedDict[tuple[str, int], _Storm] = OrderedDict()
        self._bytes, self._was_repeat = 0, False

    def mute(self, decoded: Decoded, verdicts: Verdicts) -> None:
        """Take the repeats out of a batch of lines. A failed line is never one."""
        if not isinstance(lines := decoded.lines, InputLines):
            return
        templates = (verdicts.log_lines or read_log_lines(decoded.batch.texts)).templates
        for row in verdicts.rows(set(verdicts.names) - {CLEAN, FAILED}).tolist():
            # The rest of a stack trace goes where its first line went.
            if row in verdicts.continuing:
                verdicts.muted += [row] * self._was_repeat
                continue
            kind = verdicts.name(row), hash(templates.item(row).lower())
            self._was_repeat = kind in self._storms and row not in verdicts.details
            if self._was_repeat:
                storm = self._storms[kind]
                storm.size += (more := storm.add(decoded.records[row] if decoded.records else None))
                self._bytes += more
                verdicts.muted.append(row)
            if kind in self._storms:
                continue
            raw, wrapped = pack([lines.raw.item(row)]), pack([lines.wrapped.item(row)])
            self._storms[kind] = _Storm(
                InputLines(raw, wrapped, lines.is_json[[row]], {}),
                verdicts.only(row),
                time.monotonic() + self._seconds,
                len(raw.data),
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
            self._bytes -= oldest.size
            if oldest.repeats:
                yield oldest.summary()
