"""Fits one classifier."""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB

from flagger.decode.spans import Ints
from flagger.features.counting import Counts
from flagger.features.weighting import Weighting, weighted_parts, weighted_terms
from flagger.model.kernel import Doubles
from flagger.model.neighbours import Index
from flagger.recipes import Classifier, Recipe
from flagger.training.factored import fit_factored

# Rows with more cells than this are not built.
_MOST_CELLS = 20_000_000


class Examples(NamedTuple):
    """Holds the counted messages and their classes, with word vectors if the recipe has them."""

    counts: Counts
    classes: Ints
    """Each message has one class, for its rarest label. Class 0 is clean."""
    truths: NDArray[np.bool_]
    """Messages × labels: which labels each has."""
    vectors: NDArray[np.float32] | None


class Fit(NamedTuple):
    """Holds a fitted classifier's weights, and how it scored the rows that it did not see."""

    coefficients: Doubles
    """Kept features × labels: each label against all messages without it."""
    intercepts: Doubles
    margins: Doubles
    """The margins are those of the held-out rows."""


def fit(recipe: Recipe, examples: Examples, weighting: Weighting, held_out: Ints) -> Fit:
    """Fit on every row that is not held out."""
    terms = weighted_terms(recipe.features, examples.counts, weighting)
    parts = weighted_parts(examples.counts, weighting)
    labels, truths = examples.truths.shape[1], np.delete(examples.truths, held_out, axis=0)
    if not parts.shape[1]:
        return Fit(np.zeros((0, labels)), np.zeros(labels), np.zeros((len(held_out), labels)))
    seen = np.delete(np.arange(terms.shape[0]), held_out)
    regression = logistic_regression(recipe, len(examples.classes))
    if recipe.classifier.kind == "nearest":
        rows, classes = terms[seen] @ parts, examples.classes[seen]
        margins = Index(rows, classes).search(terms[held_out] @ parts).margins()
        # No score uses these: they tell `flagger dictionary` which class favours a term.
        means = np.array(
            [rows[np.flatnonzero(classes == c)].mean(axis=0) for c in range(labels + 1)]
        )
        return Fit((means[1:] - means[0]).T, np.zeros(labels), margins)
    head: Callable[[NDArray[np.bool_]], tuple[Doubles, float]]
    vectors = None
    if recipe.classifier.kind == "naive-bayes":
        head = partial(_naive_bayes, recipe.classifier, (terms[seen] @ parts).astype(np.float64))
    elif examples.vectors is not None:
        vectors = examples.vectors[np.flatnonzero(weighting.scales)]
        head = partial(_logistic, regression, terms[seen] @ parts @ vectors)
    elif regression.dual and _are_too_many(terms, parts):
        head = partial(fit_factored, regression, terms, parts, seen)
    else:
        head = partial(_logistic, regression, terms[seen] @ parts)
    heads, intercepts = map(np.array, zip(*map(head, truths.T), strict=True))
    coefficients = heads.T if vectors is None else vectors @ heads.T
    return Fit(coefficients, intercepts, terms[held_out] @ (parts @ coefficients) + intercepts)


def _are_too_many(terms: sparse.csr_array, parts: sparse.csr_array) -> bool:
    return bool(np.diff(parts.indptr)[terms.indices[:_MOST_CELLS]].sum() >= _MOST_CELLS)


def logistic_regression(recipe: Recipe, messages: int) -> LogisticRegression:
    """Return the unfitted regression that suits a recipe and this many messages."""
    settings = recipe.classifier
    class_weight = "balanced" if settings.class_weights == "balanced" else None
    if recipe.features.weighting != "contrast":
        return LogisticRegression(C=settings.c or 1, class_weight=class_weight, max_iter=1000)
    # With far more features than messages, a loose dual solution is as good and much quicker.
    return LogisticRegression(
        C=settings.c or min(50, max(3, 400_000 / messages)),
        class_weight=class_weight,
        solver="liblinear",
        dual=True,
        tol=0.3,
        intercept_scaling=0.3,
        random_state=0,
    )


def fit_quietly(regression: LogisticRegression, *data: object) -> LogisticRegression:
    """Fit a copy, without the warnings that a user can do nothing about."""
    with warnings.catch_warnings():
        for category in ConvergenceWarning, FutureWarning:
            warnings.simplefilter("ignore", category)
        return clone(regression).fit(*data)


def _logistic(
    regression: LogisticRegression, rows: sparse.csr_array, targets: NDArray[np.bool_]
) -> tuple[Doubles, float]:
    fitted = fit_quietly(regression, rows, targets)
    return fitted.coef_[0], fitted.intercept_[0]


def _naive_bayes(
    settings: Classifier, rows: sparse.csr_array, targets: NDArray[np.bool_]
) -> tuple[Doubles, float]:
    bayes = MultinomialNB(alpha=settings.alpha, fit_prior=settings.class_weights != "balanced")
    bayes.fit(rows, targets)
    return np.diff(bayes.feature_log_prob_, axis=0)[0], np.diff(bayes.class_log_prior_)[0]
