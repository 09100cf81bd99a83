"""The checksums of the gists of a whole batch, at the speed of a kernel."""

import sys

import numpy as np

from flagger.decode.spans import Ints, Spans
from flagger.features.fuzzy_hash import fuzzy_hash, fuzzy_text
from flagger.features.normalise import finish_code_point
from flagger.jit import at, kernel

# One more than each code point's checksum, or 0 until it is met. Filling it all takes seconds.
_KNOWN = np.zeros(sys.maxunicode + 1, np.int64)
_UNKNOWN = -1


def fuzzy_hashes(texts: Spans) -> Ints:
    """Return `fuzzy_hash` of each text's gist."""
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
