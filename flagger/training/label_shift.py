"""Fits what corrections add to one label's log odds, and measures how far that can be trusted.

Corrections are mistakes, and no sample of the traffic. So the model's log odds stay as a fixed
offset, there is no intercept, and anchors (sampled traffic, held-out examples) show what is
ordinary. docs/learning.md explains the steps.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, special, stats

from flagger.decode.spans import Ints
from flagger.features.dictionary import idf
from flagger.model.kernel import Doubles
from flagger.model.metadata import NEVER, Caution
from flagger.training.factored import log_loss, minimise_loss
from flagger.training.thresholds import level_passed

Mask = NDArray[np.bool_]

CORRECTION, TRAFFIC, SOURCE = range(3)
"""Where a row comes from."""
ENOUGH_KNOWN = 50
"""With fewer known messages of a class, too little can be said of the others."""
KNOWLEDGE = np.array([1, 1, 0.1])
"""What a row of each origin counts for there. A small source may be nothing like the traffic."""

_FOLDS = 3
_COST = 2000
_ANCHOR_WEIGHT, _OWN_VERDICT_WEIGHT = 0.4, 0.05
_LEAST_CONTRAST = 0.5
_RANKING_COST = 30
_FEWEST_TO_RANK = 6
# How unlikely it must be that corrections rank above the uncorrected traffic by chance.
_SIGNIFICANCE = 2e-4
_MOST_HIDDEN_PER_CORRECTION = 6
_HIDDEN_SHARE_TO_LABEL = 0.5
_MOST_SLIPS, _LEAST_ALIKE = 15, 0.05
_TRAFFIC_RATES = 0.003, 0.01
_SHARES = np.linspace(0, 1, 21)
# With nothing to hold ordinary messages in place, the whole shift would make most of them unsure.
_BLIND_SHARE = 0.5
_MOST_LOST = 0.01


class ShiftProblem(NamedTuple):
    """Holds the rows that one label's shift is fitted on."""

    rows: sparse.csr_array
    importance: Doubles
    """Each column's importance follows from its kind of term."""
    origins: Ints
    leads: Doubles
    """How far the log odds are above the label's cut, without any correction."""
    has_label: Mask
    """A row has the label if its user said so, or for traffic, if the uncorrected verdict did."""
    cut: float
    """The label's cut is in log odds."""

    @property
    def is_calibrated(self) -> bool:
        """Tell whether the log odds were fitted to this user's own examples of the label."""
        return bool((self.has_label & (self.origins == SOURCE)).any())


def fit_shift(problem: ShiftProblem, rate: float) -> tuple[Doubles, Caution]:
    """Return each column's weight and the caution. `rate` is the label's false-positive rate."""
    _, _, origins, leads, has_label, _ = problem
    is_correction = origins == CORRECTION
    fold_of = np.arange(len(leads)) % _FOLDS
    misses = _hidden_misses(problem, fold_of)
    hidden = misses | _hidden_false_alarms(problem, fold_of)
    # Corrections that are no mistakes, as from a whole folder, can be held out if there are many.
    is_held_out, agrees = ~is_correction, is_correction & ((leads > 0) == has_label)
    for side in agrees & has_label, agrees & ~has_label:
        is_held_out |= side & (side.sum() >= ENOUGH_KNOWN)
    can_shrink = problem.is_calibrated and is_correction.sum() >= ENOUGH_KNOWN
    is_folded = is_held_out | can_shrink
    folds = [is_folded & (fold_of == fold) for fold in range(_FOLDS if is_folded.any() else 1)]
    weights, shifts = np.zeros(problem.rows.shape[1]), np.zeros(len(leads))
    for fold in folds:
        fitted = _fit(problem, ~fold & ~hidden)
        shifts[fold] = (problem.rows @ fitted)[fold]
        weights += fitted / len(folds)
    share = _useful_share(problem, shifts, ~hidden) if can_shrink else 1
    if KNOWLEDGE[origins[~has_label]].sum() < ENOUGH_KNOWN:
        share *= _BLIND_SHARE
    after = leads + share * shifts
    to_label = _caution_to_label(problem, after, is_held_out, int(misses.sum()), rate)
    to_unlabel = _caution_to_unlabel(problem, after, is_held_out, hidden, to_label)
    return share * weights, Caution(round(to_label, 4), round(to_unlabel, 4))


