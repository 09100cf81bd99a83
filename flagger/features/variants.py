"""Hashes that two texts share if they differ by one word: added, dropped or changed.

A text's hash is the sum of its words' hashes. Its variants are that, and that less each word.
Case, digits and punctuation are ignored in ASCII. These hashes are never stored.
"""

from typing import Any, NamedTuple

import numpy as np

from flagger.decode.spans import Ints, Spans
from flagger.jit import at, kernel

MOST_WORDS = 400
"""A longer text has no variants."""
FEWEST_SHARED_WORDS = 7
"""One decision covers an edited copy if it shares this many. In less, one word means too much."""

_PRIME, _STIR = 0x100000001B3, 0x2545F4914F6CDD1D
_LOWER_CASE, _A, _Z, _BLANK = 0x20, ord("a"), ord("z"), ord(" ")


class Variants(NamedTuple):
    """Holds the variants of many texts, in the order of the texts."""

    rows: Ints
    hashes: Ints


def variants(texts: Spans, fewest_shared: int) -> Variants:
    """Return each text's variants. A word is left out only if `fewest_shared` words remain."""
    room = int(np.minimum((texts.ends - texts.starts) // 2 + 2, MOST_WORDS + 2).sum())
    rows, hashes = np.empty((2, room), np.int64)
    count = _list_variants(texts, fewest_shared, rows, hashes)
    return Variants(rows[:count], hashes[:count])


@kernel
def _list_variants(texts: Spans, fewest_shared: int, rows: Ints, hashes: Ints) -> int:
    count = 0
    for row in range(len(texts.ends)):
        words, word, total, end = 0, 0, 0, texts.ends[row]
        for place in range(texts.starts[row], end + 1):
            byte: Any = np.int64(texts.data[at(place)]) if place < end else _BLANK
            if byte >= 0x80:
                word = (word ^ byte) * _PRIME
            elif _A <= byte | _LOWER_CASE <= _Z:
                word = (word ^ (byte | _LOWER_CASE)) * _PRIME
            elif byte <= _BLANK and word:
                hashes[at(count + words)] = word = (word ^ word >> 29) * _STIR
                words, total, word = words + 1, total + word, 0
                if words > MOST_WORDS:
                    break
        if 0 < words <= MOST_WORDS:
            size = 1 + words * (words > fewest_shared)
            hashes[at(count + size - 1)] = 0
            for place in range(count, count + size):
                rows[at(place)], hashes[at(place)] = row, total - hashes[at(place)]
            count += size
    return count


class Groups:
    """Numbers texts as they come, and gives near-copies the number of the first of them."""

    def __init__(self, slots: int) -> None:
        self.count = 0
        self._latest = np.zeros((slots, 2), np.int64)

    def add(self, found: Variants, size: int) -> Ints:
        """Return the group of each of `size` more texts. A full table forgets at random."""
        groups = np.arange(self.count, self.count + size)
        self.count += size
        _join_groups(found.rows, found.hashes, self._latest, groups)
        return groups


@kernel
def _join_groups(rows: Ints, hashes: Ints, latest: Ints, groups: Ints) -> None:
    start = 0
    while start < len(rows):
        row, end = rows[at(start)], start
        while end < len(rows) and rows[at(end)] == row:
            slot = at(hashes[at(end)] >> 32 & len(latest) - 1)
            if latest[slot, 0] == hashes[at(end)]:
                groups[at(row)] = min(groups[at(row)], latest[slot, 1])
            end += 1
        for place in range(start, end):
            slot = at(hashes[at(place)] >> 32 & len(latest) - 1)
            latest[slot, 0], latest[slot, 1] = hashes[at(place)], groups[at(row)]
        start = end
