"""Measures a model on labelled data, replays its recipe in arrival order, or compares recipes."""

import itertools
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed

from flagger.config import Config
from flagger.decode.batch import Batch
from flagger.errors import DataError, FlaggerError
from flagger.message import CLEAN
from flagger.model.file import encode_model, load_model
from flagger.model.metadata import STARTER, Source, Thresholds, live_path
from flagger.model.model import Model
from flagger.recipes import Recipe
from flagger.training.build import build
from flagger.training.corpus import Corpus, read_corpus
from flagger.training.measures import Measurement
from flagger.training.train import ProgressReporter, fingerprints, require_classes

_REPLAY_STEPS = 10
_EXCERPT_CHARS = 200

_TIMED_MESSAGES = 5000


class Mistake(NamedTuple):
    """Describes a message whose score contradicts its label."""

    place: str
    label: str
    verdict: str
    score: float
    text: str


class Evaluation(NamedTuple):
    """Holds all that `flagger evaluate` reports on a model."""

    model: Model
    thresholds: Thresholds
    corpus: Corpus
    """The messages that were scored."""
    measurement: Measurement
    notes: list[str]

    def as_json(self) -> dict[str, object]:
        """Return the object that `evaluate --json` prints."""
        rates = self.measurement.rates()
        return {
            "model": self.model.metadata.id,
            "messages": len(self.corpus.messages),
            "ranking_error": self.measurement.ranking_error,
            **{name: rate.share for name, rate in rates.items()},
            "intervals": {name: rate.interval for name, rate in rates.items()},
            "labels": {n: f.as_json() for n, f in self.measurement.by_label().items()},
            "confusion": self.measurement.confusion(),
            "worst_mistakes": [mistake._asdict() for mistake in self.worst_mistakes(30)],
            "notes": self.notes,
        }

    def worst_mistakes(self, most: int) -> list[Mistake]:
        """List the messages whose label the model is surest is wrong, as it often is."""
        measurement, corpus = self.measurement, self.corpus
        wrongness = np.abs(measurement.labelled - measurement.scores)
        return [
            Mistake(
                corpus.places[row],
                corpus.labels[row],
                measurement.names[measurement.verdicts[row]],
                float(measurement.scores[row]),
                " ".join(corpus.messages[row].text.decode(errors="replace").split())[
                    :_EXCERPT_CHARS
                ],
            )
            for row in np.argsort(-wrongness, kind="stable")[:most]
            if wrongness[row] > 0.5
        ]


def evaluate(
    config: Config, sources: list[Source], by_replay: bool, reporter: ProgressReporter
) -> Evaluation:
    """Measure the live model on these sources, or `by_replay` its recipe."""
    model = load_model(live_path(config))
    corpus = read_corpus(sources, reporter.read_one)
    reporter.read_all(corpus)
    settings = config.settings.thresholds
    if by_replay:
        recipe = Recipe(model.metadata.recipe, model.metadata.features, model.metadata.classifier)
        return _replay(corpus, recipe, settings.max_false_positive_rate, reporter.fitting)
    notes = []
    if seen := np.isin(fingerprints(corpus.messages), model.fingerprints).sum():
        notes.append(f"The model was trained on {seen:,} of these messages, which flatters it.")
    thresholds = model.metadata.thresholds.overridden(settings)
    return Evaluation(model, thresholds, corpus, measure(model, corpus, thresholds), notes)


def measure(model: Model, corpus: Corpus, thresholds: Thresholds | None = None) -> Measurement:
    """Return what a model says of a corpus, beside the corpus's own labels."""
    if not corpus.messages:
        raise DataError("there are no labelled messages to measure on")
    prediction = model.predict(Batch.of(corpus.messages), thresholds)
    return Measurement.of(prediction, model.metadata.labels, corpus.labels)


def _replay(
    corpus: Corpus,
    recipe: Recipe,
    rates: Mapping[str, float],
    progress: Callable[[int, int], object],
) -> Evaluation:
    """Score each tenth of the messages with a model trained on all that arrived before it."""
    order = _arrival_order(corpus)
    labels = [label for label in corpus.sizes() if label != CLEAN]
    bounds = np.unique(np.linspace(0, len(order), _REPLAY_STEPS + 1).astype(int))[1:].tolist()
    scored: list[int] = []
    parts, starter = [], load_model(STARTER)
    for step, (start, end) in enumerate(itertools.pairwise(bounds)):
        progress(step, len(bounds) - 1)
        past = corpus.select(order[:start])
        if CLEAN in past.sizes() and len(past.sizes()) > 1:
            model = build(past, recipe, rates, starter=starter).model
            later = corpus.select(order[start:end])
            prediction = model.predict(Batch.of(later.messages))
            parts.append(Measurement.of(prediction, model.metadata.labels, later.labels, labels))
            scored += order[start:end]
    if not parts:
        raise DataError("in arrival order, no message comes after both clean and labelled ones")
    columns = zip(*(part[1:] for part in parts), strict=True)
    measurement = Measurement(parts[0].names, *map(np.concatenate, columns))
    note = f"Replayed in arrival order with {len(parts)} models; the last is the one named."
    return Evaluation(model, model.metadata.thresholds, corpus.select(scored), measurement, [note])


def _arrival_order(corpus: Corpus) -> list[int]:
    """Order files by modification time, and rows as they stand. `Date` is the sender's word."""
    files = [
        place if os.path.exists(place) else place.rpartition(":")[0] for place in corpus.places
    ]
    times = {file: os.stat(file).st_mtime_ns for file in set(files)}
    return sorted(range(len(files)), key=lambda row: times[files[row]])


class RecipeResult(NamedTuple):
    """Holds one recipe's held-out figures, or the error that kept it from training."""

    recipe: str
    accuracy: float | None = None
    ranking_error: float | None = None
    messages_per_second: float | None = None
    model_bytes: int | None = None
    error: str | None = None


def compare(corpus: Corpus, recipes: Sequence[Recipe], workers: int) -> Iterator[RecipeResult]:
    """Cross-validate recipes side by side in worker processes, and yield the results in order."""
    require_classes(corpus.sizes())
    parallel = Parallel(min(workers, len(recipes)), return_as="generator")
    results: Iterator[RecipeResult] = parallel(
        delayed(_cross_validate)(corpus, recipe) for recipe in recipes
    )
    return results


def _cross_validate(corpus: Corpus, recipe: Recipe) -> RecipeResult:
    try:
        model, held_out, *_ = build(corpus, recipe, starter=load_model(STARTER))
    except FlaggerError as error:
        return RecipeResult(recipe.name, error=str(error))
    batch = Batch.of(corpus.messages[:: len(corpus.messages) // _TIMED_MESSAGES + 1])
    model.predict(Batch.of(corpus.messages[:1]))
    # Processor time, which the other workers do not disturb.
    start = time.thread_time()
    model.predict(batch)
    rate = batch.size / max(time.thread_time() - start, 1e-9)
    accuracy = held_out.rates()["accuracy"].share
    return RecipeResult(
        recipe.name, accuracy, held_out.ranking_error, rate, len(encode_model(model))
    )