def _caution_to_label(
    problem: ShiftProblem, after: Doubles, is_held_out: Mask, misses: int, rate: float
) -> float:
    """Return `Caution.to_label`. `after` holds the held-out rows' leads with the shift added."""
    _, _, origins, leads, has_label, _ = problem
    if not (has_label & (origins == CORRECTION)).any():
        return NEVER
    needed = []
    for group, allowed, missed in (
        (origins != SOURCE, float(np.clip(rate, *_TRAFFIC_RATES)), misses),
        (origins == SOURCE, rate, 0),
    ):
        known = group & is_held_out & ~has_label & (leads <= 0)
        if KNOWLEDGE[origins[known]].sum() >= ENOUGH_KNOWN:
            expected = allowed * max(known.sum() - missed, 1)
            needed.append(_margin_over(after[known], expected, _HIDDEN_SHARE_TO_LABEL * missed))
    return max(needed, default=NEVER)


def _caution_to_unlabel(
    problem: ShiftProblem, after: Doubles, is_held_out: Mask, hidden: Mask, to_label: float
) -> float:
    _, _, origins, leads, has_label, _ = problem
    caught = is_held_out & has_label
    was_rescued = ((origins == CORRECTION) & ~has_label & (leads > 0)).any()
    if not was_rescued or KNOWLEDGE[origins[caught]].sum() < ENOUGH_KNOWN:
        return NEVER
    gained = (after[caught & (leads <= 0)] > to_label).sum()
    expected = _MOST_LOST * caught.sum() + gained / 2
    return _margin_over(-after[caught & (leads > 0) & ~hidden], expected, 0)


def _useful_share(problem: ShiftProblem, shifts: Doubles, used: Mask) -> float:
    """Return how much of the held-out shifts helps. With noisy labels, most of them is noise."""
    # Uncorrected verdicts are left out, since they would only ever agree with the model.
    used = used & (problem.origins != TRAFFIC)
    logits, targets = problem.leads[used] + problem.cut, problem.has_label[used].astype(float)
    losses = [log_loss(logits + share * shifts[used], targets).sum() for share in _SHARES]
    return float(_SHARES[np.argmin(losses)])


def _margin_over(values: Doubles, expected: float, ignored: float) -> float:
    return max(0.0, level_passed(values, expected, ignored))


def _hidden_misses(problem: ShiftProblem, fold_of: Ints) -> Mask:
    """Find the uncorrected traffic that is probably missed too: few users correct every miss.

    Corrected misses are a random share of all misses. So about as many uncorrected ones rank
    below the median held-out correction as above it, where there is little else.
    """
    _, _, origins, leads, has_label, _ = problem
    corrected = np.flatnonzero((origins == CORRECTION) & has_label & (leads <= 0))
    pool = np.flatnonzero((origins == TRAFFIC) & ~has_label)
    hidden = np.zeros(len(leads), np.bool_)
    if min(len(corrected), len(pool)) < _FEWEST_TO_RANK:
        return hidden
    ranks = _held_out_ranks(problem, fold_of, ~hidden)
    # Wrong corrections look like any other message, and must not make half the traffic suspect.
    if stats.mannwhitneyu(ranks[corrected], ranks[pool], alternative="greater")[1] < _SIGNIFICANCE:
        above = (ranks[pool] >= np.median(ranks[corrected])).sum()
        most = min(_MOST_HIDDEN_PER_CORRECTION, len(corrected) / _FEWEST_TO_RANK) * len(corrected)
        count = np.clip(2 * (above - math.sqrt(above + 1)), 0, min(most, len(pool) / 2))
        hidden[pool[np.argsort(-ranks[pool])[: int(count)]]] = True
    return hidden


