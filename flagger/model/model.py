"""A trained model, what corrections add to it, and how its margins become scores and verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.batch import Batch
from flagger.decode.spans import Ints
from flagger.features.alphabet import Alphabet
from flagger.features.dictionary import Dictionary
from flagger.features.tokeniser import Tokeniser
from flagger.message import CLEAN, FIXED_VERDICTS, UNSURE, Message
from flagger.model.kernel import Doubles, Part, Scorer
from flagger.model.metadata import NEVER, Caution, ModelMetadata, Thresholds
from flagger.model.remembered import NOTHING, Novelty, Remembered

if TYPE_CHECKING:
    from flagger.model.neighbours import NeighbourScorer

# A suspicion that is held back rests this far below the cut in log odds, where it is `unsure`.
_SUSPICION_BELOW_CUT = 1.0
_FOREIGN_COVERAGE = 0.6

KINDS = "text", "foreign text", "mail", "foreign mail"
"""What is ordinary for one of these says little about another."""

_STEEPEST_LOGIT = 25.0
_SILENT_LOGIT = -1e6


class Adjustment(NamedTuple):
    """Holds what corrections taught: a linear function of their terms, with no intercept."""

    dictionary: Dictionary
    weights: NDArray[np.float32]
    """Features × labels, in units of the model's margins."""
    fingerprints: NDArray[np.uint32]
    """A checksum of each correction with its label, which tells a later retrain what is gone."""


def kinds_of(is_mail: NDArray[np.bool_], coverage: Doubles) -> Ints:
    """Return each message's index into KINDS. A foreign one has few words that the model knows."""
    return 2 * is_mail.astype(np.int64) + (coverage < _FOREIGN_COVERAGE)


def adjusted(
    logits: Doubles,
    shifts: Doubles,
    is_strange: NDArray[np.bool_],
    cuts: Sequence[float],
    cautions: Sequence[Caution],
) -> Doubles:
    """Add the adjustment's shifts to the log odds, less what would cross a cut too narrowly.

    They give no label to a message that `is_strange`.
    """
    to_label, to_unlabel = np.array([(c.to_label, c.to_unlabel) for c in cautions]).T
    to_label = np.where(is_strange[:, None], NEVER, to_label)
    upper = np.array(cuts)
    room = np.maximum(upper - _SUSPICION_BELOW_CUT - logits, 0)
    had_label = logits > upper
    result: Doubles = logits + shifts - np.clip(shifts - room, 0, to_label)
    result += had_label * np.clip(-shifts, 0, to_unlabel)
    if len(upper) > 1:
        # The likeliest label decides, so a mere suspicion of one must not outbid another.
        is_above = result > upper
        is_outbid = (had_label & is_above).any(axis=1, keepdims=True) & ~is_above
        np.minimum(result, logits, out=result, where=is_outbid)
    return result


class Margins(NamedTuple):
    """Holds all that the verdicts on some readings follow from."""

    margins: Doubles
    """Rows × labels for each part in turn. The first part's include the intercepts."""
    coverage: Doubles
    is_mail: NDArray[np.bool_]


class Prediction(NamedTuple):
    """Holds a model's verdict and score for each message of a batch."""

    verdicts: Ints
    """Each verdict is an index into `Model.verdicts`."""
    scores: Doubles
    labels: Ints
    """The likeliest label of each message, as an index into the model's labels."""
    readings: Ints
    """The row of the tokeniser's readings that decided each message."""


