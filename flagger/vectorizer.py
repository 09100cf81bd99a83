"""A recipe's features as a scikit-learn transformer."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from flagger.api import Text, batch_of
from flagger.errors import ConfigError, DataError
from flagger.features import term_buffer, weighting
from flagger.features.counting import count_terms
from flagger.features.tokeniser import Tokeniser, with_stop_lists
from flagger.features.weighting import Vocabulary, fit_vectors
from flagger.model.explain import kind_name
from flagger.recipes import find_recipe


class Vectorizer(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Texts to rows. Each setting left at None is the recipe's; docs/recipes.md explains them."""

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

    def fit(self, texts: Iterable[Text], y: Iterable[object] | None = None) -> Self:
        """Only the `contrast` weighting looks at `y`; without it, that is idf alone."""
        settings = {
            name: value.item() if isinstance(value, np.generic) else value
            for name, value in self.get_params().items()
            if value is not None and name != "recipe"
        }
        features = with_stop_lists(find_recipe(self.recipe).with_settings(settings).features)
        tokeniser = Tokeniser.of(features)
        readings = tokeniser.readings(batch_of(texts))
        counts, rows = count_terms(tokeniser, readings, readings.size), np.arange(readings.size)
        classes = 0 * rows if y is None else np.unique(list(y), return_inverse=True)[1]
        if classes.shape != rows.shape:
            raise ConfigError("y must hold one class for each text")
        sizes = np.bincount(classes, minlength=1)
        found = np.array(
            [weighting.messages_with(counts, rows[classes == c]) for c in range(len(sizes))]
        )
        kept = weighting.choose_features(features, counts, rows, found.sum(axis=0))
        if not kept.any():
            raise DataError("the texts hold no terms that these settings keep")
        weights = weighting.fit_weighting(features, counts.dictionary.kinds, found, sizes, kept)
        chosen = counts.dictionary.select(terms := np.flatnonzero(kept))
        names = list(map(_name, chosen.kinds.tolist(), chosen.spellings()))
        order = np.array(sorted(range(len(names)), key=names.__getitem__))
        dictionary = chosen.select(order)
        weights = weighting.Weighting(*(numbers[terms[order]] for numbers in weights))
        self.vocabulary_ = {names[term]: column for column, term in enumerate(order)}
        self._fitted = Vocabulary(features, tokeniser, dictionary, weights)
        self._vectors = None
        if features.vector_size:
            self._vectors = fit_vectors(features, tokeniser, readings, dictionary)
        return self

    def fit_transform(self, texts: Iterable[Text], y: Iterable[object] | None = None) -> Any:
        listed = texts if isinstance(texts, Text) else list(texts)
        return self.fit(listed, y).transform(listed)

    def transform(self, texts: Iterable[Text]) -> Any:
        """A CSR matrix, or with word vectors an array."""
        check_is_fitted(self)
        readings = self._fitted.tokeniser.readings(batch_of(texts))
        rows = self._fitted.rows(readings)
        rows.resize(readings.size, rows.shape[1])
        return sparse.csr_matrix(rows) if self._vectors is None else rows @ self._vectors

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        check_is_fitted(self)
        if self._vectors is not None:
            return np.array([f"vector{n}" for n in range(self._vectors.shape[1])], object)
        return np.array(list(self.vocabulary_), object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string, tags.input_tags.two_d_array = True, False
        return tags


def _name(kind: int, spelling: str) -> str:
    is_plain = kind in (term_buffer.WORD, term_buffer.PHRASE, term_buffer.CHARACTERS)
    return spelling if is_plain else f"{kind_name(kind)}: {spelling}"
