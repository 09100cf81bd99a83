"""Lets a user's model build on the starter, as far as the starter suits the user's examples."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy import optimize

from flagger.decode.spans import Ints
from flagger.message import Message
from flagger.model.kernel import Doubles
from flagger.model.model import Model
from flagger.training.factored import log_loss

HELD_OUT_UNIT = 1 / 8

_FEWEST_TO_WEIGH, _ENOUGH_TO_REGRESS = 10, 100
_USUAL_WEIGHT, _HIGHEST_WEIGHT = 0.5, 2.0
_CLEAR_LEAD = 2.0
# With less between the classes, the starter tells them apart by accident, as it may log lines.
_LEAST_GAP = 1.0
# A small set is narrower than what will come, so its own folds understate the starter's help.
_SIZES, _LEAST_WEIGHTS = (1000, 5000), (0.4, 0)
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
    theirs: Mapping[str, Doubles],
    held_out: Ints,
    ours: Doubles,
    truths: NDArray[np.bool_],
    labels: Sequence[str],
) -> dict[str, tuple[str, float]]:
    """Return the starter's label that helps each of ours most, with its weight, if any helps.

    So `toxic` may build on `flagged`. `ours` holds the margins of the `held_out` rows only.
    """
    weights = {}
    for label, own, has_label in zip(labels, ours.T, truths.T, strict=True):
        source, weight, labelled = label, 0.0, has_label[held_out]
        if (fewest := min(labelled.sum(), (~labelled).sum())) >= _FEWEST_TO_WEIGH:
            source = max(theirs, key=lambda name: _separation(theirs[name], has_label))
            weigh = _best_weight if fewest >= _ENOUGH_TO_REGRESS else _weight_by_evidence
            logits = theirs[source]
            if logits[has_label].mean() - logits[~has_label].mean() > _LEAST_GAP:
                least = float(np.interp(len(has_label), _SIZES, _LEAST_WEIGHTS))
                weight = max(weigh(logits[held_out], own, labelled), least)
        elif label in theirs:
            logits = theirs[label]
            # Too few to weigh it by, but enough to see whether it contradicts the user.
            contradicts = logits[has_label].mean() + _CLEAR_LEAD < logits[~has_label].mean()
            weight = 0 if contradicts else _USUAL_WEIGHT
        if weight:
            weights[label] = source, round(weight, 3)
    return weights


def _weight_by_evidence(theirs: Doubles, ours: Doubles, labelled: NDArray[np.bool_]) -> float:
    ratio = _evidence(theirs, labelled) / max(_evidence(ours, labelled), 1e-9)
    return float(np.clip(ratio, 0, _HIGHEST_WEIGHT))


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
