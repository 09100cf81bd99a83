"""Term counts to the rows that a classifier is fitted on, and word vectors for those rows.

A row is the sum of its terms' features, each times its scale. With idf it is divided by the root
of the sum of the terms' squared lengths; text and mail fields are divided separately, so that a
long body cannot drown the headers. Signals are not divided at all. The scoring kernel computes the
same without building the row.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from flagger.decode.batch import Batch
from flagger.decode.spans import Ints
from flagger.errors import import_extra
from flagger.features.counting import Counts, count_terms
from flagger.features.dictionary import Dictionary, idf
from flagger.features.term_buffer import FIRST_FIELD, LENGTH, SIGNAL, SUBWORD, UNDIVIDED, groups_of
from flagger.features.tokeniser import Tokeniser
from flagger.recipes import Features

FIELDS_WEIGHT, SUBWORD_WEIGHT, SIGNAL_WEIGHT = 0.7, 0.5, 0.03

_ROWS_AT_ONCE = 20_000
# A text's length is a strong clue, but in a small set only by accident.
_LENGTH_WEIGHTS, _MESSAGES_FOR_LENGTH = (0.5, 3), (200, 1000)
# In a dictionary of tokens this large, the features that only one message has are left out.
_LARGE_DICTIONARY = 1_000_000


class Weighting(NamedTuple):
    """Holds each feature's scale and length. Both are 0 for a feature that is left out."""

    scales: NDArray[np.float64]
    lengths: NDArray[np.float64]


def messages_with(counts: Counts, rows: Ints) -> Ints:
    """Count, for each feature, how many of these messages have it."""
    found = np.zeros(len(counts.dictionary.kinds), np.int64)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        features = counts.terms[rows[start : start + _ROWS_AT_ONCE]] @ counts.parts
        found += np.bincount(features.indices, minlength=len(found))
    return found


def occurrences(counts: Counts, rows: Ints) -> Ints:
    """Count how often each feature occurs in these messages."""
    found = np.zeros(counts.terms.shape[1])
    for start in range(0, len(rows), 10 * _ROWS_AT_ONCE):
        terms = counts.terms[rows[start : start + 10 * _ROWS_AT_ONCE]]
        found += np.bincount(terms.indices, terms.data, len(found))
    total: Ints = (found @ counts.parts).astype(int)
    return total


def choose_features(
    features: Features, counts: Counts, rows: Ints, frequencies: Ints
) -> NDArray[np.bool_]:
    """Tell which features to keep, by these rows. `frequencies` is their `messages_with`."""
    is_large = features.unit == "token" and len(frequencies) > _LARGE_DICTIONARY
    kept = frequencies >= max(features.min_document_frequency, 1 + is_large)
    if features.min_count > 1 or features.max_features:
        total = occurrences(counts, rows)
        kept &= total >= features.min_count
        kept[np.argsort(-total * kept, kind="stable")[features.max_features or len(kept) :]] = False
    return kept


def fit_weighting(
    features: Features,
    kinds: NDArray[np.uint8],
    frequencies: Ints,
    sizes: Ints,
    kept: NDArray[np.bool_],
) -> Weighting:
    """Weigh the kept features, given each class's `messages_with` and its size."""
    lengths = kept.astype(np.float64)
    if features.uses_idf:
        lengths *= idf(frequencies.sum(axis=0), int(sizes.sum()))
        lengths[kinds == SIGNAL] = SIGNAL_WEIGHT * kept[kinds == SIGNAL]
    if features.weighting != "contrast":
        return Weighting(lengths, lengths)
    lengths[kinds == SUBWORD] *= SUBWORD_WEIGHT
    lengths[kinds == LENGTH] *= np.interp(sizes.sum(), _MESSAGES_FOR_LENGTH, _LENGTH_WEIGHTS)
    # Naive Bayes log ratios, smoothed by each class's share so that an unseen feature has none.
    rates = np.log1p(frequencies / (sizes / sizes.sum())[:, None])
    contrast = np.ptp(rates, axis=0) + features.least_contrast
    scales = lengths * contrast * np.where(kinds >= FIRST_FIELD, FIELDS_WEIGHT, 1)
    return Weighting(scales, lengths)


