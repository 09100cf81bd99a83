"""Lets a user's model build on the starter, as far as the starter suits the user's examples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from flagger.message import Message
from flagger.model.kernel import Doubles
from flagger.model.model import Model
from flagger.training.factored import log_loss

HELD_OUT_UNIT = 1 / 8

_FEWEST_TO_WEIGH, _ENOUGH_TO_REGRESS = 10, 100
_USUAL_WEIGHT, _HIGHEST_WEIGHT = 0.5, 2.0
_CLEAR_LEAD = 2.0
# The starter slows scoring down, so it must cut the held-out loss by this share.
_LEAST_GAIN = 0.03


def as_base(starter: Model) -> Model:
    """Return the starter without what only training needs. Its margins are its log odds."""
    return replace(starter, fingerprints=starter.fingerprints[:0], held_out=None)


def starter_logits(
    starter: Model, messages: Sequence[Message], checksums: NDArray[np.uint32]
) -> dict[str, Doubles]:
    """Return the starter's log odds for each of its labels, held out if it knows the message.

    Its own training messages would flatter it, and so lower the cuts.
    """
    logits = starter.first_margins(messages).margins
    if starter.held_out is not None:
        known = np.isin(checksums, starter.fingerprints)
        places = np.searchsorted(starter.fingerprints, checksums[known])
        logits[known] = HELD_OUT_UNIT * starter.held_out[places]
    return dict(zip(starter.metadata.labels, logits.T, strict=True))


def weigh_starter(
    theirs: Mapping[str, Doubles], ours: Doubles, truths: NDArray[np.bool_], labels: Sequence[str]
) -> dict[str, tuple[str, float]]:
    """Return the starter's label that helps each of ours most, with its weight, if any helps.

    `ours` holds the user's model's held-out margins. So `toxic` may build on `flagged`.
    """
    weights = {}
    for label, own, labelled in zip(labels, ours.T, truths.T, strict=True):
        source, fewest = label, min(labelled.sum(), (~labelled).sum())
        if fewest >= _FEWEST_TO_WEIGH:
            source = max(theirs, key=lambda name: _separation(theirs[name], labelled))
        if source in theirs and (weight := _weight(theirs[source], own, labelled, fewest)):
            weights[label] = source, round(weight, 3)
    return weights


def _weight(theirs: Doubles, ours: Doubles, labelled: NDArray[np.bool_], fewest: int) -> float:
    if fewest >= _ENOUGH_TO_REGRESS:
        return _best_weight(theirs, ours, labelled)
    if fewest >= _FEWEST_TO_WEIGH:
        ratio = _evidence(theirs, labelled) / max(_evidence(ours, labelled), 1e-9)
        return float(np.clip(ratio, 0, _HIGHEST_WEIGHT))
    # Too few to weigh it by, but enough to see whether it contradicts the user.
    contradicts = fewest and theirs[labelled].mean() + _CLEAR_LEAD < theirs[~labelled].mean()
    return 0 if contradicts else _USUAL_WEIGHT


def _separation(margins: Doubles, labelled: NDArray[np.bool_]) -> float:
    return float((margins[labelled].mean() - margins[~labelled].mean()) / (margins.std() + 1e-9))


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
    return float(both.x[2]) if both.fun < (1 - _LEAST_GAIN) * alone.fun - 1e-4 else 0


def _evidence(margins: Doubles, labelled: NDArray[np.bool_]) -> float:
    """Return the log odds that one unit of margin is worth, were both classes normal.

    The gap between the classes is taken less its standard error: few examples flatter by chance.
    """
    spam, clean = margins[labelled], margins[~labelled]
    gap = spam.mean() - clean.mean() - np.sqrt(spam.var() / len(spam) + clean.var() / len(clean))
    return float(gap / ((spam.var() + clean.var()) / 2 + 1e-9))
