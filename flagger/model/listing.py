"""A model's dictionary, as people read it."""

from typing import NamedTuple

import numpy as np

from flagger.decode.spans import Ints
from flagger.features import term_buffer
from flagger.features.dictionary import idf
from flagger.message import CLEAN
from flagger.model.explain import describe_term
from flagger.model.model import Model


class ListedTerm(NamedTuple):
    kind: str
    term: str
    occurrences: int
    messages: int
    idf: float
    weights: dict[str, float]
    """For each label, against clean."""


def most_frequent(model: Model, most: int | None) -> list[ListedTerm]:
    return _entries(model, _top(model, model.occurrences, most))


def strongest(model: Model, side: str, most: int | None) -> list[ListedTerm]:
    """What pushes hardest towards a label, or clean."""
    weights = model.weights
    pushes = (
        -weights.max(axis=1) if side == CLEAN else weights[:, model.metadata.labels.index(side)]
    )
    return _entries(model, _top(model, pushes, most))


def _top(model: Model, merits: np.ndarray, most: int | None) -> Ints:
    # Subwords would crowd out the words that they come from, so only a full list has them.
    terms = np.flatnonzero(
        (merits > 0) & ((model.dictionary.kinds != term_buffer.SUBWORD) | (not most))
    )
    return terms[np.argsort(-merits[terms], kind="stable")[:most]]


def _entries(model: Model, terms: Ints) -> list[ListedTerm]:
    chosen, frequencies = model.dictionary.select(terms), model.frequencies[terms]
    rarities = idf(frequencies, sum(model.metadata.examples.values()))
    columns = chosen.kinds, model.occurrences[terms], frequencies, rarities, model.weights[terms]
    entries = []
    for spelling, kind, count, messages, rarity, weights in zip(
        chosen.spellings(), *(column.tolist() for column in columns), strict=True
    ):
        by_label = dict(zip(model.metadata.labels, weights, strict=True))
        entries.append(
            ListedTerm(*describe_term(kind, spelling), count, messages, rarity, by_label)
        )
    return entries
