"""A hash of a text that letter case, digits and spacing do not change."""

import numpy as np
from numpy.typing import NDArray

from flagger.features.alphabet import (
    CHAR_MASK,
    IDEOGRAPH,
    LOWER,
    MAX_CELLS_PER_BYTE,
    SPACE,
    Alphabet,
)
from flagger.features.normalise import Cells, class_of, normalise
from flagger.formats.spans import Ints, Spans
from flagger.jit import at, kernel

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def gists(alphabet: Alphabet, texts: Spans) -> tuple[NDArray[np.uint64], Ints]:
    """Each text's hash, and how many letters went into it."""
    longest = int((texts.ends - texts.starts).max(initial=0))
    hashes, letters = np.empty(len(texts.ends), np.uint64), np.empty(len(texts.ends), np.int64)
    _hash(alphabet, texts, np.empty(MAX_CELLS_PER_BYTE * longest + 1, np.int32), hashes, letters)
    return hashes, letters


@kernel
def _hash(
    alphabet: Alphabet, texts: Spans, cells: Cells, hashes: NDArray[np.uint64], letters: Ints
) -> None:
    for row in range(len(hashes)):
        count, _ = normalise(alphabet, texts.data, texts.starts[row], texts.ends[row], cells)
        total, found = np.uint64(0), 0
        for index in range(count):
            char, kind = cells[at(index)] & CHAR_MASK, class_of(cells[at(index)])
            counts = (kind != SPACE) & ((char < ord("0")) | (char > ord("9")))
            total = total * (_MIXER if counts else np.uint64(1)) + np.uint64(counts * (char + 1))
            found += counts & ((kind >= LOWER) | (kind == IDEOGRAPH))
        hashes[row], letters[row] = total, found
