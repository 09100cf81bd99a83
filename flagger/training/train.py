"""Fits a model on a corpus, and calibrates it on folds that keep near-duplicates together."""

import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from flagger.decode.batch import Batch
from flagger.decode.spans import Ints
from flagger.errors import DataError
from flagger.features.counting import Counts, count_terms
from flagger.features.term_buffer import WORD
from flagger.features.tokeniser import Tokeniser, with_stop_lists
from flagger.features.weighting import (
    Weighting,
    choose_features,
    fit_vectors,
    fit_weighting,
    messages_with,
    occurrences,
)
from flagger.message import CLEAN, Message
from flagger.model.decision import probabilities
from flagger.model.file import with_id, with_metadata
from flagger.model.kernel import Doubles
from flagger.model.metadata import LongTexts, ModelMetadata, Source, Thresholds
from flagger.model.model import Model
from flagger.model.remembered import NOTHING, Remembered
from flagger.recipes import Features, Recipe
from flagger.state.store import Example
from flagger.training.blend import as_base, starter_logits, weigh_starter
from flagger.training.corpus import LEARNED, Corpus, label_table
from flagger.training.fit import Examples, Fit, fit
from flagger.training.long_texts import FEWEST_CLEAN, choose_all, score_held_out
from flagger.training.measures import Measurement, measure_at_cuts
from flagger.training.thresholds import distrusted, fit_calibration, fit_thresholds

MOST_LABELS = 50

FeatureFilter = Callable[[Counts, Ints], NDArray[np.bool_]]
"""Chooses features, given how many messages have each."""

FOLDS = 5
_ENOUGH_HELD_OUT = 10_000
_ENOUGH_OF_A_CLASS = 500
# Two messages that share 90 % of their words match in some band 19 times in 20; at 50 %, 1 in 50.
_BANDS, _HASHES_IN_BAND = 5, 8


class Trained(NamedTuple):
    """Holds a new model, with what cross-validation showed of it."""

    model: Model
    held_out: Measurement
    held_out_rows: Ints
    groups: Ints
    notes: list[str]
    logits: Doubles = np.zeros((0, 0))
    """Each label's log odds for the held-out rows."""
    distrusted: Ints = np.zeros(0, np.int64)
    """The rows whose labels look wrong, and so had no part in the calibration and the cuts."""


class ProgressReporter(Protocol):
    """Shows a user how a retrain or an evaluation is going."""

    def read_one(self) -> None:
        """Count one more message as read."""

    def read_all(self, corpus: Corpus) -> None:
        """Report what was read, once all of it is."""

    def fitting(self, done: int, total: int) -> None:
        """Report that `done` of `total` fits are finished."""

    def trained(self, corpus: Corpus, trained: Trained) -> None:
        """Report a new model's cuts and held-out figures."""

    def doubt(self, corrections: Sequence[Example]) -> None:
        """Name the corrections that look wrong."""

    def say(self, *lines: str) -> None:
        """Show these lines."""


def fingerprints(messages: Sequence[Message]) -> NDArray[np.uint32]:
    """Return a checksum of each message's text, however it is spaced."""
    return np.array([zlib.crc32(b" ".join(m.text.split())) for m in messages], np.uint32)


