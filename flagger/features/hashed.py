"""A message as the hashes of its features, which can be scored but not read."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.features.term_buffer import WORD, TermBuffer
from flagger.features.terms import add_subwords
from flagger.jit import kernel

HASHED = np.dtype([("hash", "<u4"), ("kind", "u1"), ("count", "u1")])
"""A feature, and how many of the message's terms have it."""

_MOST_COUNT = 255
_SUBWORDS_PER_CHAR = 4


class Hashed(NamedTuple):
    """All that a linear model needs of a message."""

    features: NDArray[np.void]
    coverage: float
    """The share of its words that the starter knows, if the model builds on it."""


def short_hashes(keys: NDArray[np.uint64]) -> NDArray[np.uint32]:
    """Return the hashes by which features with these keys are known in a hashed message."""
    return (keys >> np.uint64(32)).astype(np.uint32)


def hashed_features(sheet: TermBuffer, terms: int) -> NDArray[np.void]:
    """Return the features of the terms on a sheet, sorted by hash, which hides their order."""
    chars = int((sheet.ends[:terms] - sheet.starts[:terms] + 1).sum())
    keys = np.empty(terms + _SUBWORDS_PER_CHAR * chars, np.uint64)
    found, counts = np.unique(keys[: _list_features(sheet, terms, keys)], return_counts=True)
    features = np.empty(len(found), HASHED)
    features["hash"], features["kind"] = short_hashes(found), found.astype(np.uint8)
    features["count"] = np.minimum(counts, _MOST_COUNT)
    return features


@kernel
def _list_features(sheet: TermBuffer, terms: int, keys: NDArray[np.uint64]) -> int:
    """Write each feature's key, with its kind as the lowest byte, and return their number."""
    size = 0
    for term in range(terms):
        last = terms
        if sheet.kinds[term] == WORD:
            last = add_subwords(sheet, terms, sheet.starts[term], sheet.ends[term])
        for place in range(terms - 1, last):
            feature = term if place < terms else place
            keys[size] = sheet.keys[feature] & ~np.uint64(0xFF) | np.uint64(sheet.kinds[feature])
            size += 1
    return size
