"""How each label's log odds become scores, labels and one verdict."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.spans import Ints
from flagger.message import CLEAN, FIXED_VERDICTS, UNSURE
from flagger.model.kernel import Doubles
from flagger.model.metadata import ModelMetadata, Thresholds

_STEEPEST_LOGIT = 25.0


class Prediction(NamedTuple):
    """Holds what a model says of each message of a batch."""

    verdicts: Ints
    """Each verdict is an index into `Model.verdicts`."""
    scores: Doubles
    """A message's score is that of its likeliest label."""
    labels: Ints
    """The index of the label that is the verdict, or else of the likeliest."""
    label_scores: Doubles
    """Messages × labels: each label's probability."""
    is_above: NDArray[np.bool_]
    """Messages × labels: whether the label's score is above its cut."""


def probabilities(logits: Doubles) -> Doubles:
    """Turn log odds into probabilities, which keep their order however extreme they are."""
    # Past this point a double would round to 1.
    excess = np.maximum(np.abs(logits) - _STEEPEST_LOGIT, 0)
    if excess.any():
        logits = logits - np.sign(logits) * (excess - np.log1p(excess) / 2)
    chances: Doubles = 1 / (1 + np.exp(-logits))
    return chances


def decide(logits: Doubles, metadata: ModelMetadata, thresholds: Thresholds) -> Prediction:
    """Decide by log odds that are given as messages × labels."""
    label_scores = probabilities(logits)
    is_above = label_scores > np.array([thresholds.upper[name] for name in metadata.labels])
    size, priority = len(logits), thresholds.priority
    scores, labels, best = np.zeros(size), np.zeros(size, np.int64), np.full(size, -np.inf)
    has_label = np.zeros(size, np.bool_)
    # Label by label, since numpy is slow along a short last axis.
    for column, name in enumerate(metadata.labels):
        above = is_above[:, column]
        counts = above | (name not in metadata.inherited)
        np.maximum(scores, label_scores[:, column] * counts, out=scores)
        rank = 1 + (len(priority) - priority.index(name) if name in priority else 0)
        merit = label_scores[:, column] * counts + 2 * rank * above
        labels[merit > best] = column
        best, has_label = np.maximum(best, merit), has_label | above
    unlabelled = np.where(
        scores < thresholds.lower, FIXED_VERDICTS.index(CLEAN), FIXED_VERDICTS.index(UNSURE)
    )
    verdicts = np.where(has_label, len(FIXED_VERDICTS) + labels, unlabelled)
    return Prediction(verdicts, scores, labels, label_scores, is_above)
