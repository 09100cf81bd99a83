"""Measures a model on labelled data, or replays a recipe over it in arrival order."""

import itertools
import os
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from flagger.config import Config
from flagger.decode.batch import Batch
from flagger.errors import DataError
from flagger.message import CLEAN, FIXED_VERDICTS
from flagger.model.file import load_model
from flagger.model.metadata import STARTER, Source, Thresholds, live_path
from flagger.model.model import Model
from flagger.recipes import Recipe
from flagger.training.audience import ProgressReporter
from flagger.training.build import build
from flagger.training.corpus import Corpus, read_corpus
from flagger.training.measures import Measurement
from flagger.training.train import fingerprints

_REPLAY_STEPS = 10
_EXCERPT_CHARS = 200


class Mistake(NamedTuple):
    place: str
    label: str
    verdict: str
    score: float
    text: str


class Evaluation(NamedTuple):
    model: Model
    thresholds: Thresholds
    corpus: Corpus
    """The messages that were scored."""
    outcome: Measurement
    notes: list[str]

    def as_json(self) -> dict[str, object]:
        rates = self.outcome.rates()
        return {
            "model": self.model.metadata.id,
            "messages": len(self.corpus.messages),
            "ranking_error": self.outcome.ranking_error,
            **{name: rate.share for name, rate in rates.items()},
            "intervals": {name: rate.interval for name, rate in rates.items()},
            "confusion": self.outcome.confusion(),
            "worst_mistakes": [mistake._asdict() for mistake in self.worst_mistakes(30)],
            "notes": self.notes,
        }

    def worst_mistakes(self, most: int) -> list[Mistake]:
        """Where the model is surest that the label is wrong, as it often is."""
        outcome, corpus = self.outcome, self.corpus
        wrongness = np.abs(outcome.labelled - outcome.scores)
        return [
            Mistake(
                corpus.places[row],
                corpus.labels[row],
                outcome.names[outcome.verdicts[row]],
                float(outcome.scores[row]),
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
    return Evaluation(model, thresholds, corpus, outcome_of(model, corpus, thresholds), notes)


def outcome_of(model: Model, corpus: Corpus, thresholds: Thresholds | None = None) -> Measurement:
    if not corpus.messages:
        raise DataError("there are no labelled messages to measure on")
    names = tuple(dict.fromkeys([*model.verdicts, *corpus.sizes()]))
    prediction = model.judge(Batch.of(corpus.messages), thresholds)
    truths = np.array([names.index(label) for label in corpus.labels])
    return Measurement(names, truths, prediction.verdicts, prediction.scores)


def _replay(
    corpus: Corpus,
    recipe: Recipe,
    rates: Mapping[str, float],
    progress: Callable[[int, int], object],
) -> Evaluation:
    """Score each tenth of the messages with a model trained on all that arrived before it."""
    order = _arrival_order(corpus)
    names = FIXED_VERDICTS + tuple(label for label in corpus.sizes() if label != CLEAN)
    bounds = np.unique(np.linspace(0, len(order), _REPLAY_STEPS + 1).astype(int))[1:].tolist()
    scored: list[int] = []
    parts, starter = [], load_model(STARTER)
    for step, (start, end) in enumerate(itertools.pairwise(bounds)):
        progress(step, len(bounds) - 1)
        past = corpus.select(order[:start])
        if CLEAN in past.sizes() and len(past.sizes()) > 1:
            model = build(past, recipe, rates, starter=starter).model
            outcome = outcome_of(model, corpus.select(order[start:end]))
            codes = np.array([names.index(name) for name in outcome.names])
            parts.append((codes[outcome.truths], codes[outcome.verdicts], outcome.scores))
            scored += order[start:end]
    if not parts:
        raise DataError("in arrival order, no message comes after both clean and labelled ones")
    outcome = Measurement(names, *map(np.concatenate, zip(*parts, strict=True)))
    note = f"Replayed in arrival order with {len(parts)} models; the last is the one named."
    return Evaluation(model, model.metadata.thresholds, corpus.select(scored), outcome, [note])


def _arrival_order(corpus: Corpus) -> list[int]:
    """Files by modification time, and a file's rows as they stand. `Date` is the sender's word."""
    files = [
        place if os.path.exists(place) else place.rpartition(":")[0] for place in corpus.places
    ]
    times = {file: os.stat(file).st_mtime_ns for file in set(files)}
    return sorted(range(len(files)), key=lambda row: times[files[row]])