def _hidden_false_alarms(problem: ShiftProblem, fold_of: Ints) -> Mask:
    """Find the labelled traffic most like the rescues, once those are too many to be slips."""
    _, _, origins, leads, has_label, _ = problem
    rescued = (origins == CORRECTION) & ~has_label & (leads > 0)
    pool = (origins == TRAFFIC) & has_label
    hidden = np.zeros(len(leads), np.bool_)
    each = min((rescued.sum() - _MOST_SLIPS) / _FEWEST_TO_RANK, _MOST_HIDDEN_PER_CORRECTION)
    if each > 0 and pool.any():
        rivals = rescued | (has_label & (origins != CORRECTION))
        ranks = _held_out_ranks(problem._replace(has_label=rescued), fold_of, rivals)
        alike = np.flatnonzero(pool & (ranks >= np.quantile(ranks[rescued], _LEAST_ALIKE)))
        hidden[alike[np.argsort(-ranks[alike])[: int(each * rescued.sum())]]] = True
    return hidden


def _held_out_ranks(problem: ShiftProblem, fold_of: Ints, compared: Mask) -> Doubles:
    """Rate how much each row resembles those with the label. This ranks better with no offsets."""
    ranks = np.zeros(len(fold_of))
    for fold in range(_FOLDS):
        used = compared & (fold_of != fold)
        has_label = problem.has_label[used]
        balance = max(has_label.sum(), 1) / max((~has_label).sum(), 1)
        data = _RANKING_COST * np.where(has_label, 1, balance), has_label.astype(float)
        weights, intercept = _solve(problem.rows[used], _scales(problem, used)[0], *data, 0, 1)
        ranks[fold_of == fold] = (problem.rows @ weights + intercept)[fold_of == fold]
    return ranks


def _fit(problem: ShiftProblem, used: Mask) -> Doubles:
    _, _, origins, leads, has_label, _ = problem
    scales, contrast = _scales(problem, used)
    is_own_verdict = (origins == TRAFFIC) & has_label & (leads <= 0)
    kinds = [origins == CORRECTION, is_own_verdict]
    costs = _COST * np.select(kinds, [1, _OWN_VERDICT_WEIGHT], _ANCHOR_WEIGHT)
    # The starter's log odds mean little here, so its mistakes are taught to pass the cut.
    offsets = leads + problem.cut * problem.is_calibrated
    # The sources have been learned already, and only have to stay where they are.
    targets = np.where(origins == SOURCE, special.expit(offsets), has_label)
    data = costs[used], targets[used], offsets[used]
    return _solve(problem.rows[used], scales * contrast, *data, 0)[0]


def _scales(problem: ShiftProblem, used: Mask) -> tuple[Doubles, Doubles]:
    """Return each column's scale by kind and rarity, and how differently the two sides use it."""
    rows, importance, origins, _, has_label, _ = problem
    groups = used[:, None] & np.c_[has_label, ~has_label, origins == CORRECTION]
    present = sparse.csr_array((np.ones_like(rows.data), rows.indices, rows.indptr), rows.shape)
    with_label, without, taught = (present.T @ groups.astype(np.float32)).T
    size = int(used.sum())
    rarity = idf(with_label + without, size) / idf(np.zeros(1, int), size)
    share = np.clip(groups[:, 0].sum() / max(size, 1), 0.02, 0.98)
    contrast = np.abs(np.log1p(with_label / share) - np.log1p(without / (1 - share)))
    return importance * rarity * (taught > 0), (contrast + _LEAST_CONTRAST) / (1 + _LEAST_CONTRAST)


def _solve(
    rows: sparse.csr_array,
    scales: Doubles,
    costs: Doubles,
    targets: Doubles,
    offsets: Doubles | float,
    intercept_scaling: float,
) -> tuple[Doubles, float]:
    parts = sparse.diags_array(scales.astype(np.float32), format="csr")
    weights, intercept = minimise_loss(rows, parts, costs, targets, offsets, intercept_scaling)
    return weights * scales, intercept
