"""Trains a model of logs: its kinds of line, their variables, and how often each comes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec
import numpy as np

from flagger.decode.batch import Batch
from flagger.errors import DataError
from flagger.features.dictionary import Dictionary
from flagger.features.log_lines import read_log_lines
from flagger.features.log_meaning import MASK, VARIABLE, may_vary
from flagger.features.tokeniser import Tokeniser
from flagger.message import CLEAN, FLAGGED, Message
from flagger.model.file import with_id
from flagger.model.kernel import Doubles
from flagger.model.metadata import (
    RATE_SECONDS,
    Calibration,
    ModelMetadata,
    Rhythm,
    Source,
    Thresholds,
)
from flagger.model.model import Model
from flagger.model.remembered import Remembered
from flagger.recipes import Recipe
from flagger.training.corpus import LEARNED, Corpus
from flagger.training.measures import measure_at_cuts
from flagger.training.thresholds import DEFAULT_LOWER, DEFAULT_UPPER
from flagger.training.train import Trained, fingerprints, train

_MANY_VALUES = 4
_LEAST_SHARED = 0.6
_MOST_WORDS, _MOST_COMPARED = 200, 300
# A quiet period often holds an attack or two, so its very busiest windows do not count.
_USUAL_QUANTILE = 0.75
_FEWEST_BEATS = 10


def train_logs(corpus: Corpus, recipe: Recipe, sources: Sequence[Source]) -> Trained:
    """Remember the kinds of line in a corpus, and fit a classifier too if some have labels."""
    corpus = Corpus(corpus.messages, corpus.rarest_labels(), corpus.places)
    tokeniser, batch = Tokeniser.of(recipe.features), Batch.of(corpus.messages)
    readings = tokeniser.readings(batch).texts.items()[: batch.size]
    templates = [each.decode(errors="replace") for each in readings]
    rows = list(zip(templates, corpus.labels, corpus.places, strict=True))
    # A template that has a label keeps its own words, and so its own verdict.
    own = {template for template, label, _ in rows if label != CLEAN}
    is_log = recipe.features.unit == "log"
    patterns = with_variables(set(templates) - own) if is_log else {}
    corrected = {template for template, _, place in rows if place == LEARNED}
    by_kind = defaultdict[tuple[str, str], list[int]](list)
    for row, (template, label, place) in enumerate(rows):
        if place == LEARNED or template not in corrected:
            by_kind[patterns.get(template, template), label].append(row)
    remaining = {label for _, label in by_kind}
    sizes = {name: size for name, size in corpus.sizes().items() if name in remaining}
    if CLEAN not in sizes:
        raise DataError("there are no normal lines; name some, as in clean=quiet-week.log")
    if len(sizes) > 1:
        # One line of each kind and label: a chatty service must not outweigh the others.
        chosen = corpus.select([lines[-1] for lines in by_kind.values()])
        model = train(chosen, recipe.with_settings({"kind": "logistic"})).model
    else:
        model = _without_weights(recipe, tokeniser)
    labels, rhythms = tuple(sizes)[1:] or (FLAGGED,), list[Rhythm]()
    if is_log:
        times = _quiet_times(corpus, batch)
        rhythms = _rhythms(times, by_kind.values())
    metadata = msgspec.structs.replace(
        model.metadata,
        classifier=recipe.classifier,
        calibration=Calibration(),
        labels_compete=True,
        thresholds=Thresholds(dict.fromkeys(labels, DEFAULT_UPPER), DEFAULT_LOWER),
        examples=sizes,
        sources=tuple(sources),
        rhythms=tuple(rhythms),
    )
    classes = np.array([list(sizes).index(label) for _, label in by_kind])
    remembered = Remembered.of([Message(pattern.encode()) for pattern, _ in by_kind], classes)
    checksums = np.unique(fingerprints(corpus.messages))
    model = replace(model, metadata=metadata, remembered=remembered, fingerprints=checksums)
    regular = sum(each.longest_gap > 0 for each in rhythms)
    notes = [f"Learned {len(by_kind):,} kinds of line, of which {regular:,} come regularly."]
    if not rhythms:
        notes.append("No timestamps were read, so surges and silences will not be noticed.")
    measurement = measure_at_cuts(model.metadata, np.zeros((0, len(labels))), [])
    return Trained(with_id(model), measurement, classes[:0], np.arange(len(rows)), notes)


def with_variables(templates: Iterable[str]) -> dict[str, str]:
    """Return each template's pattern, in which a place that has held many values is a variable."""
    groups = defaultdict[tuple[object, ...], list[list[list[str]]]](list)
    for template in sorted(templates):
        if len(words := template.split(" ")) <= _MOST_WORDS:
            # Lines of one kind are as long, and have any level or fault in the same place.
            key = len(words), *((n, word) for n, word in enumerate(words) if not may_vary(word))
            _join_closest(groups[key], words)
    clusters = [cluster for own in groups.values() for cluster in own]
    places = [list(map(set, zip(*cluster, strict=True))) for cluster in clusters]
    # A user or a program that is a variable's value in one kind is one in a rarer kind too.
    known = {value for own in places for held in own if len(held) >= _MANY_VALUES for value in held}
    patterns = {}
    for cluster, own in zip(clusters, places, strict=True):
        is_variable = [len(held) > 1 and held <= known for held in own]
        for words in cluster:
            pattern = (VARIABLE if v else word for word, v in zip(words, is_variable, strict=True))
            patterns[" ".join(words)] = " ".join(pattern)
    return patterns


def _join_closest(clusters: list[list[list[str]]], words: list[str]) -> None:
    def shared(cluster: list[list[str]]) -> float:
        pairs = [(a, b) for a, b in zip(words, cluster[0], strict=True) if not a == b == MASK]
        return sum(a == b for a, b in pairs) / max(len(pairs), 1)

    closest = max(clusters[-_MOST_COMPARED:], key=shared, default=None)
    if closest and shared(closest) >= _LEAST_SHARED:
        closest.append(words)
    else:
        clusters.append([words])


def _quiet_times(corpus: Corpus, batch: Batch) -> Doubles:
    """Return each line's time, or NaN if it has none or is not from the quiet period."""
    times = read_log_lines(batch.texts).times[: batch.size]
    stated = np.array([message.origin.time for message in corpus.messages], float)
    times = np.where(np.isnan(stated), times, stated)
    times[(np.array(corpus.labels) != CLEAN) | (np.array(corpus.places) == LEARNED)] = np.nan
    return times


def _rhythms(times: Doubles, kinds: Iterable[list[int]]) -> list[Rhythm]:
    if len(known := np.unique(times[~np.isnan(times)])) < 2:
        return []
    rhythms = []
    for rows in kinds:
        own = np.sort(times[rows][~np.isnan(times[rows])])
        counts = np.unique(own // RATE_SECONDS, return_counts=True)[1]
        usual = float(np.quantile(counts, _USUAL_QUANTILE)) if len(own) else 0.0
        longest = float(np.diff(np.r_[known[0], own, known[-1]]).max())
        is_regular = longest * _FEWEST_BEATS <= known[-1] - known[0]
        rhythms.append(Rhythm(usual, round(longest, 3) if is_regular else 0))
    return rhythms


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
