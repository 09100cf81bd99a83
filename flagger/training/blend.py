"""Lets a user's model build on the starter, as far as the starter suits the user's examples."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from flagger.decode.spans import Ints
from flagger.message import CLEAN, SPAM
from flagger.model.file import with_metadata
from flagger.model.kernel import Doubles
from flagger.model.metadata import Calibration
from flagger.model.model import Model
from flagger.training.corpus import Corpus
from flagger.training.factored import log_loss

_FEWEST_TO_WEIGH, _ENOUGH_TO_REGRESS = 10, 100
_USUAL_WEIGHT, _HIGHEST_WEIGHT = 0.5, 2.0
_CLEAR_LEAD = 2.0
_MOST_KNOWN_SHARE = 0.05
# The starter slows scoring down, so it must cut the held-out loss by this share.
_LEAST_GAIN = 0.03


def scaled(starter: Model, weight: float) -> Model:
    """Return the starter as a base whose margin is its log odds times this weight."""
    calibration = starter.metadata.calibration
    intercept = calibration.slope * starter.metadata.intercepts[0] + calibration.offset
    weights = starter.weights * np.float32(weight * calibration.slope)
    base = replace(starter, weights=weights, fingerprints=starter.fingerprints[:0])
    return with_metadata(
        base, intercepts=(round(weight * intercept, 9),), calibration=Calibration()
    )


def weighted_base(
    starter: Model, corpus: Corpus, is_known: NDArray[np.bool_], held_out: Ints, own: Doubles
) -> tuple[Model | None, Doubles | float]:
    """Return the starter, scaled by how well it parts the examples, and its held-out margins.

    `own` holds the held-out spam margins of the user's model, and `is_known` tells which examples
    the starter was trained on. A starter that does not help is None.
    """
    is_spam, is_clean = (np.array(corpus.labels) == name for name in (SPAM, CLEAN))
    compared = (is_spam | is_clean)[held_out]
    labelled = is_spam[held_out][compared]
    fewest = min(labelled.sum(), (~labelled).sum())
    if fewest >= _ENOUGH_TO_REGRESS and is_known.mean() > _MOST_KNOWN_SHARE:
        return None, 0  # it would flatter the held-out scores, and so lower the cuts
    logits = starter.metadata.calibration.logits(
        starter.first_margins(corpus.messages).margins[:, 0]
    )
    theirs, ours = logits[held_out][compared], own[compared]
    if fewest >= _ENOUGH_TO_REGRESS:
        weight = _best_weight(theirs, ours, labelled)
    elif fewest >= _FEWEST_TO_WEIGH:
        ratio = _evidence(theirs, labelled) / max(_evidence(ours, labelled), 1e-9)
        weight = float(np.clip(ratio, 0, _HIGHEST_WEIGHT))
    else:
        # Too few to weigh it by, but enough to see whether it contradicts the user.
        contradicts = logits[is_spam].mean() + _CLEAR_LEAD < logits[is_clean].mean()
        weight = 0 if contradicts else _USUAL_WEIGHT
    return (scaled(starter, weight), weight * logits[held_out]) if weight else (None, 0)


def _best_weight(theirs: Doubles, ours: Doubles, labelled: NDArray[np.bool_]) -> float:
    """Return the weight with which the sum of both margins has the least held-out loss."""
    targets = labelled.astype(float)

    def loss(point: Doubles) -> float:
        slope, offset, weight = point
        return float(log_loss(slope * (ours + weight * theirs) + offset, targets).mean())

    alone, both = (
        optimize.minimize(loss, [1, 0, 0], bounds=[(0, 10), (None, None), (0, highest)])
        for highest in (0, _HIGHEST_WEIGHT)
    )
    return round(float(both.x[2]), 3) if both.fun < (1 - _LEAST_GAIN) * alone.fun - 1e-4 else 0


def _evidence(margins: Doubles, labelled: NDArray[np.bool_]) -> float:
    """Return the log odds that one unit of margin is worth, were both classes normal.

    The gap between the classes is taken less its standard error: few examples flatter by chance.
    """
    spam, clean = margins[labelled], margins[~labelled]
    gap = spam.mean() - clean.mean() - np.sqrt(spam.var() / len(spam) + clean.var() / len(clean))
    return float(gap / ((spam.var() + clean.var()) / 2 + 1e-9))
