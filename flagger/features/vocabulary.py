"""A fitted dictionary, which turns new messages into sparse rows."""

from functools import cached_property

import numpy as np
from scipy import sparse

from flagger.decode.batch import Batch
from flagger.decode.spans import Ints
from flagger.features.counting import count_terms
from flagger.features.dictionary import Dictionary
from flagger.features.tokeniser import Tokeniser
from flagger.features.weighting import Weighting, weighted_parts, weighted_terms
from flagger.recipes import Features


class Vocabulary:
    def __init__(
        self, features: Features, tokeniser: Tokeniser, dictionary: Dictionary, weighting: Weighting
    ) -> None:
        self.features = features
        self.tokeniser = tokeniser
        self.dictionary = dictionary
        self._weighting = weighting

    @cached_property
    def _index(self) -> tuple[np.ndarray, Ints]:
        keys = self.dictionary.keys()
        order = np.argsort(keys)
        return keys[order], order

    def rows(self, readings: Batch) -> sparse.csr_array:
        """One row for each of the tokeniser's readings. Unknown terms are ignored."""
        counts = count_terms(self.tokeniser, readings, len(readings.texts.ends))
        (known_keys, order), keys = self._index, counts.dictionary.keys()
        places = np.minimum(np.searchsorted(known_keys, keys), len(order) - 1)
        known, columns = known_keys[places] == keys, order[places]
        weighting = Weighting(*(known * numbers[columns] for numbers in self._weighting))
        parts = weighted_parts(counts, weighting)
        renumbered = columns[weighting.scales > 0].astype(parts.indices.dtype)[parts.indices]
        parts = sparse.csr_array((parts.data, renumbered, parts.indptr), (len(keys), len(order)))
        return weighted_terms(self.features, counts, weighting) @ parts
