"""Trains any recipe on a user's corpus: on top of the starter, alone, or as a model of logs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from flagger.model.decision import probabilities
from flagger.model.file import with_id, with_metadata
from flagger.model.metadata import Source, Thresholds
from flagger.model.model import Model
from flagger.recipes import Recipe, is_adjustable
from flagger.training.blend import as_base
from flagger.training.corpus import Corpus
from flagger.training.labelling import with_labels
from flagger.training.logs import train_logs
from flagger.training.measures import measure_at_cuts
from flagger.training.thresholds import false_positive_rate, upper_cut
from flagger.training.train import Trained, train


def build(
    corpus: Corpus,
    recipe: Recipe,
    rates: Mapping[str, float] = {},
    sources: Sequence[Source] = (),
    progress: Callable[[int, int], object] = lambda done, total: None,
    starter: Model | None = None,
    keeps: Collection[str] = (),
) -> Trained:
    """Train a model, on top of the `starter` if the recipe allows that.

    Of the starter's labels that it `keeps`, it inherits those that it has no examples of.
    """
    if recipe.classifier.kind == "novelty":
        return train_logs(corpus, recipe, sources)
    if not is_adjustable(recipe.features, recipe.classifier):
        starter = None
    trained = train(corpus, recipe, rates, sources, progress, starter=starter)
    for label in starter.metadata.labels if starter else ():
        if starter and label in keeps and label not in trained.model.metadata.labels:
            trained = _inheriting(
                label, trained, corpus, starter, false_positive_rate(label, rates)
            )
    return trained


def _inheriting(
    label: str, trained: Trained, corpus: Corpus, starter: Model, rate: float
) -> Trained:
    metadata, rows = trained.model.metadata, trained.held_out_rows
    scored = starter.first_margins([corpus.messages[row] for row in rows])
    theirs = starter.unadjusted_logits(scored)[:, starter.metadata.labels.index(label)]
    needed = upper_cut(probabilities(theirs[~trained.held_out.labelled]), rate)
    cuts, cut = metadata.thresholds, max(starter.metadata.thresholds.upper[label], needed or 0)
    model = with_metadata(
        replace(with_labels(trained.model, [*metadata.labels, label]), base=as_base(starter)),
        intercepts=(*metadata.intercepts, 0.0),
        thresholds=Thresholds(cuts.upper | {label: cut}, cuts.lower, cuts.priority),
        base_weights=(metadata.base_weights or {}) | {label: (label, 1.0)},
        long_texts=metadata.long_texts | {label: starter.metadata.long_texts[label]},
        least_coverage=starter.metadata.least_coverage,
        least_foreign_logit=starter.metadata.least_foreign_logit,
        inherited=(*metadata.inherited, label),
    )
    logits = np.c_[trained.logits, theirs]
    return trained._replace(
        model=with_id(model),
        held_out=measure_at_cuts(model.metadata, logits, [corpus.labels[row] for row in rows]),
        notes=[
            *trained.notes,
            f"There are no {label} examples, so {label} is left to the starter.",
        ],
        logits=logits,
    )
