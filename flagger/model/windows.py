"""Finds the worst part of a long text, so that clean text around it cannot hide it.

The parts are half-overlapping windows of 6, 12, 24 and more tokens, scored by their words and word
pairs. The text is cut into blocks of three tokens, and each level above joins the blocks in twos.
A window is two neighbouring blocks of one level. More windows give more chances of a high score,
so each pays for how many of its size there are.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.spans import Ints
from flagger.features.term_buffer import TermBuffer
from flagger.jit import at, routine, step

Floats = NDArray[np.float32]

FEWEST_TOKENS = 36
"""A text with fewer has no windows. A Korean token says more, and counts twice."""
BLOCK = 3
MOST_LEVELS = 32
NO_WINDOW = -1e6


class WindowRule(NamedTuple):
    """Says how a model scores windows, as in `Windows`. With no steps, it has none."""

    steps: tuple[float, ...] = ()
    smallest: tuple[int, ...] = ()
    least_coverage: float = 0.0


class Windows(NamedTuple):
    """Holds a rule for windows as kernels take it, and the working memory for following it."""

    squares: Ints
    """For each row of the folds, the row with its part's squared lengths. -1 leaves a row out."""
    labels: Ints
    """For each row of the folds, the label that it adds to, or -1."""
    steps: NDArray[np.float64]
    """For each label, what a window pays for e times as many, in units of the margin."""
    smallest: Ints
    """For each label, the fewest tokens in a window."""
    least_coverage: float
    """A window with a smaller share of known words does not count."""
    known: Floats
    """For each word, its known letters less those that `least_coverage` asks of it."""
    starts: Ints
    """Each level's first place in the next two. Their rows are the folds', and then `known`."""
    blocks: Floats
    shared: Floats
    """This is the sum of the terms that a block shares with the next, which count only once."""
    repeats: NDArray[np.int32]
    """Each entry is a term, and a place in `blocks` or (inverted) `shared` that has it again."""
    margins: Floats
    bounds: Ints
    """For each label, the first and the last token of the last text's worst window."""


@routine
def find_worst(
    windows: Windows, buffer: TermBuffer, terms: int, folds: Floats, worst: NDArray[np.float64]
) -> None:
    """Write each label's highest margin in any window, less what that window pays."""
    tokens, starts, levels = buffer.tokens[0], windows.starts, 0
    starts[0], size = 0, (tokens + BLOCK - 1) // BLOCK
    while size > 2:
        starts[levels + 1] = starts[levels] + size + 1  # with an empty block at the end
        levels, size = levels + 1, (size + 1) // 2
    repeats = _find_repeats(windows, buffer, terms, levels)
    for row in range(len(folds)):
        if windows.squares[row] >= 0:
            _add_up(windows, row, folds[row], buffer, repeats, levels)
    if windows.least_coverage:
        _add_up(windows, len(folds), windows.known, buffer, repeats, levels)
    for label in range(len(worst)):
        for level in range(levels):
            if 2 * BLOCK << level >= windows.smallest[label]:
                _score_level(windows, label, level, worst)


@step
def _find_repeats(windows: Windows, buffer: TermBuffer, terms: int, levels: int) -> int:
    """Note where a term comes again within a block or a window, and return how often."""
    tokens, latest, count = buffer.tokens[0], buffer.seen, 0
    for term in range(terms):
        latest[at(term)] = -1
    for first, size in (0, tokens), (tokens, tokens - 1):  # the words, then their pairs
        for token in range(size):
            term, block = buffer.places[at(first + token)], token // BLOCK
            before, latest[at(term)] = latest[at(term)], block
            for level in range(levels if before >= 0 else 0):
                gap, place = (block >> level) - (before >> level), before >> level
                place += windows.starts[at(level)]
                windows.repeats[at(count), 0] = term
                windows.repeats[at(count), 1] = ~place if gap else place
                count += gap < 2 and count + 1 < len(windows.repeats)
                if gap == 0:
                    break
    return count


@step
def _add_up(
    windows: Windows, row: int, amounts: Floats, buffer: TermBuffer, repeats: int, levels: int
) -> None:
    blocks, shared, starts = windows.blocks[row], windows.shared[row], windows.starts
    tokens, places = buffer.tokens[0], buffer.places
    for place in range(starts[levels]):
        blocks[at(place)] = shared[at(place)] = 0
    for token in range(tokens):
        pair = amounts[at(places[at(tokens + token)])] if token + 1 < tokens else np.float32(0)
        blocks[at(token // BLOCK)] += amounts[at(places[at(token)])] + pair
    for repeat in range(repeats):
        amount, place = amounts[at(windows.repeats[at(repeat), 0])], windows.repeats[at(repeat), 1]
        if place >= 0:
            blocks[at(place)] -= amount
        else:
            shared[at(~place)] += amount
    for level in range(1, levels):
        below, first = starts[level - 1], starts[level]
        for block in range(starts[level + 1] - first - 1):
            halves = blocks[at(below + 2 * block)] + blocks[at(below + 2 * block + 1)]
            blocks[at(first + block)] += halves


@step
def _sum(windows: Windows, row: int, place: int) -> np.float32:
    both = windows.blocks[at(row), at(place)] + windows.blocks[at(row), at(place + 1)]
    return np.float32(both - windows.shared[at(row), at(place)])


@step
def _score_level(windows: Windows, label: int, level: int, worst: NDArray[np.float64]) -> None:
    first, margins = windows.starts[level], windows.margins
    count = windows.starts[level + 1] - first - 2
    for window in range(count):
        margins[at(window)] = 0
    for row in range(len(windows.labels)):
        for window in range(count if windows.labels[row] == label else 0):
            square = max(_sum(windows, windows.squares[row], first + window), np.float32(1))
            margins[at(window)] += _sum(windows, row, first + window) / np.sqrt(square)
    paid, known = windows.steps[label] * math.log(count), len(windows.labels)
    for window in range(count):
        if margins[at(window)] - paid <= worst[label]:
            continue
        if not windows.least_coverage or _sum(windows, known, first + window) >= 0:
            worst[label] = margins[at(window)] - paid
            windows.bounds[label, 0] = BLOCK * window << level
            windows.bounds[label, 1] = BLOCK * (window + 2) << level


def new_windows(rule: WindowRule, squares: Ints, labels: Ints, buffer: TermBuffer) -> Windows:
    """Return working memory for any text that fits this buffer."""
    terms, places = len(buffer.keys), 2 * (len(buffer.cells) // BLOCK + 2 * MOST_LEVELS)
    blocks, shared = np.empty((2, len(squares) + 1, places), np.float32)
    return Windows(
        squares,
        labels,
        np.array(rule.steps, float),
        np.array(rule.smallest, np.int64),
        rule.least_coverage,
        np.empty(terms, np.float32),
        np.empty(MOST_LEVELS + 1, np.int64),
        blocks,
        shared,
        np.empty((4 * terms, 2), np.int32),
        np.empty(places, np.float32),
        np.zeros((len(rule.steps), 2), np.int64),
    )
