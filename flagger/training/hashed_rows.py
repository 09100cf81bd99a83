"""Hashed messages as a matrix, on which models can be fitted and scored without any text."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from flagger.decode.spans import Ints
from flagger.features.dictionary import Dictionary
from flagger.features.hashed import HASHED, Hashed, short_hashes
from flagger.features.term_buffer import FIRST_FIELD, SIGNAL, UNDIVIDED, groups_of
from flagger.model.decision import decide
from flagger.model.kernel import Doubles
from flagger.model.model import Margins, Model
from flagger.model.windows import NO_WINDOW


class HashedRows(NamedTuple):
    """Holds one row for each message, and one column for each feature that any of them has."""

    counts: sparse.csr_array
    hashes: NDArray[np.uint32]
    """Each column has one hash, and they are in rising order."""
    kinds: NDArray[np.uint8]
    coverage: Doubles
    is_korean: NDArray[np.bool_]

    @classmethod
    def of(cls, messages: Sequence[Hashed]) -> HashedRows:
        """Stack these messages."""
        cells = np.concatenate([np.zeros(0, HASHED), *(m.features for m in messages)])
        hashes, columns = np.unique(cells["hash"], return_inverse=True)
        kinds = np.zeros(len(hashes), np.uint8)
        kinds[columns] = cells["kind"]
        starts = np.cumsum([0, *(len(m.features) for m in messages)], dtype=np.int32)
        matrix = cells["count"].astype(np.float32), columns.astype(np.int32), starts
        counts = sparse.csr_array(matrix, (len(messages), len(hashes)))
        is_korean = np.array([m.is_korean for m in messages], np.bool_)
        return cls(counts, hashes, kinds, np.array([m.coverage for m in messages]), is_korean)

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
        groups = groups_of(self.kinds)
        totals = self.counts @ (squares[:, None] * np.equal.outer(groups, range(UNDIVIDED + 1)))
        totals[:, UNDIVIDED] = 1
        rows = self.counts[:, columns]
        owners = np.repeat(np.arange(rows.shape[0]), np.diff(rows.indptr))
        rows.data /= np.sqrt(totals[owners, groups[columns][rows.indices]])
        return rows

    def scored(self, model: Model) -> Margins:
        """Return what `model.margins` would, were all texts short. The model must be adjustable."""
        margins, by_signals = list[Doubles](), list[Doubles]()
        is_mail = self.counts @ (self.kinds >= FIRST_FIELD) > 0
        for dictionary, lengths, weights, mail_weights in model.parts:
            features, columns = self.find(dictionary)
            rows = self.normalised(columns, None if lengths is None else lengths[features])
            for_text = weights[features].astype(float)
            for_mail = for_text if mail_weights is None else mail_weights[features].astype(float)
            for found, used in (margins, 1), (by_signals, self.kinds[columns, None] == SIGNAL):
                either = rows @ (used * for_mail), rows @ (used * for_text)
                found.append(np.where(is_mail[:, None], *either))
        margins[0] += model.biases[is_mail.astype(int)]
        language, windows = (
            (self.coverage, self.is_korean, np.zeros(len(is_mail), np.int64)),
            np.full_like(margins[0], NO_WINDOW),
        )
        return Margins(np.hstack(margins), *language, np.hstack(by_signals), windows, is_mail)

    def verdicts(self, model: Model) -> NDArray[np.str_]:
        """Return the name of each message's verdict."""
        cuts = model.metadata.thresholds
        names: NDArray[np.str_] = np.array(model.verdicts)
        return names[decide(model.logits(self.scored(model), cuts), model.metadata, cuts).verdicts]