def weighted_terms(features: Features, counts: Counts, weighting: Weighting) -> sparse.csr_array:
    """Return the messages × terms matrix which, times `weighted_parts`, gives the rows."""
    terms = counts.terms
    amounts = terms.data.astype(counts.parts.dtype)
    if not features.counts_repeats:
        amounts[:] = 1
    elif features.weighting == "sublinear":
        amounts = 1 + np.log(amounts)
    if features.uses_idf or features.vector_size:
        # Word vectors are averaged: there a length is 1 if the word is known.
        squares = counts.parts @ weighting.lengths**2
        groups = groups_of(counts.dictionary.kinds)
        squares[groups == UNDIVIDED] = 0
        for start in range(0, terms.shape[0], _ROWS_AT_ONCE):
            bounds = terms.indptr[start : start + _ROWS_AT_ONCE + 1]
            columns, some = terms.indices[bounds[0] : bounds[-1]], amounts[bounds[0] : bounds[-1]]
            group = np.repeat(3 * np.arange(len(bounds) - 1), np.diff(bounds)) + groups[columns]
            shares = squares[columns] * some
            totals = np.bincount(group, shares * some if features.uses_idf else shares)
            some /= np.where(totals > 0, np.sqrt(totals) if features.uses_idf else totals, 1)[group]
    return sparse.csr_array((amounts, terms.indices, terms.indptr), terms.shape)


def weighted_parts(counts: Counts, weighting: Weighting) -> sparse.csr_array:
    """Return the scaled matrix of terms × the features that are not left out."""
    kept = np.flatnonzero(weighting.scales)
    parts = counts.parts[:, kept]
    parts.data *= weighting.scales[kept][parts.indices]
    return parts


class Vocabulary:
    """Turns new messages into sparse rows, by a fitted dictionary and its weighting."""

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
        """Return one row for each of the tokeniser's readings. Unknown terms are ignored."""
        counts = count_terms(self.tokeniser, readings, len(readings.texts.ends))
        (known_keys, order), keys = self._index, counts.dictionary.keys()
        places = np.minimum(np.searchsorted(known_keys, keys), len(order) - 1)
        known, columns = known_keys[places] == keys, order[places]
        weighting = Weighting(*(known * numbers[columns] for numbers in self._weighting))
        parts = weighted_parts(counts, weighting)
        renumbered = columns[weighting.scales > 0].astype(parts.indices.dtype)[parts.indices]
        parts = sparse.csr_array((parts.data, renumbered, parts.indptr), (len(keys), len(order)))
        return weighted_terms(self.features, counts, weighting) @ parts


def fit_vectors(
    features: Features, tokeniser: Tokeniser, readings: Batch, dictionary: Dictionary
) -> NDArray[np.float32]:
    """Train word2vec, and return a vector for each term: zeros for one that is too rare."""
    gensim = import_extra("gensim")
    running = count_terms(tokeniser._replace(in_order=True), readings, readings.size)
    words = np.array(running.dictionary.spellings(), object)[running.terms.indices]
    sentences = [sentence.tolist() for sentence in np.split(words, running.terms.indptr[1:-1])]
    # One worker, since with more the same data would not give the same model.
    model = gensim.models.Word2Vec(
        vector_size=features.vector_size,
        min_count=features.min_count,
        window=10,
        sample=0.001,
        workers=1,
    )
    model.build_vocab(sentences)
    vectors = np.zeros((len(dictionary.kinds), model.vector_size), np.float32)
    if len(model.wv):
        model.train(sentences, total_examples=len(sentences), epochs=model.epochs)
        for term, word in enumerate(dictionary.spellings()):
            if word in model.wv:
                vectors[term] = model.wv[word]
    return vectors
