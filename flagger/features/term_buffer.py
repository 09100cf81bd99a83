"""The working memory in which one message's terms are spelled and keyed.

A term is a kind and a run of `chars`. Its key is a hash of both, taken in constant time from
running sums. Model files hold spellings and not keys, so the hash is free to change, along with
the traffic sample's `_VERSION`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.features.alphabet import MAX_CELLS_PER_BYTE
from flagger.jit import at, step

# The kinds of term. Model files hold these numbers.
WORD, PHRASE, SUBWORD, SHAPE, LENGTH, DISGUISE, CHARACTERS, SIGNAL = range(8)
FIRST_FIELD = 16
"""From here on, each mail field has two kinds: its words, then its shapes."""

UNDIVIDED = 2

LONGEST_TOKEN = 48
_SPARE = 8 * LONGEST_TOKEN
"""Room for the marks of a message and the subwords of one token."""

_SEEN_PER_TERM = 16

_BASE = np.uint64(0x9E3779B97F4A7C15)
_MIXER = np.uint64(0xD6E8FEB86659FD93)
_POWERS = np.cumprod(np.array([1] + [_BASE] * 255, np.uint64))


class TermBuffer(NamedTuple):
    """Holds one message's characters and terms. Kernels reuse it, since they may not allocate."""

    cells: NDArray[np.int32]
    marks: NDArray[np.int32]
    chars: NDArray[np.int32]
    sums: NDArray[np.uint64]
    edges: NDArray[np.int32]
    """The tokens or shapes that are being worked on start at these places."""
    keys: NDArray[np.uint64]
    kinds: NDArray[np.uint8]
    starts: NDArray[np.int32]
    ends: NDArray[np.int32]
    counts: NDArray[np.int32]
    seen: NDArray[np.int32]
    places: NDArray[np.int32]
    """Where each term, in the order of the text, went when repeats were merged."""
    tokens: NDArray[np.int64]
    """The one number in this is that of the text's tokens."""
    codes: NDArray[np.uint8]
    suspects: NDArray[np.uint8]


def groups_of(kinds: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the group that each term is divided with: 0 for text, 1 for fields, or UNDIVIDED."""
    groups: NDArray[np.uint8] = (kinds >= FIRST_FIELD).astype(np.uint8)
    groups[kinds == SIGNAL] = UNDIVIDED
    return groups


def new_buffer(text_bytes: int, longest_ngram: int) -> TermBuffer:
    """Return a buffer for the worst text of that size. Pages that stay untouched cost nothing."""
    cells = MAX_CELLS_PER_BYTE * text_bytes + _SPARE
    terms = (longest_ngram + 1) * cells
    return TermBuffer(
        cells=np.empty(cells, np.int32),
        marks=np.empty(cells, np.int32),
        chars=np.empty(4 * cells, np.int32),
        sums=np.zeros(4 * cells + 1, np.uint64),
        edges=np.empty(cells, np.int32),
        keys=np.empty(terms, np.uint64),
        kinds=np.empty(terms, np.uint8),
        starts=np.empty(terms, np.int32),
        ends=np.empty(terms, np.int32),
        counts=np.empty(terms, np.int32),
        seen=np.empty(8 * terms, np.int32),
        places=np.empty(terms, np.int32),
        tokens=np.zeros(1, np.int64),
        codes=np.empty(cells, np.uint8),
        suspects=np.empty(cells, np.uint8),
    )


@step
def in_whole_vectors(cells: int) -> int:
    """Round up, since going over some spare cells is quicker than over the last few one by one."""
    return (cells + 31) & ~31


@step
def sum_chars(buffer: TermBuffer, start: int, end: int) -> None:
    """Make `chars[start:end]` ready for `key_of`."""
    total = buffer.sums[at(start)]
    # Two at a time, since each multiplication has to wait for the one before.
    for index in range(start, end, 2):
        first = np.uint64(buffer.chars[at(index)]) + np.uint64(1)
        second = np.uint64(buffer.chars[at(index + 1)]) + np.uint64(1)
        buffer.sums[at(index + 1)] = total * _BASE + first
        total = total * _POWERS[2] + (first * _BASE + second)
        buffer.sums[at(index + 2)] = total


@step
def key_of(buffer: TermBuffer, kind: int, start: int, end: int) -> np.uint64:
    """Return the hash of the term of this kind that is spelled `chars[start:end]`."""
    length = end - start
    power = _POWERS[at(length & 127)]
    if length >= 128:
        power *= _POWERS[128] ** np.uint64(length >> 7)
    key = (buffer.sums[at(end)] - buffer.sums[at(start)] * power) * _BASE + np.uint64(kind)
    key = (key ^ key >> np.uint64(32)) * _MIXER
    return np.uint64(key | np.uint64(1))  # 0 marks a free slot in tables


@step
def add_term(buffer: TermBuffer, term: int, kind: int, start: int, end: int) -> int:
    """Write term number `term`, and return the next number."""
    buffer.keys[at(term)] = key_of(buffer, kind, start, end)
    buffer.kinds[at(term)] = kind
    buffer.starts[at(term)] = start
    buffer.ends[at(term)] = end
    return term + 1


@step
def slot_of(key: np.uint64, slots: int) -> int:
    """Return where a key belongs in a table. Keys in order land in order."""
    return np.int64((key >> np.uint64(32)) * np.uint64(slots) >> np.uint64(32))  # type: ignore[return-value]


@step
def find_slot(slots: NDArray[np.uint64], key: np.uint64) -> int:
    """Return the row that starts with `key`, or else the free row where it would go."""
    slot = slot_of(key, len(slots))
    # One step is often needed, and is taken by arithmetic: a branch could not be predicted.
    clash = _clash(slots, slot, key)
    slot += int(np.int64((clash | -clash) >> np.uint64(63)))
    slot *= slot < len(slots)
    while _clash(slots, slot, key) != 0:
        slot = slot + 1 if slot + 1 < len(slots) else 0
    return slot


@step
def _clash(slots: NDArray[np.uint64], slot: int, key: np.uint64) -> Any:
    """Since keys are odd, this is 0 only if the row is free or holds `key`."""
    return (slots[at(slot), 0] ^ key) * slots[at(slot), 0]


@step
def merge_repeats(buffer: TermBuffer, first: int, last: int) -> int:
    """Keep each of the terms `first` to `last` once, with its count. Returns the new `last`."""
    slots = min(_SEEN_PER_TERM * (last - first), len(buffer.seen))
    for slot in range(slots):
        buffer.seen[at(slot)] = last
    kept = first
    # Only a collision branches. A free slot points at the term `last`, which always matches.
    for term in range(first, last):
        key = buffer.keys[at(term)]
        buffer.keys[at(last)] = key
        slot = slot_of(key, slots)
        while buffer.keys[at(buffer.seen[at(slot)])] != key:
            slot = slot + 1 if slot + 1 < slots else 0
        earlier = buffer.seen[at(slot)]
        buffer.keys[at(kept)] = key
        buffer.kinds[at(kept)] = buffer.kinds[at(term)]
        buffer.starts[at(kept)] = buffer.starts[at(term)]
        buffer.ends[at(kept)] = buffer.ends[at(term)]
        buffer.counts[at(kept)] = 0
        place = min(earlier, kept)
        buffer.seen[at(slot)] = place
        if first == 0:  # not for subwords, which are merged in spare room
            buffer.places[at(term)] = place
        buffer.counts[at(place)] += 1
        kept += earlier == last
    return kept
