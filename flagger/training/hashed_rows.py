"""Hashed messages as a matrix, on which models can be fitted and scored without any text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from flagger.decode.spans import Ints
from flagger.features.dictionary import Dictionary
from flagger.features.hashed import HASHED, Hashed, short_hashes
from flagger.features.term_buffer import FIRST_FIELD
from flagger.model.kernel import Doubles
from flagger.model.model import Margins, Model, decide, scores_of


class HashedRows(NamedTuple):
    """Holds one row for each message, and one column for each feature that any of them has."""

    counts: sparse.csr_array
    hashes: NDArray[np.uint32]
    """Each column has one hash, and they are in rising order."""
    kinds: NDArray[np.uint8]
    coverage: Doubles

    @classmethod
    def of(cls, messages: Sequence[Hashed]) -> "HashedRows":
        """Stack these messages."""
        cells = np.concatenate([np.zeros(0, HASHED), *(m.features for m in messages)])
        hashes, columns = np.unique(cells["hash"], return_inverse=True)
        kinds = np.zeros(len(hashes), np.uint8)
        kinds[columns] = cells["kind"]
        starts = np.cumsum([0, *(len(m.features) for m in messages)], dtype=np.int32)
        matrix = cells["count"].astype(np.float32), columns.astype(np.int32), starts
        counts = sparse.csr_array(matrix, (len(messages), len(hashes)))
        return cls(counts, hashes, kinds, np.array([m.coverage for m in messages]))

    def find(self, dictionary: Dictionary) -> tuple[Ints, Ints]:
        """Return the dictionary's features that occur in these messages, and their columns."""
        wanted = short_hashes(dictionary.keys())
        _, features, columns = np.intersect1d(wanted, self.hashes, return_indices=True)
        return features, columns

    def normalised(self, columns: Ints, lengths: NDArray[np.float32] | None) -> sparse.csr_array:
        """Return these columns, with each row's text and fields divided by their lengths.

        `lengths` are those of a model's `Part`, for these columns.
        """
        squares = np.full(len(self.hashes), lengths is None, np.float32)
        if lengths is not None:
            squares[columns] = lengths**2
        is_field = self.kinds >= FIRST_FIELD
        totals = self.counts @ (squares[:, None] * np.c_[~is_field, is_field])
        rows = self.counts[:, columns]
        owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
        rows.data /= np.sqrt(totals[owners, is_field[columns][rows.indices].astype(int)])
        return rows

    def scored(self, model: Model) -> Margins:
        """Return what `model.margins` would for the messages. The model must be adjustable."""
        margins = []
        for dictionary, lengths, weights in model.parts:
            features, columns = self.find(dictionary)
            known = None if lengths is None else lengths[features]
            margins.append(self.normalised(columns, known) @ weights[features].astype(float))
        margins[0] += model.bias
        is_mail = self.counts @ (self.kinds >= FIRST_FIELD) > 0
        return Margins(np.hstack(margins), self.coverage, is_mail)

    def verdicts(self, model: Model) -> NDArray[np.str_]:
        """Return the name of each message's verdict."""
        cuts = model.metadata.thresholds
        scores, likeliest = scores_of(model.logits(self.scored(model), cuts))
        names: NDArray[np.str_] = np.array(model.verdicts)
        return names[decide(scores, likeliest, model.metadata.labels, cuts)]
