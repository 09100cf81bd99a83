"""The kinds of line that a model of logs knows, and what each means for a line's margin."""

import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from flagger.decode.spans import Spans
from flagger.features import log_meaning, templates
from flagger.features.log_meaning import MASK, VARIABLE, TracePart, may_vary, trace_part
from flagger.model.kernel import Doubles
from flagger.model.remembered import Remembered

# Margins, which the `logs` recipe does not calibrate: ±4 is a score of 0.98 or 0.02.
_SURE, _UNSURE = 4.0, 0.0
_MOST_CACHED_BYTES = 16 << 20


class Kind(NamedTuple):
    """Says what is known of the lines with one template."""

    least: float
    most: float
    """The margin is held between `least` and `most`."""
    number: int
    """Its place among the model's kinds. An unknown kind has a checksum, below 0."""
    part: TracePart
    reason: str


class Patterns:
    """Finds the pattern that a template fits.

    `*` stands for any plain word. `#` also stands for a name such as `web-bcxfg`, which has no
    digit only by chance, but not for a word such as `timeout`.
    """

    def __init__(self, patterns: Iterable[str]) -> None:
        self._exact: dict[str, int] = {}
        self._by_shape = defaultdict[int, dict[tuple[int, ...], dict[tuple[str, ...], int]]](dict)
        self._words: list[list[str]] = []
        for number, pattern in enumerate(patterns):
            self._exact.setdefault(pattern, number)
            self._words.append(words := pattern.split(" "))
            places = tuple(n for n, word in enumerate(words) if word in (MASK, VARIABLE))
            if 0 < len(places) < len(words):
                fixed = tuple(word for word in words if word not in (MASK, VARIABLE))
                self._by_shape[len(words)].setdefault(places, {}).setdefault(fixed, number)

    def exact(self, template: str) -> int | None:
        """Return the number of the first pattern that is this very template."""
        return self._exact.get(template)

    def find(self, template: str) -> int | None:
        """Return the number of the pattern that fits, if one does."""
        if template in self._exact:
            return self._exact[template]
        words = template.split(" ")
        for places, known in self._by_shape.get(len(words), {}).items():
            fixed = words.copy()
            for place in reversed(places):
                del fixed[place]
            number = known.get(tuple(fixed))
            if number is not None and all(_fits(words[n], self._words[number][n]) for n in places):
                return number
        return None


def _fits(word: str, place: str) -> bool:
    is_name = not word.rstrip(".!").isalpha()
    return may_vary(word) and (place == VARIABLE or is_name)


class Novelty:
    """Bounds a line's margin by whether its kind was seen in training, and with what label."""

    def __init__(self, remembered: Remembered, unit: str) -> None:
        count = len(remembered.classes)
        self.patterns = [remembered.message(n).text.decode(errors="replace") for n in range(count)]
        self._labelled = defaultdict[str, set[bool]](set)
        for pattern, group in zip(self.patterns, remembered.classes.tolist(), strict=True):
            self._labelled[pattern].add(group > 0)
        known, is_log = Patterns(self.patterns), unit == "log"
        self._find = known.find if is_log else known.exact
        self._is_severe = log_meaning.is_severe if is_log else templates.is_severe
        self._cache: dict[bytes, Kind] = {}
        self._cached_bytes = 0

    def kind_of(self, template: bytes) -> Kind:
        """Return what is known of a template."""
        if kind := self._cache.get(template):
            return kind
        text = template.decode(errors="replace")
        number = self._find(text)
        if number is not None and text != (pattern := self.patterns[number]):
            # Words that are plain by themselves may complete a phrase such as "connection refused".
            number = None if self._is_severe(text) and not self._is_severe(pattern) else number
        if number is not None:
            seen = self._labelled[self.patterns[number]]
            least, most, reason = _KNOWN[False in seen, True in seen]
        elif self._is_severe(text):
            least, most, reason = _SURE, np.inf, "never seen, and severe"
        else:
            least, most, reason = (_UNSURE, np.inf, "never seen") if text else _NO_WORDS
        number = ~zlib.crc32(template) if number is None else number
        self._cached_bytes += len(template) + 200
        if self._cached_bytes > _MOST_CACHED_BYTES:
            self._cache, self._cached_bytes = {}, 0
        self._cache[template] = kind = Kind(least, most, number, trace_part(text), reason)
        return kind

    def kinds(self, lines: Spans) -> tuple[list[Kind], np.ndarray]:
        """Return the different kinds among these templates, and each one's place among those."""
        items = lines.items()
        places = {item: place for place, item in enumerate(dict.fromkeys(items))}
        inverse = np.fromiter(map(places.__getitem__, items), np.int64, len(items))
        return list(map(self.kind_of, places)), inverse

    def adjust(self, lines: Spans, margins: Doubles) -> Doubles:
        """Shift each line's margins together, so that the highest is within its kind's bounds."""
        kinds, inverse = self.kinds(lines)
        least, most = np.array([kind[:2] for kind in kinds]).reshape(-1, 2)[inverse].T
        highest = margins.max(axis=1)
        adjusted: Doubles = margins + (highest.clip(least, most) - highest)[:, None]
        return adjusted


_NO_WORDS = -_SURE, -_SURE, "no words"
_KNOWN = {
    (True, False): (-np.inf, -_SURE, "seen as normal"),
    (False, True): (_SURE, np.inf, "seen with a label"),
    (True, True): (-np.inf, np.inf, "seen as both"),
}
