"""Builds the dictionary of a set of messages, and counts their terms."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from flagger.decode.batch import Batch
from flagger.decode.spans import Ints, Spans
from flagger.features.dictionary import Dictionary, copy_to_buffer
from flagger.features.term_buffer import LONGEST_TOKEN, WORD, TermBuffer, find_slot, slot_of
from flagger.features.terms import add_subwords, read_terms
from flagger.features.tokeniser import Tokeniser, longest_row
from flagger.jit import kernel, prefetch, step


class Counts(NamedTuple):
    """Holds the terms of some messages, and how often each message has each."""

    dictionary: Dictionary
    terms: sparse.csr_array
    """Messages × dictionary: how often each term occurs."""
    parts: sparse.csr_array
    """Dictionary × dictionary: the features of each term, which are itself and its subwords."""


class _Tally(NamedTuple):
    """Holds a dictionary and a sparse matrix, with room to grow."""

    dictionary: Dictionary
    slots: NDArray[np.uint64]
    """Each row of this hash table holds a key and its term's number."""
    columns: NDArray[np.int32]
    counts: NDArray[np.float32]
    used: Ints


_TERMS, _CELLS = range(2)


def count_terms(tokeniser: Tokeniser, batch: Batch, rows: int) -> Counts:
    """Count the first `rows` of the tokeniser's readings."""
    batch = tokeniser.with_signals(batch)
    buffer = tokeniser.new_buffer(max(longest_row(batch), LONGEST_TOKEN))
    empty = Dictionary(np.zeros(0, np.uint8), np.zeros(0, np.int32), np.zeros(1, np.int64))
    tally = _Tally(
        empty,
        np.zeros((0, 2), np.uint64),
        np.zeros(0, np.int32),
        np.zeros(0, np.float32),
        np.zeros(2, np.int64),
    )
    tally, terms = _fill(
        tally,
        rows,
        lambda *state: _count_rows(tokeniser, batch.texts, batch.fields, buffer, *state),
    )
    words = int(tally.used[_TERMS]) if tokeniser.rich else 0
    tally, subwords = _fill(tally, words, lambda *state: _count_subwords(buffer, *state))
    size = int(tally.used[_TERMS])
    terms.resize(rows, size)
    subwords.resize(size, size)
    # Rows take the type of `parts`. With subwords they are large, and memory counts for more.
    precision = np.float32 if tokeniser.rich else np.float64
    kinds, chars, bounds = tally.dictionary
    del tally  # its table is the largest thing here
    return Counts(
        Dictionary(kinds[:size], chars[: bounds[size]], bounds[: size + 1]),
        terms,
        subwords.sign() + sparse.eye_array(size, dtype=precision, format="csr"),
    )


def _fill(
    tally: _Tally, rows: int, count: Callable[[_Tally, NDArray[np.int32], int], int]
) -> tuple[_Tally, sparse.csr_array]:
    """Run a kernel that stops when it is out of room, until it has done every row."""
    pointers = np.zeros(rows + 1, np.int32)
    tally.used[_CELLS] = row = stuck = 0
    while row < rows:
        previous, row = row, count(tally, pointers, row)
        if row < rows:
            stuck = stuck + 1 if row == previous else 0
            tally = _grown(tally, 1 << 16 + stuck)
    cells = tally.used[_CELLS]
    matrix = (tally.counts[:cells], tally.columns[:cells], pointers)
    emptied = tally._replace(columns=np.zeros(0, np.int32), counts=np.zeros(0, np.float32))
    return emptied, sparse.csr_array(matrix, shape=(rows, int(tally.used[_TERMS])))


def _grown(tally: _Tally, spare: int) -> _Tally:
    def with_room(array: NDArray[np.generic], used: int) -> NDArray:  # type: ignore[type-arg]
        if len(array) >= 1.5 * used + spare:
            return array
        grown = np.zeros(3 * used + spare, array.dtype)
        grown[:used] = array[:used]
        return grown

    terms, cells = tally.used.tolist()
    kinds, chars, bounds = tally.dictionary
    bounds = with_room(bounds, terms + 1)
    kinds = np.pad(kinds, (0, len(bounds) - 1 - len(kinds)))
    slots = tally.slots
    if len(slots) < 2 * len(kinds):
        slots = np.zeros((2 * len(kinds), 2), np.uint64)
        _rehash(tally.slots, slots)
    dictionary = Dictionary(kinds, with_room(chars, int(bounds[terms])), bounds)
    columns, counts = with_room(tally.columns, cells), with_room(tally.counts, cells)
    return _Tally(dictionary, slots, columns, counts, tally.used)


@kernel
def _rehash(old: NDArray[np.uint64], new: NDArray[np.uint64]) -> None:
    for row in range(len(old)):
        key = old[row, 0]
        if key != 0:
            slot = find_slot(new, key)
            new[slot, 0], new[slot, 1] = key, old[row, 1]


@step
def _add_row(tally: _Tally, buffer: TermBuffer, terms: int) -> bool:
    """Add the buffer's terms as one row, if there is room."""
    kinds, chars, bounds = tally.dictionary
    size, cell = tally.used[_TERMS], tally.used[_CELLS]
    spelled = 0
    for term in range(terms):
        spelled += buffer.ends[term] - buffer.starts[term]
        prefetch(tally.slots, slot_of(buffer.keys[term], len(tally.slots)))
    if size + terms > len(kinds) or cell + terms > len(tally.columns):
        return False
    if bounds[size] + spelled > len(chars):
        return False
    for term in range(terms):
        slot = find_slot(tally.slots, buffer.keys[term])
        if not tally.slots[slot, 0]:
            tally.slots[slot, 0], tally.slots[slot, 1] = buffer.keys[term], size
            kinds[size] = buffer.kinds[term]
            end = bounds[size]
            for index in range(buffer.starts[term], buffer.ends[term]):
                chars[end] = buffer.chars[index]
                end += 1
            size += 1
            bounds[size] = end
        tally.columns[cell + term] = tally.slots[slot, 1]
        tally.counts[cell + term] = buffer.counts[term]
    tally.used[_TERMS], tally.used[_CELLS] = size, cell + terms
    return True


@kernel
def _count_rows(
    tokeniser: Tokeniser,
    texts: Spans,
    fields: Spans,
    buffer: TermBuffer,
    tally: _Tally,
    pointers: NDArray[np.int32],
    first: int,
) -> int:
    for row in range(first, len(pointers) - 1):
        if not _add_row(tally, buffer, read_terms(tokeniser, texts, fields, row, buffer)):
            return row
        pointers[row + 1] = tally.used[_CELLS]
    return len(pointers) - 1


@kernel
def _count_subwords(
    buffer: TermBuffer, tally: _Tally, pointers: NDArray[np.int32], first: int
) -> int:
    for term in range(first, len(pointers) - 1):
        if tally.dictionary.kinds[term] == WORD:
            end = copy_to_buffer(tally.dictionary, term, buffer)
            if not _add_row(tally, buffer, add_subwords(buffer, 0, 1, end)):
                return term
        pointers[term + 1] = tally.used[_CELLS]
    return len(pointers) - 1
