"""Chooses how a recipe is trained on a user's corpus."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from flagger.message import SPAM
from flagger.model.file import with_id, with_metadata
from flagger.model.metadata import Source, Thresholds
from flagger.model.model import Model, scores_of, silenced
from flagger.recipes import Recipe, is_adjustable
from flagger.training.blend import scaled
from flagger.training.corpus import Corpus
from flagger.training.log_model import train_logs
from flagger.training.measures import outcome_at_cuts
from flagger.training.thresholds import false_positive_rate, upper_cut
from flagger.training.train import Trained, train


def build(
    corpus: Corpus,
    recipe: Recipe,
    rates: Mapping[str, float] = {},
    sources: Sequence[Source] = (),
    progress: Callable[[int, int], object] = lambda done, total: None,
    starter: Model | None = None,
    keeps_spam: bool = False,
) -> Trained:
    """Train a model, on top of the `starter` if the recipe allows that.

    If it `keeps_spam` and has no examples of it, it inherits the starter's.
    """
    if recipe.classifier.kind == "novelty":
        return train_logs(corpus, recipe, sources)
    if not is_adjustable(recipe.features, recipe.classifier):
        starter = None
    trained = train(corpus, recipe, rates, sources, progress, starter=starter)
    if starter and keeps_spam and SPAM not in trained.model.metadata.labels:
        return _inheriting_spam(trained, corpus, starter, false_positive_rate(SPAM, rates))
    return trained


def _inheriting_spam(trained: Trained, corpus: Corpus, starter: Model, rate: float) -> Trained:
    model, metadata, rows = trained.model, trained.model.metadata, trained.held_out_rows
    scored = starter.first_margins([corpus.messages[row] for row in rows])
    theirs = starter.unadjusted_logits(scored)
    needed = upper_cut(scores_of(theirs[~trained.held_out.labelled])[0], rate)
    cut = max(starter.metadata.thresholds.upper[SPAM], needed or 0)
    # The base and the intercept undo the model's calibration, which leaves the starter's own.
    slope, offset = metadata.calibration.slope, metadata.calibration.offset
    weights = np.pad(model.weights, ((0, 0), (0, 1)))
    model = with_metadata(
        replace(model, weights=weights, base=scaled(starter, 1 / slope)),
        labels=(*metadata.labels, SPAM),
        intercepts=(*metadata.intercepts, -offset / slope),
        thresholds=Thresholds(metadata.thresholds.upper | {SPAM: cut}, metadata.thresholds.lower),
        least_coverage=starter.metadata.least_coverage,
        inherited=(SPAM,),
    )
    metadata, logits = model.metadata, np.c_[trained.logits, theirs]
    deciding = silenced(logits, metadata.labels, metadata.inherited, metadata.thresholds)
    return trained._replace(
        model=with_id(model),
        held_out=outcome_at_cuts(metadata, deciding, [corpus.labels[row] for row in rows]),
        notes=[*trained.notes, "There are no spam examples, so spam is left to the starter."],
        logits=logits,
    )
