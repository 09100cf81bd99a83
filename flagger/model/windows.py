"""Finds the worst part of a long text, so that clean text around it cannot hide it.

The parts are half-overlapping windows of 6, 12, 24 and more tokens. Each is scored by its words and
word pairs, from running sums of their folds. More windows give more chances of a high score, so
each pays for how many of its size there are.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.spans import Ints
from flagger.features.term_buffer import TermBuffer
from flagger.jit import at, routine, step

FEWEST_TOKENS = 20
"""A text with fewer has no windows."""
BLOCK = 3
NO_WINDOW = -1e6


class Windows(NamedTuple):
    """Says how a model scores windows, and holds the working memory for that."""

    squares: Ints
    """For each row of the folds, the row with its part's squared lengths. -1 leaves a row out."""
    labels: Ints
    """For each row of the folds, the label that it adds to, or -1."""
    steps: NDArray[np.float64]
    """For each label, what a window pays for e times as many, in units of the margin."""
    least_coverage: float
    """A window with a smaller share of known words does not count."""
    known: NDArray[np.float32]
    """For each word, its known letters less those that `least_coverage` asks of it."""
    sums: NDArray[np.float32]
    """These are running sums by block: of each row of the folds, and last of `known`."""
    margins: NDArray[np.float32]
    bounds: Ints
    """For each label, the first and the last token of the last text's worst window."""


@routine
def add_up(windows: Windows, buffer: TermBuffer, folds: NDArray[np.float32]) -> int:
    """Make the running sums of a text's folds, and return its number of blocks."""
    tokens = buffer.tokens[0]
    blocks = (tokens + BLOCK - 1) // BLOCK
    for row in range(len(folds)):
        if windows.squares[row] >= 0:
            _add_row(folds[row], buffer.places, tokens, tokens - 1, windows.sums[row])
    if windows.least_coverage:
        _add_row(windows.known, buffer.places, tokens, 0, windows.sums[len(folds)])
    return int(blocks)


@step
def _add_row(
    amounts: NDArray[np.float32],
    places: NDArray[np.int32],
    tokens: int,
    pairs: int,
    sums: NDArray[np.float32],
) -> None:
    total = sums[0] = np.float32(0)
    for block in range((tokens + BLOCK - 1) // BLOCK):
        amount = np.float32(0)
        for token in range(block * BLOCK, (block + 1) * BLOCK):
            if token < tokens:
                amount += amounts[at(places[at(token)])]
            if token < pairs:
                amount += amounts[at(places[at(tokens + token)])]
        total += amount
        sums[at(block + 1)] = total


@routine
def find_worst(windows: Windows, blocks: int, worst: NDArray[np.float64]) -> None:
    """Write each label's highest margin in any window, less what that window pays."""
    sums, margins, size = windows.sums, windows.margins, 2
    while size < blocks:
        stride = size // 2
        count = (blocks - size + stride - 1) // stride + 1
        for label in range(len(worst)):
            for window in range(count):
                margins[at(window)] = 0
            for row in range(len(windows.labels)):
                if windows.labels[row] != label:
                    continue
                squares = at(windows.squares[row])
                for window in range(count):
                    first = min(window * stride, blocks - size)
                    square = sums[squares, at(first + size)] - sums[squares, at(first)]
                    dot = sums[at(row), at(first + size)] - sums[at(row), at(first)]
                    margins[at(window)] += dot / np.sqrt(max(square, np.float32(1)))
            paid = windows.steps[label] * math.log(count)
            for window in range(count):
                if margins[at(window)] - paid > worst[label]:
                    first, row = min(window * stride, blocks - size), len(sums) - 1
                    if not windows.least_coverage or sums[row, first + size] >= sums[row, first]:
                        worst[label] = margins[at(window)] - paid
                        windows.bounds[label, 0] = first * BLOCK
                        windows.bounds[label, 1] = (first + size) * BLOCK
        size *= 2
