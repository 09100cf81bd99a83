"""The gate: reasons not to let a new model replace the live one."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from flagger.decode.batch import Batch
from flagger.decode.spans import Ints
from flagger.message import CLEAN, FIXED_VERDICTS
from flagger.model.kernel import Doubles
from flagger.model.metadata import NEVER
from flagger.model.model import Model
from flagger.state.traffic import Sampled
from flagger.training.adjust import hashed_sample
from flagger.training.corpus import Corpus
from flagger.training.hashed_rows import HashedRows
from flagger.training.measures import Measurement, measure_at_cuts, ranking_error
from flagger.training.train import Trained, fingerprints

_LEAST_SHARE_OF_DATA = 0.5
# The starter may do worse than chance on honest labels.
_FAR_WORSE_THAN_CHANCE, _FAR_WORSE_FOR_THE_STARTER = 75.0, 90.0
_FEWEST_TO_COMPARE = 10
_FEWEST_CLEAN, _MOST_LABELLED_PER_CLEAN = 20, 2
_RESAMPLES = 200
_MOST_COMPARED = 5000
# What a point of false alarms is worth in points caught. Between the two, it is a matter of taste.
_FALSE_ALARM_COSTS = 5, 25
# The new model's figures come from four fifths of its data, so it gets some slack.
_SLACK = 0.03
_FEWEST_SAMPLED = 20
_SHARE_KEPT = 0.9
_MOST_NEWLY_LABELLED, _MOST_UNLABELLED = 0.5, 0.25


class Comparison(NamedTuple):
    """Says how the new model differs from the live one."""

    figures: str
    """The figures are a clause, for people to read."""
    is_worse: bool
    has_fewer_false_alarms: bool = False
    is_better: bool = False
    """Like `is_worse`, this is only said where both classes could be compared."""


def objections_to_data(live: Model, corpus: Corpus) -> Iterator[str]:
    """Yield the reasons to refuse a corpus that can be seen before training."""
    sizes, metadata = corpus.sizes(), live.metadata
    for name, total in () if metadata.rests_on_starter else metadata.examples.items():
        # Stored examples go only when a user has them forgotten.
        if not (before := total - metadata.learned.get(name, 0)):
            continue
        if name not in sizes:
            yield f"the live model learned from {before:,} {name} examples, and now there are none"
        elif sizes[name] < _LEAST_SHARE_OF_DATA * before:
            yield f"sharply less data: {sizes[name]:,} {name} examples, down from {before:,}"
    clean = sizes.get(CLEAN, 0)
    if 0 < clean < _FEWEST_CLEAN and len(corpus.labels) - clean > _MOST_LABELLED_PER_CLEAN * clean:
        yield (
            f"{clean} clean examples among {len(corpus.labels):,} cannot show what is ordinary; "
            "add more, or teach these with `flagger learn`"
        )
    known = [row for row, label in enumerate(corpus.labels) if label in metadata.examples]
    rows = known[:: len(known) // _MOST_COMPARED + 1]
    labelled = np.array([corpus.labels[row] != CLEAN for row in rows], np.bool_)
    if metadata.rests_on_starter and min(labelled.sum(), (~labelled).sum()) < _FEWEST_TO_COMPARE:
        return
    scores = live.predict(Batch.of([corpus.messages[row] for row in rows])).scores
    worst = _FAR_WORSE_FOR_THE_STARTER if metadata.rests_on_starter else _FAR_WORSE_THAN_CHANCE
    if (error := ranking_error(scores, labelled) or 0) > worst:
        yield (
            f"the labels look swapped: the live model ranks this data with an error of "
            f"{error:.1f}, where chance is 50"
        )


def compare_held_out(
    live: Model, new: Model, corpus: Corpus, trained: Trained
) -> Comparison | None:
    """Compare verdicts and ranking on examples that neither was fitted on, if there are enough."""
    seen = np.isin(fingerprints(corpus.messages), live.fingerprints)
    fresh = np.flatnonzero(~np.isin(trained.groups, trained.groups[seen])[trained.held_out_rows])
    fresh = fresh[:: len(fresh) // _MOST_COMPARED + 1]
    labelled = trained.held_out.labelled[fresh]
    if (~labelled).sum() < _FEWEST_TO_COMPARE:
        return None
    examples = corpus.select(trained.held_out_rows[fresh].tolist())
    ours, theirs = (
        _by_whole_texts(new, examples, trained.logits[fresh]),
        _by_whole_texts(live, examples),
    )
    has_both = int(labelled.sum()) >= _FEWEST_TO_COMPARE

    def summary(measurement: Measurement) -> str:
        caught, false = (
            measurement.got_label[labelled].sum(),
            measurement.got_label[~labelled].sum(),
        )
        ranking = f" (ranking error {measurement.ranking_error:.3g})" if has_both else ""
        return f"{caught:,} and {false:,}{ranking}"

    figures = (
        f"of {labelled.sum():,} labelled and {(~labelled).sum():,} clean examples that neither was "
        f"fitted on, the new model labels {summary(ours)}, and the live one {summary(theirs)}"
    )
    saved = theirs.got_label[~labelled].sum() - ours.got_label[~labelled].sum()
    return Comparison(
        figures,
        has_both and _is_clearly_worse(ours, theirs),
        int(saved) >= _FEWEST_TO_COMPARE,
        has_both and _is_clearly_worse(theirs, ours),
    )


def _by_whole_texts(model: Model, examples: Corpus, logits: Doubles | None = None) -> Measurement:
    """Measure a model with its adjustment, by the examples' held-out log odds if they are given."""
    scored = model.first_margins(examples.messages)
    unadjusted = model.unadjusted_logits(scored)
    if logits is not None:
        unadjusted[:, : logits.shape[1]] = logits
    deciding = model.logits(scored, model.metadata.thresholds, unadjusted)
    return measure_at_cuts(model.metadata, deciding, examples.labels)


