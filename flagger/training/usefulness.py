"""Chooses the messages whose true labels would teach a model most.

A quick fit on the corrections so far guesses each message's label. A message is useful if that
guess is open and the model may well be wrong, and if none like it has been chosen or taught.
"""

from collections.abc import Sequence

import numpy as np
from scipy import sparse, special

from flagger.features import term_buffer
from flagger.features.dictionary import idf
from flagger.features.hashed import Hashed
from flagger.features.weighting import FIELDS_WEIGHT, SUBWORD_WEIGHT
from flagger.message import CLEAN
from flagger.model.model import Model
from flagger.training.factored import minimise_loss
from flagger.training.hashed_rows import HashedRows

_COST = 20.0
# The guess trusts the model's log odds by this much, and its verdict is this sharp at the cut.
_TRUST, _SHARPNESS = 0.5, 2.0
_SUREST_LOGIT = 15
_CANDIDATES_PER_PLACE = 25


def most_useful(
    model: Model, pool: Sequence[Hashed], taught: Sequence[tuple[Hashed, str]], most: int
) -> list[int]:
    """Return places in `pool`, the most useful first. The model must be adjustable."""
    size, cuts = len(pool), model.metadata.thresholds
    table = HashedRows.of([*pool, *(hashed for hashed, _ in taught)])
    logits = model.logits(table.scored(model), cuts)
    leads = (logits - cuts.logits(model.metadata.labels)).max(axis=1)[:size]
    guesses = _TRUST * logits.max(axis=1).clip(-_SUREST_LOGIT, _SUREST_LOGIT)
    rows = _unit_rows(table)
    known, rows = rows[size:], rows[:size]
    if taught:
        targets = np.array([label != CLEAN for _, label in taught], float)
        same = sparse.eye_array(rows.shape[1], format="csr", dtype=np.float32)
        costs = np.full(len(taught), _COST)
        weights, intercept = minimise_loss(known, same, costs, targets, guesses[size:], 1)
        guesses[:size] += rows @ weights + intercept
    has_label, gets_label = special.expit(guesses[:size]), special.expit(_SHARPNESS * leads)
    is_wrong = has_label * (1 - gets_label) + (1 - has_label) * gets_label
    merits = np.sqrt(has_label * (1 - has_label)) * is_wrong

    places = np.argsort(-merits)[: _CANDIDATES_PER_PLACE * most]
    rows, merits, order = rows[places], merits[places], []
    likeness = (rows @ known.T).toarray().max(axis=1, initial=0).clip(max=1)
    for _ in range(min(most, len(places))):
        order.append(best := int((merits * (1.001 - likeness)).argmax()))
        merits[best] = -1
        likeness = np.maximum(likeness, rows @ rows[[best]].toarray()[0]).clip(max=1)
    chosen: list[int] = places[order].tolist()
    return chosen


def _unit_rows(table: HashedRows) -> sparse.csr_array:
    """Weigh features by kind and rarity. One that only a single message has teaches nothing."""
    frequencies = np.bincount(table.counts.indices, minlength=len(table.hashes))
    scales = idf(frequencies, table.counts.shape[0]) * (frequencies > 1)
    scales[table.kinds == term_buffer.SUBWORD] *= SUBWORD_WEIGHT
    scales[table.kinds >= term_buffer.FIRST_FIELD] *= FIELDS_WEIGHT
    rows = table.counts.copy()
    rows.data *= scales[rows.indices]
    rows.eliminate_zeros()
    rows.data /= np.sqrt((rows * rows).sum(axis=1)).repeat(np.diff(rows.indptr))
    return rows
