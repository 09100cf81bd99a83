"""Messages as hashes: of their features, which can be scored but not read, and fuzzy ones."""

import sys
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.spans import Ints, Spans
from flagger.features.fuzzy_hash import fuzzy_hash, fuzzy_text
from flagger.features.normalise import finish_code_point
from flagger.features.term_buffer import WORD, TermBuffer
from flagger.features.terms import add_subwords
from flagger.jit import at, kernel

HASHED = np.dtype([("hash", "<u4"), ("kind", "u1"), ("count", "u1")])
"""A feature, and how many of the message's terms have it."""

_MOST_COUNT = 255
_SUBWORDS_PER_CHAR = 4

# One more than each code point's checksum, or 0 until it is met. Filling it all takes seconds.
_KNOWN = np.zeros(sys.maxunicode + 1, np.int64)
_UNKNOWN = -1


class Hashed(NamedTuple):
    """Holds all that a linear model needs of a message, and no readable text."""

    features: NDArray[np.void]
    coverage: float
    """The share of its words that the starter knows, if the model builds on it."""
    is_korean: bool


def short_hashes(keys: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """Return the hashes by which features with these keys are known in a hashed message."""
    return (keys >> np.uint64(32)).astype(np.uint32)


def hashed_features(buffer: TermBuffer, terms: int) -> NDArray[np.void]:
    """Return the features of the terms in a buffer, sorted by hash, which hides their order."""
    chars = int((buffer.ends[:terms] - buffer.starts[:terms] + 1).sum())
    keys = np.empty(terms + _SUBWORDS_PER_CHAR * chars, np.uint64)
    found, counts = np.unique(keys[: _list_features(buffer, terms, keys)], return_counts=True)
    features = np.empty(len(found), HASHED)
    features["hash"], features["kind"] = short_hashes(found), found.astype(np.uint8)
    features["count"] = np.minimum(counts, _MOST_COUNT)
    return features


@kernel
def _list_features(buffer: TermBuffer, terms: int, keys: NDArray[np.uint64]) -> int:
    """Write each feature's key, with its kind as the lowest byte, and return their number."""
    size = 0
    for term in range(terms):
        last = terms
        if buffer.kinds[term] == WORD:
            last = add_subwords(buffer, terms, buffer.starts[term], buffer.ends[term])
        for place in range(terms - 1, last):
            feature = term if place < terms else place
            keys[size] = buffer.keys[feature] & ~np.uint64(0xFF) | np.uint64(buffer.kinds[feature])
            size += 1
    return size


def fuzzy_hashes(texts: Spans) -> Ints:
    """Return the `fuzzy_hash` of each text's `fuzzy_text`, at the speed of a kernel."""
    sums = np.empty(len(texts.ends), np.int64)
    _add_up(texts, _KNOWN, sums)
    rows = np.flatnonzero(sums == _UNKNOWN)
    if len(rows):
        decoded = [texts.item(row).decode(errors="replace") for row in rows.tolist()]
        for char in set("".join(decoded)) | {"\ufffd"}:
            _KNOWN[ord(char)] = fuzzy_hash(fuzzy_text(char)) + 1
        rest = np.empty(len(rows), np.int64)
        _add_up(Spans(texts.data, texts.starts[rows], texts.ends[rows]), _KNOWN, rest)
        sums[rows] = rest
    return sums


@kernel
def _add_up(texts: Spans, known: Ints, sums: Ints) -> None:
    for row in range(len(sums)):
        start, end, total = texts.starts[row], texts.ends[row], 0
        while start < end:
            point = np.int64(texts.data[at(start)])
            start += 1
            if point >= 0x80:
                point, start = finish_code_point(point, texts.data, start, end)
            if known[at(point)] == 0:
                total = _UNKNOWN
                break
            total += known[at(point)] - 1
        sums[row] = total
