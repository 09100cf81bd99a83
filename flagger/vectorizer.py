"""A recipe's features as a scikit-learn transformer."""

from collections.abc import Iterable
from functools import reduce
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from flagger.api import Text, as_column, as_table, batch_of
from flagger.decode.spans import Ints
from flagger.errors import DataError
from flagger.features import term_buffer, weighting
from flagger.features.counting import Counts, count_terms
from flagger.features.tokeniser import Tokeniser, with_stop_lists
from flagger.features.weighting import Vocabulary, fit_vectors
from flagger.model.explain import kind_name
from flagger.recipes import Features, find_recipe


class Vectorizer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a column of texts into rows. Each setting left at None is the recipe's."""

    def __init__(
        self,
        recipe: str = "default",
        *,
        unit: str | None = None,
        ngrams: tuple[int, int] | None = None,
        weighting: str | None = None,
        least_contrast: float | None = None,
        stop_words: str | Iterable[str] | None = None,
        min_count: int | None = None,
        min_document_frequency: int | None = None,
        max_features: int | None = None,
        vector_size: int | None = None,
    ) -> None:
        self.recipe = recipe
        self.unit = unit
        self.ngrams = ngrams
        self.weighting = weighting
        self.least_contrast = least_contrast
        self.stop_words = stop_words
        self.min_count = min_count
        self.min_document_frequency = min_document_frequency
        self.max_features = max_features
        self.vector_size = vector_size

    def fit(self, X: Iterable[Text], y: Iterable[object] | None = None) -> Self:
        """Learn the terms and their weights. Only the `contrast` weighting looks at `y`."""
        settings = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in self.get_params().items()
            if value is not None and name != "recipe"
        }
        features = with_stop_lists(find_recipe(self.recipe).with_settings(settings).features)
        tokeniser = Tokeniser.of(features)
        readings = tokeniser.readings(batch_of(X))
        counts, rows = count_terms(tokeniser, readings, readings.size), np.arange(readings.size)
        frequencies = weighting.messages_with(counts, rows)
        kept = weighting.choose_features(features, counts, rows, frequencies)
        if not kept.any():
            raise DataError("the texts hold no terms that these settings keep")
        targets = _classes(y if features.weighting == "contrast" else None, readings.size)
        # With several labels for each text, a term counts as much as it does for any one of them.
        weights = reduce(
            np.maximum, (_weights(features, counts, frequencies, kept, each) for each in targets)
        )
        chosen = counts.dictionary.select(terms := np.flatnonzero(kept))
        names = list(map(_name, chosen.kinds.tolist(), chosen.spellings(), strict=False))
        order = np.array(sorted(range(len(names)), key=names.__getitem__))
        dictionary = chosen.select(order)
        ordered = weighting.Weighting(*weights[:, terms[order]])
        self.vocabulary_ = {names[term]: column for column, term in enumerate(order)}
        self._fitted = Vocabulary(features, tokeniser, dictionary, ordered)
        self._vectors = None
        if features.vector_size:
            self._vectors = fit_vectors(features, tokeniser, readings, dictionary)
        return self

    def fit_transform(self, X: Iterable[Text], y: Iterable[object] | None = None) -> Any:
        """Fit on the texts and return their rows. An iterator is read only once."""
        texts = as_column(X)
        return self.fit(texts, y).transform(texts)

    def transform(self, X: Iterable[Text]) -> Any:
        """Return a row for each text: a CSR matrix, or with word vectors an array."""
        check_is_fitted(self)
        readings = self._fitted.tokeniser.readings(batch_of(X))
        rows = self._fitted.rows(readings)
        rows.resize(readings.size, rows.shape[1])
        return sparse.csr_matrix(rows) if self._vectors is None else rows @ self._vectors

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """Return the name of each column that `transform` gives."""
        check_is_fitted(self)
        if self._vectors is not None:
            return np.array([f"vector{n}" for n in range(self._vectors.shape[1])], object)
        return np.array(list(self.vocabulary_), object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        tags.input_tags.allow_nan = True
        return tags


def _classes(y: Iterable[object] | None, size: int) -> list[Ints]:
    """Number the classes in each column of `y`. With none, all texts are of one class."""
    if y is None:
        return [np.zeros(size, np.int64)]
    table = as_table(y.toarray() if sparse.issparse(y) else y)  # type: ignore[attr-defined]
    if len(table) != size:
        raise DataError(f"{size:,} texts, but {len(table):,} labels in y")
    return [
        np.unique(list(map(str, column)), return_inverse=True)[1]
        for column in table.T.tolist()
        # A regression's target has fractions, and no classes.
        if not any(isinstance(value, float | np.floating) and value % 1 > 0 for value in column)
    ] or _classes(None, size)


def _weights(
    features: Features, counts: Counts, frequencies: Ints, kept: NDArray[np.bool_], classes: Ints
) -> NDArray[np.float64]:
    """Return the scales and the lengths that one column of `y` gives the features."""
    sizes = np.bincount(classes)
    rows = (np.flatnonzero(classes == c) for c in range(1, len(sizes)))
    others = [weighting.messages_with(counts, each) for each in rows]
    found = np.array([frequencies - sum(others), *others])
    return np.array(weighting.fit_weighting(features, counts.dictionary.kinds, found, sizes, kept))


def _name(kind: int, spelling: str) -> str:
    is_plain = kind in (term_buffer.WORD, term_buffer.PHRASE, term_buffer.CHARACTERS)
    return spelling if is_plain else f"{kind_name(kind)}: {spelling}"