def train(
    corpus: Corpus,
    recipe: Recipe,
    rates: Mapping[str, float] = {},
    sources: Sequence[Source] = (),
    progress: Callable[[int, int], object] = lambda done, total: None,
    keep: FeatureFilter | None = None,
    starter: Model | None = None,
) -> Trained:
    """Fit and calibrate a model, on top of the `starter` if one is given and it helps.

    Stored examples are never held out.
    """
    is_nearest, rarest = recipe.classifier.kind == "nearest", corpus.rarest_labels()
    if is_nearest:
        corpus = Corpus(corpus.messages, rarest, corpus.places)
    sizes = corpus.sizes()
    require_classes(sizes)
    labels = tuple(sizes)[1:]
    truths, present = label_table(corpus.labels, labels), set(rarest)
    number = {name: index for index, name in enumerate(filter(present.__contains__, sizes))}
    classes = np.array([number[label] for label in rarest])
    features = with_stop_lists(recipe.features)
    tokeniser, batch = Tokeniser.of(features), Batch.of(corpus.messages)
    readings = tokeniser.readings(batch)
    counts = count_terms(tokeniser, readings, batch.size)
    keys, every_row = counts.dictionary.keys(), np.arange(batch.size)
    vectors = None
    if features.vector_size:
        vectors = fit_vectors(features, tokeniser, readings, counts.dictionary)
    examples = Examples(counts, classes, truths, vectors)
    groups = near_duplicate_groups(counts if tokeniser.rich else _word_counts(batch))
    is_sourced = np.array([place != LEARNED for place in corpus.places])
    folds = [fold[is_sourced[fold]] for fold in held_out_folds(groups, classes)]
    folds = [fold for fold in folds if len(fold) and np.delete(truths, fold, 0).any(axis=0).all()]

    def frequencies_in(rows: Ints) -> Ints:
        return np.array([messages_with(counts, rows[classes[rows] == c]) for c in number.values()])

    def weigh_without(fold: Ints) -> Weighting:
        rows, found = np.delete(every_row, fold), frequencies - frequencies_in(fold)
        kept = choose_features(features, counts, rows, found.sum(axis=0))
        kept &= keep(counts, found.sum(axis=0)) if keep else True
        kinds, class_sizes = counts.dictionary.kinds, np.bincount(classes[rows])
        return fit_weighting(features, kinds, found, class_sizes, kept)

    frequencies = frequencies_in(every_row)

    def part_of(weighting: Weighting, fitted: Fit) -> tuple[Ints, NDArray[np.float32]]:
        """Sorted by key, the dictionary loads quickly and does not retell messages in order."""
        kept = np.flatnonzero(weighting.scales)
        order = np.argsort(keys[kept])
        weights = fitted.coefficients[order] * weighting.scales[kept[order], None]
        return kept[order], weights.astype(np.float32)

    margins, fold_parts = [], []
    for done, fold in enumerate([*folds, every_row[:0]]):
        progress(done, len(folds) + 1)
        weighting = weigh_without(fold)
        final = fit(recipe, examples, weighting, fold)
        margins.append(final.margins)
        kept, weights = part_of(weighting, final)
        fold_parts.append(
            (kept, weighting.lengths[kept].astype(np.float32), weights, final.intercepts)
        )
    if not weighting.scales.any():
        raise DataError(
            f"the examples hold no terms that {recipe.name} keeps: its unit is {features.unit}, "
            f"and its min_count {features.min_count}"
        )

    held_out = np.concatenate([every_row[:0], *folds])
    held_out_margins, truths = np.vstack(margins), truths[held_out]
    checksums, base_weights = fingerprints(corpus.messages), {}
    if starter:
        theirs = starter_logits(starter, corpus.messages, checksums)
        base_weights = weigh_starter(theirs, held_out, held_out_margins, examples.truths, labels)
        for label, (source, weight) in base_weights.items():
            held_out_margins[:, labels.index(label)] += weight * theirs[source][held_out]
    trusted = ~distrusted(held_out_margins, truths.any(axis=1))
    calibration = fit_calibration(held_out_margins[trusted], truths[trusted], is_nearest)
    logits = calibration.logits(held_out_margins)
    cuts, notes = fit_thresholds(probabilities(logits[trusted]), truths[trusted], labels, rates)
    rarest_first = () if is_nearest else tuple(sorted(labels, key=sizes.__getitem__))
    if base_weights:
        notes.append("This model builds on the starter model.")
    metadata = ModelMetadata(
        recipe=recipe.name,
        features=features,
        classifier=recipe.classifier,
        labels=labels,
        intercepts=tuple(final.intercepts.tolist()),
        calibration=calibration,
        thresholds=Thresholds(cuts.upper, cuts.lower, rarest_first),
        labels_compete=is_nearest,
        base_weights=base_weights,
        examples=sizes,
        sources=tuple(sources),
    )
    model = Model(
        metadata,
        tokeniser.alphabet,
        counts.dictionary.select(kept),
        occurrences(counts, every_row)[kept].astype(np.int32),
        frequencies.sum(axis=0)[kept].astype(np.int32),
        weighting.scales[kept].astype(np.float32),
        weighting.lengths[kept].astype(np.float32),
        weights,
        np.unique(checksums),
        Remembered.of(corpus.messages, classes) if is_nearest else NOTHING,
        as_base(starter) if starter and base_weights else None,
    )
    deciding, is_clean = logits, ~examples.truths.any(axis=1)
    if metadata.is_adjustable and is_clean[held_out].sum() >= FEWEST_CLEAN:

        def fold_models() -> Iterator[tuple[Model, Ints]]:
            for rows, (terms, lengths, weights, intercepts) in zip(folds, fold_parts, strict=False):
                dictionary = counts.dictionary.select(terms)
                fitted = replace(model, dictionary=dictionary, lengths=lengths, weights=weights)
                plain = dict.fromkeys(labels, LongTexts(0))
                yield with_metadata(fitted, intercepts=tuple(intercepts), long_texts=plain), rows

        is_clean[held_out[~trusted]] = False
        alone, joined = score_held_out(fold_models(), corpus.messages, is_clean)
        # The starter's margins are only held out in `logits`.
        chosen = choose_all(
            alone._replace(whole=logits), joined, is_clean[held_out], cuts.upper, rates
        )
        deciding = np.column_stack([choice.logits for choice in chosen.values()])
        upper = {label: choice.cut for label, choice in chosen.items()}
        model = with_metadata(
            model,
            thresholds=Thresholds(upper, cuts.lower, rarest_first),
            long_texts={label: choice.long_texts for label, choice in chosen.items()},
        )
    measurement = measure_at_cuts(model.metadata, deciding, [corpus.labels[n] for n in held_out])
    return Trained(with_id(model), measurement, held_out, groups, notes, logits, held_out[~trusted])


