"""Trains any recipe on a user's corpus: on top of the starter, alone, or as a model of logs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from flagger.decode.batch import Batch
from flagger.errors import DataError
from flagger.features.dictionary import Dictionary
from flagger.features.tokeniser import Tokeniser
from flagger.message import CLEAN, FLAGGED, Message
from flagger.model.decision import probabilities
from flagger.model.file import with_id, with_metadata
from flagger.model.metadata import Calibration, ModelMetadata, Source, Thresholds
from flagger.model.model import Model
from flagger.model.remembered import Remembered
from flagger.recipes import Recipe, is_adjustable
from flagger.training.blend import as_base
from flagger.training.corpus import LEARNED, Corpus
from flagger.training.labelling import with_labels
from flagger.training.measures import measure_at_cuts
from flagger.training.thresholds import DEFAULT_LOWER, DEFAULT_UPPER, false_positive_rate, upper_cut
from flagger.training.train import Trained, fingerprints, train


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


def train_logs(corpus: Corpus, recipe: Recipe, sources: Sequence[Source]) -> Trained:
    """Remember the kinds of line in a corpus, and fit a classifier too if some have labels."""
    corpus = Corpus(corpus.messages, corpus.rarest_labels(), corpus.places)
    tokeniser = Tokeniser.of(recipe.features)
    templates = tokeniser.readings(Batch.of(corpus.messages)).texts
    # One line of each kind and label: a chatty service must not outweigh the others.
    corrected = {templates.item(n) for n, place in enumerate(corpus.places) if place == LEARNED}
    kinds = {
        (templates.item(row), label): row
        for row, label in enumerate(corpus.labels)
        if corpus.places[row] == LEARNED or templates.item(row) not in corrected
    }
    remaining = {label for _, label in kinds}
    sizes = {name: size for name, size in corpus.sizes().items() if name in remaining}
    if CLEAN not in sizes:
        raise DataError("there are no normal lines; name some, as in clean=quiet-week.log")
    labels = tuple(sizes)[1:] or (FLAGGED,)
    if len(sizes) > 1:
        logistic = recipe.with_settings({"kind": "logistic"})
        model = train(corpus.select(list(kinds.values())), logistic).model
    else:
        model = _without_weights(recipe, tokeniser)
    metadata = msgspec.structs.replace(
        model.metadata,
        classifier=recipe.classifier,
        calibration=Calibration(),
        labels_compete=True,
        thresholds=Thresholds(dict.fromkeys(labels, DEFAULT_UPPER), DEFAULT_LOWER),
        examples=sizes,
        sources=tuple(sources),
    )
    classes = np.array([list(sizes).index(label) for _, label in kinds])
    remembered = Remembered.of([Message(template) for template, _ in kinds], classes)
    checksums = np.unique(fingerprints(corpus.messages))
    model = with_id(
        replace(model, metadata=metadata, remembered=remembered, fingerprints=checksums)
    )
    nothing = classes[:0]
    note = f"Learned {len(kinds):,} kinds of line. `flagger evaluate` on later lines measures it."
    measurement = measure_at_cuts(model.metadata, np.zeros((0, len(labels))), [])
    return Trained(model, measurement, nothing, np.arange(len(corpus.labels)), [note])


def _without_weights(recipe: Recipe, tokeniser: Tokeniser) -> Model:
    metadata = ModelMetadata(
        recipe=recipe.name,
        features=recipe.features,
        classifier=recipe.classifier,
        labels=(FLAGGED,),
        intercepts=(0.0,),
        calibration=Calibration(),
        thresholds=Thresholds({}, 0),
    )
    counts, numbers = np.zeros(0, np.int32), np.zeros(0, np.float32)
    dictionary = Dictionary.spelled(np.zeros(0, np.uint8), "", np.zeros(0, np.int64))
    arrays = counts, counts, numbers, numbers, numbers.reshape(0, 1), np.zeros(0, np.uint32)
    return Model(metadata, tokeniser.alphabet, dictionary, *arrays)
