"""Scores a message by the training message that is most like it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from flagger.decode.batch import Batch
from flagger.decode.spans import Ints
from flagger.features.weighting import Vocabulary
from flagger.jit import at, kernel
from flagger.model.kernel import Doubles, Scored
from flagger.model.remembered import Remembered

# Enough to settle a tie in a printed score, and far below any real lead.
_TIE_BREAK = 1e-5


class Nearest(NamedTuple):
    """Holds, as messages × classes, each class's nearest example and how similar it is."""

    examples: Ints
    similarities: Doubles

    def winners(self) -> Ints:
        """Return the class of the nearest example of all. The first example wins a tie."""
        winners: Ints = np.lexsort((self.examples, -self.similarities))[:, 0]
        return winners

    def margins(self) -> Doubles:
        """Return each label's lead over clean."""
        similarities = self.similarities.copy()
        similarities[np.arange(len(similarities)), self.winners()] += _TIE_BREAK
        return similarities[:, 1:] - similarities[:, :1]


class Index:
    """Lists, for each feature, the examples that have it."""

    def __init__(self, rows: sparse.csr_array, classes: Ints) -> None:
        self._postings = _arrays(sparse.csr_array(rows.T))
        self._classes = classes
        self._firsts = np.unique(classes, return_index=True)[1]

    def search(self, rows: sparse.csr_array) -> Nearest:
        """Find each row's nearest example in each class, by dot product."""
        examples = np.tile(self._firsts, (rows.shape[0], 1))
        nearest = Nearest(examples, np.zeros(examples.shape))
        size = len(self._classes)
        scratch = np.zeros(size), np.empty(size + 1, np.int64)
        _search(_arrays(rows), self._postings, self._classes, *scratch, nearest)
        return nearest


_Matrix = tuple[Ints, NDArray[np.int32], Doubles]


def _arrays(matrix: sparse.csr_array) -> _Matrix:
    return (
        matrix.indptr.astype(np.int64),
        matrix.indices.astype(np.int32),
        matrix.data.astype(float),
    )


@kernel
def _search(
    rows: _Matrix, postings: _Matrix, classes: Ints, sums: Doubles, touched: Ints, nearest: Nearest
) -> None:
    (row_starts, features, amounts), (starts, examples, weights) = rows, postings
    for row in range(len(row_starts) - 1):
        count = 0
        for cell in range(row_starts[row], row_starts[row + 1]):
            for posting in range(starts[features[cell]], starts[features[cell] + 1]):
                example = at(examples[at(posting)])
                touched[at(count)] = example
                count += sums[example] == 0
                sums[example] += amounts[cell] * weights[at(posting)]
        for example in touched[:count]:
            # Rounded, so that the order of summing cannot break a tie.
            similarity, group = np.rint(sums[at(example)] * 1e9) * 1e-9, at(classes[at(example)])
            sums[at(example)] = 0
            best = nearest.similarities[row, group]
            if similarity > best or (similarity == best and example < nearest.examples[row, group]):
                nearest.similarities[row, group], nearest.examples[row, group] = similarity, example


class NeighbourScorer:
    """Scores batches for a nearest-message model, as `Scorer` does for a linear one."""

    def __init__(self, vocabulary: Vocabulary, remembered: Remembered) -> None:
        self.tokeniser = vocabulary.tokeniser
        self._vocabulary = vocabulary
        examples = Batch.of(list(map(remembered.message, range(len(remembered.classes)))))
        rows = vocabulary.rows(self.tokeniser.readings(examples))[: examples.size]
        self._index = Index(rows, remembered.classes)

    def nearest(self, readings: Batch) -> Nearest:
        """Find each reading's nearest training message in each class."""
        return self._index.search(self._vocabulary.rows(readings))

    def score(self, readings: Batch) -> Scored:
        """Return each label's lead over clean as its margin, with full coverage."""
        margins = self.nearest(readings).margins()
        return Scored.plain(margins)