@dataclass(frozen=True, eq=False)
class Model:
    """Holds all that a model file does, and turns batches of messages into predictions."""

    metadata: ModelMetadata
    alphabet: Alphabet
    dictionary: Dictionary
    occurrences: NDArray[np.int32]
    frequencies: NDArray[np.int32]
    """How many training messages had each feature."""
    scales: NDArray[np.float32]
    lengths: NDArray[np.float32]
    weights: NDArray[np.float32]
    """Features × labels, with each feature's scale multiplied in."""
    fingerprints: NDArray[np.uint32]
    """A checksum of each training message, by which a later retrain tells what is new."""
    remembered: Remembered = NOTHING
    base: "Model | None" = None
    """The starter, scaled. Its margins are added to this model's."""
    adjustment: Adjustment | None = None
    """The adjustment is what corrections add to the model and its base."""

    @cached_property
    def separate_base(self) -> "Model | None":
        """Return the base if it reads other terms, as format 1 allowed, and so is scored apart."""
        return None if self.metadata.is_adjustable else self.base

    @cached_property
    def parts(self) -> list[Part]:
        """Return the base's weights, the model's own and the adjustment's, where it has them."""
        parts = [Part(self.dictionary, self.lengths, self.weights)]
        if self.base and not self.separate_base:
            weights = self.base.weights @ self._base_columns.astype(np.float32)
            parts.insert(0, Part(self.base.dictionary, self.base.lengths, weights))
        if self.adjustment:
            parts.append(Part(self.adjustment.dictionary, None, self.adjustment.weights))
        return parts

    @cached_property
    def bias(self) -> Doubles:
        """Return each label's intercept, with the base's added."""
        theirs = np.array(self.base.metadata.intercepts) @ self._base_columns if self.base else 0
        bias: Doubles = np.array(self.metadata.intercepts) + theirs
        return bias

    @cached_property
    def _is_starters_label(self) -> NDArray[np.bool_]:
        return np.isin(self.metadata.labels, self.metadata.inherited or self.metadata.labels)

    @cached_property
    def _is_strange_kind(self) -> NDArray[np.bool_]:
        return np.isin(KINDS, self.metadata.strange_kinds)

    @property
    def _base_columns(self) -> Doubles:
        theirs = self.base.metadata.labels if self.base else ()
        return np.equal.outer(theirs, self.metadata.labels).astype(float)

    @cached_property
    def scorer(self) -> "Scorer | NeighbourScorer":
        """Return the scorer for this kind of classifier, which is built on first use."""
        features = self.metadata.features
        tokeniser = Tokeniser.of(features, self.alphabet)
        if self.metadata.classifier.kind != "nearest":
            return Scorer(tokeniser, features, self.parts)
        # These bring scipy.sparse, which linear models start without.
        from flagger.features.weighting import Vocabulary, Weighting
        from flagger.model.neighbours import NeighbourScorer

        weighting = Weighting(self.scales.astype(float), self.lengths.astype(float))
        vocabulary = Vocabulary(features, tokeniser, self.dictionary, weighting)
        return NeighbourScorer(vocabulary, self.remembered)

    @property
    def verdicts(self) -> tuple[str, ...]:
        """Return the name of every verdict: the fixed ones, then the labels."""
        return FIXED_VERDICTS + self.metadata.labels

    @cached_property
    def novelty(self) -> Novelty | None:
        """Return the kinds of line that a model of logs knows, or None for any other model."""
        return Novelty(self.remembered) if self.metadata.classifier.kind == "novelty" else None

    def margins(self, readings: Batch) -> Margins:
        """Score the tokeniser's readings."""
        margins, coverage = self.scorer.score(readings)
        if self.separate_base:
            margins += self.separate_base.scorer.score(readings).margins
        margins = np.asfortranarray(margins)  # numpy is slow along a short last axis
        margins[:, : len(self.bias)] += self.bias
        if self.novelty:
            margins = self.novelty.adjust(readings.texts, margins)
        return Margins(margins, coverage, readings.fields.ends > readings.fields.starts)

    def first_margins(self, messages: Sequence[Message]) -> Margins:
        """Score each message's first reading, which is the one that training uses."""
        scored = self.margins(self.scorer.tokeniser.readings(Batch.of(messages)))
        return Margins._make(column[: len(messages)] for column in scored)

    def unadjusted_logits(self, scored: Margins) -> Doubles:
        """Return each label's log odds, as they would be had nobody corrected anything."""
        metadata, size = self.metadata, len(self.metadata.labels)
        margins = scored.margins[:, :size]
        if self.base and not self.separate_base:
            margins = margins + scored.margins[:, size : 2 * size]
        logits = metadata.calibration.logits(margins)
        if metadata.least_coverage:
            is_foreign = (scored.coverage < metadata.least_coverage)[
                :, None
            ] & self._is_starters_label
            np.minimum(logits, 0, out=logits, where=is_foreign)
        return logits

    def logits(
        self, scored: Margins, thresholds: Thresholds, unadjusted: Doubles | None = None
    ) -> Doubles:
        """Return the log odds that decide the verdicts. `unadjusted` may be held-out ones."""
        metadata = self.metadata
        logits = self.unadjusted_logits(scored) if unadjusted is None else unadjusted
        if self.adjustment:
            shifts = metadata.calibration.slope * scored.margins[:, -len(metadata.labels) :]
            is_strange = self._is_strange_kind[kinds_of(scored.is_mail, scored.coverage)]
            cuts = thresholds.logits(metadata.labels)
            logits = adjusted(logits, shifts, is_strange, cuts, metadata.cautions)
        if metadata.inherited:
            logits = silenced(logits, metadata.labels, metadata.inherited, thresholds)
        return logits

    def predict(self, batch: Batch, thresholds: Thresholds | None = None) -> Prediction:
        """Score each message by its worst reading, and decide by the given cuts or the model's."""
        thresholds = thresholds or self.metadata.thresholds
        batch = self.scorer.tokeniser.readings(batch)
        scores, labels = scores_of(self.logits(self.margins(batch), thresholds))
        readings = np.arange(batch.size)
        for row, owner in enumerate(batch.owners.tolist(), batch.size):
            if scores[row] > scores[readings[owner]]:
                readings[owner] = row
        scores, labels = scores[readings], labels[readings]
        verdicts = decide(scores, labels, self.metadata.labels, thresholds)
        return Prediction(verdicts, scores, labels, readings)


def silenced(
    logits: Doubles, labels: tuple[str, ...], inherited: tuple[str, ...], thresholds: Thresholds
) -> Doubles:
    """Leave an inherited label a say only where it is above its cut, and no other label is."""
    is_inherited = np.array([label in inherited for label in labels])
    is_above = logits > thresholds.logits(labels)
    speaks = is_above & ~is_above[:, ~is_inherited].any(axis=1, keepdims=True)
    return np.where(is_inherited & ~speaks, _SILENT_LOGIT, logits)


def scores_of(logits: Doubles) -> tuple[Doubles, Ints]:
    """Return each row's probability of not being clean, and its likeliest label."""
    highest = logits.max(axis=1)
    # Past this point a double would round to 1, and the ranking would be lost.
    excess = np.maximum(np.abs(highest) - _STEEPEST_LOGIT, 0)
    highest -= np.sign(highest) * (excess - np.log1p(excess) / 2)
    return 1 / (1 + np.exp(-highest)), logits.argmax(axis=1)


def decide(scores: Doubles, labels: Ints, names: tuple[str, ...], thresholds: Thresholds) -> Ints:
    """Return the verdict for each score and likeliest label, as an index into `Model.verdicts`."""
    upper = np.array([thresholds.upper[name] for name in names])
    unlabelled = np.where(
        scores < thresholds.lower, FIXED_VERDICTS.index(CLEAN), FIXED_VERDICTS.index(UNSURE)
    )
    return np.where(scores > upper[labels], len(FIXED_VERDICTS) + labels, unlabelled)