def _is_clearly_worse(ours: Measurement, theirs: Measurement) -> bool:
    labelled = ours.labelled
    more_labels = ours.got_label.astype(int) - theirs.got_label

    def extra_cost(rows: Ints) -> float:
        clean, rest = (more_labels[rows[labelled[rows] == side]] for side in (False, True))
        false_alarms, catches = (each.sum() / max(len(each), 1) for each in (clean, rest))
        return float(min(cost * false_alarms for cost in _FALSE_ALARM_COSTS) - catches)

    def errors(rows: Ints) -> list[float]:
        return [ranking_error(each.scores[rows], labelled[rows]) or 0 for each in (ours, theirs)]

    size = len(labelled)
    samples = np.random.default_rng(0).integers(size, size=(_RESAMPLES, size))
    if np.quantile(list(map(extra_cost, samples)), 0.05) > _SLACK:
        return True
    our_error, their_error = errors(np.arange(size))
    if our_error <= 1.25 * their_error + 0.25:
        return False
    return bool(np.mean([new > old for new, old in map(errors, samples)]) >= 0.95)


def compare_on_traffic(
    live: Model, new: Model, sample: Sequence[Sampled], on_examples: Comparison | None
) -> Comparison | None:
    """Count the verdicts that would change among sampled messages that nobody corrected."""
    if len(sample) < _FEWEST_SAMPLED or not (
        live.metadata.is_adjustable and new.metadata.is_adjustable
    ):
        return None
    table = HashedRows.of(hashed_sample(sample))
    before, after = table.verdicts(live), table.verdicts(new)
    had_label, has_label = (~np.isin(verdicts, FIXED_VERDICTS) for verdicts in (before, after))
    lost, was_clean = (had_label & ~has_label).sum(), before == CLEAN
    # A new label is meant to change verdicts.
    flooded = (was_clean & np.isin(after, live.metadata.labels)).sum()
    floods = flooded > max(_MOST_NEWLY_LABELLED * was_clean.sum(), _FEWEST_SAMPLED)
    dries_up = lost > max(_MOST_UNLABELLED * had_label.sum(), _FEWEST_TO_COMPARE)
    # The starter's labels may well be false alarms. So may a model's, if new examples say so.
    dries_up &= not live.metadata.rests_on_starter
    if on_examples and _only_adds_examples(live, new):
        floods &= not on_examples.is_better
        dries_up &= not on_examples.has_fewer_false_alarms
    # An adjustment has a limit of its own, which is its caution.
    is_refitted = (new.metadata.foundation or new.metadata.id) != (
        live.metadata.foundation or live.metadata.id
    )
    figures = (
        f"of {len(sample):,} recent messages, the new model labels "
        f"{(has_label & ~had_label).sum():,} that the live one does not, and no longer labels "
        f"{lost:,} of {had_label.sum():,}"
    )
    return Comparison(figures, is_refitted and bool(floods or dries_up))


def _only_adds_examples(live: Model, new: Model) -> bool:
    kept = np.isin(live.fingerprints, new.fingerprints).sum()
    return bool(kept > _SHARE_KEPT * len(live.fingerprints))


def labels_held_back(live: Model, new: Model) -> list[str]:
    """Return the labels that corrections give in the live model, and could not in the new one."""
    before = dict(zip(live.metadata.labels, live.metadata.cautions, strict=False))
    return [
        label
        for label, caution in zip(new.metadata.labels, new.metadata.cautions, strict=False)
        if caution.to_label == NEVER
        and live.metadata.is_adjustable
        and label in live.metadata.learned
        and (label not in before or before[label].to_label < NEVER)
    ]