def _word_counts(batch: Batch) -> Counts:
    """Count the plain words by which near-duplicates are found, whatever a recipe's own unit."""
    tokeniser = Tokeniser.of(Features("word"))
    return count_terms(tokeniser, tokeniser.readings(batch), batch.size)


def _listed(sizes: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in list(sizes.items())[:10]) or "none"


def require_few_labels(sizes: Mapping[str, int]) -> None:
    """Raise DataError if a model cannot have so many labels."""
    if len(sizes) > MOST_LABELS + 1:
        raise DataError(
            f"{len(sizes):,} different labels ({_listed(sizes)}, ...) are more than the limit of "
            f"{MOST_LABELS}; is --label-column right?"
        )


def require_classes(sizes: dict[str, int]) -> None:
    """Raise DataError unless there are clean examples, labelled ones, and not too many labels."""
    require_few_labels(sizes)
    found = _listed(sizes)
    if CLEAN not in sizes:
        raise DataError(
            f"there are no clean examples (found: {found}); add some, say which label is "
            "the clean one with --label VALUE=clean, or teach these with `flagger learn`"
        )
    if len(sizes) == 1:
        raise DataError(f"there are only clean examples ({found}); add some spam or flagged ones")


def near_duplicate_groups(counts: Counts) -> Ints:
    """Give each message a group number, by MinHash of its words. Numbers are not words here."""
    dictionary = counts.dictionary
    words = np.flatnonzero(dictionary.kinds == WORD)
    words = words[dictionary.chars[dictionary.bounds[words]] >= ord("a")]
    keys = dictionary.select(words).keys()
    present = counts.terms[:, words]
    size = present.shape[0]
    filled = np.flatnonzero(np.diff(present.indptr))
    if not len(filled):
        return np.arange(size)
    multipliers = np.random.default_rng(0).integers(1 << 63, size=(_BANDS, _HASHES_IN_BAND))
    firsts = []
    for band in multipliers.astype(np.uint64) | np.uint64(1):
        signature = np.zeros(len(filled), np.uint64)
        for multiplier in band:
            hashes = (keys * multiplier >> np.uint64(32)).astype(np.uint32)
            least = np.minimum.reduceat(hashes[present.indices], present.indptr[filled])
            signature = signature * multiplier + least
        _, first, same = np.unique(signature, return_index=True, return_inverse=True)
        firsts.append(filled[first[same]])
    pairs = np.tile(filled, _BANDS), np.concatenate(firsts)
    links = sparse.coo_array((np.ones(len(pairs[0])), pairs), shape=(size, size))
    groups: Ints = connected_components(links, directed=False)[1]
    return groups


def held_out_folds(groups: Ints, classes: Ints) -> list[Ints]:
    """Return the rows to hold out in turn: all five folds, or fewer where that gives plenty.

    A fold that holds all the examples of a class is left out, since nothing could be fitted.
    """
    group_class = np.zeros(groups.max() + 1, np.int64)
    np.maximum.at(group_class, groups, classes)
    shuffled = np.random.default_rng(0).permutation(len(group_class))
    order = np.lexsort((shuffled, -np.bincount(groups), group_class))
    fold_of_group = np.empty_like(order)
    fold_of_group[order] = np.arange(len(order)) % FOLDS
    sizes = np.bincount(classes)
    share = max(_ENOUGH_HELD_OUT / len(classes), _ENOUGH_OF_A_CLASS / sizes.min())
    folds = (np.flatnonzero(fold_of_group[groups] == fold) for fold in range(FOLDS))
    usable = [
        rows
        for rows in folds
        if len(rows) and (np.bincount(classes[rows], minlength=len(sizes)) < sizes).all()
    ]
    return usable[: math.ceil(FOLDS * share)]
