"""Chooses the calibration and both cuts from held-out margins."""

import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression

from flagger.message import SPAM
from flagger.model.kernel import Doubles
from flagger.model.metadata import Calibration, Thresholds
from flagger.training.fit import fit_quietly

DEFAULT_UPPER, DEFAULT_LOWER = 0.9, 0.2
TAIL_STEP = 1.2
"""In the tail of held-out log odds, a message is e times rarer for each step of this size."""
_MAX_MISSED = 0.02
_MAX_CLEAN_UNSURE = 0.1
_FEWEST_TO_CALIBRATE = 20
_FEWEST_FOR_A_CUT = 100
_MOST_DISTRUSTED = 0.004
_ORDINARY_QUANTILES = 0.1, 0.25, 0.5


def false_positive_rate(label: str, rates: Mapping[str, float]) -> float:
    """Return the share of clean messages that may get this label."""
    return rates.get(label, 0.001 if label == SPAM else 0.02)


def distrusted(margins: Doubles, labelled: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Tell which held-out examples score like an ordinary one of the other class.

    They are only taken for wrong labels if they are few. Where many do, the classes overlap.
    """
    found, highest = np.zeros(len(labelled), np.bool_), margins.max(axis=1, initial=-np.inf)
    if min(labelled.sum(), (~labelled).sum()) < _FEWEST_FOR_A_CUT:
        return found
    for side, values in (~labelled, highest), (labelled, -highest):
        most = max(2, _MOST_DISTRUSTED * side.sum())
        beyond = (side & (values > bar) for bar in np.quantile(values[~side], _ORDINARY_QUANTILES))
        found |= next((rows for rows in beyond if rows.sum() <= most), False)
    return found


def upper_cut(rivals: Doubles, rate: float) -> float | None:
    """Return the score that this share of new clean messages would pass, if enough are known."""
    if len(rivals) < _fewest_for(rate):
        return None
    # A new clean message outscores the k-th highest of n with probability k / (n + 1).
    return float(np.sort(rivals)[-max(1, int(rate * (len(rivals) + 1)))])


def level_passed(logits: Doubles, expected: float, ignored: float = 0) -> float:
    """Return the level that new log odds would pass `expected` times, besides the `ignored`."""
    if (rank := int(expected + ignored)) >= len(logits):
        return -math.inf
    return float(np.sort(logits)[-1 - rank] + TAIL_STEP * max(0, -math.log(expected)))


def _fewest_for(rate: float) -> int:
    return max(round(1 / rate), _FEWEST_FOR_A_CUT // 2)


def fit_calibration(
    margins: Doubles, truths: NDArray[np.bool_], centred: bool = False
) -> Calibration:
    """Calibrate each label. If `centred`, a margin of 0 stays a score of 0.5."""
    pairs = zip(margins.T, truths.T, strict=True)
    return Calibration.joined([_fit_line(*pair, centred) for pair in pairs])


def _fit_line(margins: Doubles, labelled: NDArray[np.bool_], centred: bool) -> tuple[float, float]:
    """Use Platt's method, whose soft targets keep the slope finite if the classes separate."""
    positives, negatives = int(labelled.sum()), int((~labelled).sum())
    if min(positives, negatives) < _FEWEST_TO_CALIBRATE:
        return 1.0, 0.0
    targets = np.where(labelled, (positives + 1) / (positives + 2), 1 / (negatives + 2))
    spread = float(margins.std()) or 1.0
    curve = fit_quietly(
        LogisticRegression(C=1e6, tol=1e-8, fit_intercept=not centred),
        np.tile(margins / spread, 2)[:, None],
        np.repeat([1, 0], len(targets)),
        np.concatenate([targets, 1 - targets]),
    )
    slope, offset = float(curve.coef_[0, 0]) / spread, float(curve.intercept_[0])
    return (round(slope, 9), round(offset, 9)) if slope > 1e-8 else (1.0, 0.0)


def fit_thresholds(
    label_scores: Doubles,
    truths: NDArray[np.bool_],
    labels: tuple[str, ...],
    rates: Mapping[str, float],
) -> tuple[Thresholds, list[str]]:
    """Return the cuts, and a note on each that had too few examples to be estimated."""
    scores, labelled = label_scores.max(axis=1, initial=0), truths.any(axis=1)
    clean = scores[~labelled]
    upper, notes = {}, []
    for index, label in enumerate(labels):
        rate = false_positive_rate(label, rates)
        cut = upper_cut(label_scores[~labelled, index], rate)
        if cut is None or truths[:, index].sum() < _FEWEST_TO_CALIBRATE:
            cut = DEFAULT_UPPER
            notes.append(
                f"Too few examples to estimate the cut for {label} (it takes {_fewest_for(rate):,} "
                f"clean and {_FEWEST_TO_CALIBRATE} labelled ones, held out): using {cut}."
            )
        upper[label] = max(0.5, cut)
    if min(len(clean), int(labelled.sum())) < _FEWEST_FOR_A_CUT:
        notes.append(
            f"Too few examples to estimate the cut for clean (it takes {_FEWEST_FOR_A_CUT} clean "
            f"and {_FEWEST_FOR_A_CUT} labelled ones, held out): using {DEFAULT_LOWER}."
        )
        return Thresholds(upper, DEFAULT_LOWER), notes
    lower = max(
        np.quantile(scores[labelled], _MAX_MISSED), np.quantile(clean, 1 - _MAX_CLEAN_UNSURE)
    )
    return Thresholds(upper, min(0.5, float(lower))), notes
