"""The `logs` recipe: the kinds of line that were seen, and a classifier if there are labels."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec
import numpy as np

from flagger.decode.batch import Batch
from flagger.errors import DataError
from flagger.features.dictionary import Dictionary
from flagger.features.tokeniser import Tokeniser
from flagger.message import CLEAN, Message
from flagger.model.file import with_id
from flagger.model.metadata import Calibration, ModelMetadata, Source, Thresholds
from flagger.model.model import Model
from flagger.model.remembered import Remembered
from flagger.recipes import Recipe
from flagger.training import train as linear
from flagger.training.corpus import LEARNED, Corpus
from flagger.training.measures import Measurement
from flagger.training.thresholds import DEFAULT_LOWER, DEFAULT_UPPER


def train_logs(corpus: Corpus, recipe: Recipe, sources: Sequence[Source]) -> linear.Trained:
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
    labels = tuple(sizes)[1:] or ("flagged",)
    if len(sizes) > 1:
        logistic = recipe.with_settings({"kind": "logistic"})
        model = linear.train(corpus.select(list(kinds.values())), logistic).model
    else:
        model = _without_weights(recipe, tokeniser)
    metadata = msgspec.structs.replace(
        model.metadata,
        classifier=recipe.classifier,
        calibration=Calibration(),
        thresholds=Thresholds(dict.fromkeys(labels, DEFAULT_UPPER), DEFAULT_LOWER),
        examples=sizes,
        sources=tuple(sources),
    )
    classes = np.array([list(sizes).index(label) for _, label in kinds])
    remembered = Remembered.of([Message(template) for template, _ in kinds], classes)
    checksums = np.unique(linear.fingerprints(corpus.messages))
    model = with_id(
        replace(model, metadata=metadata, remembered=remembered, fingerprints=checksums)
    )
    nothing = classes[:0]
    note = f"Learned {len(kinds):,} kinds of line. `flagger evaluate` on later lines measures it."
    outcome = Measurement(model.verdicts, nothing, nothing, np.zeros(0))
    return linear.Trained(model, outcome, nothing, np.arange(len(corpus.labels)), [note])


def _without_weights(recipe: Recipe, tokeniser: Tokeniser) -> Model:
    metadata = ModelMetadata(
        recipe=recipe.name,
        features=recipe.features,
        classifier=recipe.classifier,
        labels=("flagged",),
        intercepts=(0.0,),
        calibration=Calibration(),
        thresholds=Thresholds({}, 0),
    )
    counts, numbers = np.zeros(0, np.int32), np.zeros(0, np.float32)
    dictionary = Dictionary.spelled(np.zeros(0, np.uint8), "", np.zeros(0, np.int64))
    arrays = counts, counts, numbers, numbers, numbers.reshape(0, 1), np.zeros(0, np.uint32)
    return Model(metadata, tokeniser.alphabet, dictionary, *arrays)
