"""A trained model, what corrections add to it, and how its margins become scores and verdicts."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.batch import Batch
from flagger.decode.spans import Ints
from flagger.features.alphabet import Alphabet
from flagger.features.dictionary import Dictionary
from flagger.features.tokeniser import Tokeniser
from flagger.message import FIXED_VERDICTS, SPAM, Message
from flagger.model.decision import Prediction, decide
from flagger.model.kernel import Doubles, Part, Scored, Scorer
from flagger.model.metadata import NEVER, Caution, LongTexts, ModelMetadata, Thresholds
from flagger.model.remembered import NOTHING, Remembered
from flagger.model.windows import WindowRule
lazy from flagger.features.weighting import Vocabulary, Weighting
lazy from flagger.model.neighbours import NeighbourScorer
lazy from flagger.model.novelty import Novelty

# A suspicion that is held back rests this far below the cut in log odds, where it is `unsure`.
_SUSPICION_BELOW_CUT = 1.0
_FOREIGN_COVERAGE = 0.6
# Windows and length may change a verdict. Past that they count for little, as they spoil ranking.
_SHARE_PAST_CUT = 0.1
# A window pays this much in log odds for there being e times as many.
_WINDOW_STEP = 0.7

KINDS = "text", "Korean text", "foreign text", "mail", "Korean mail", "foreign mail"
"""What is ordinary for one of these says little about another."""

UNTAUGHT_LOGIT = -4.0
"""A label that only corrections give starts from these log odds."""


class Adjustment(NamedTuple):
    """Holds what corrections taught: a linear function of their terms, with no intercept."""

    dictionary: Dictionary
    weights: NDArray[np.float32]
    """Features × labels, in units of the model's margins."""
    fingerprints: NDArray[np.uint32]
    """A checksum of each correction with its label, which tells a later retrain what is gone."""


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
    return result


def excess_length(tokens: Ints, usual: int) -> Doubles:
    """Return the logarithm of how many times longer than usual each text is, or 0."""
    excess: Doubles = np.log(np.maximum(tokens / usual, 1))
    return excess


def discounted(logits: Doubles, discounts: Doubles, cut: float) -> Doubles:
    """Take a discount off log odds, but only until they are safely below the cut."""
    floor = cut - _SUSPICION_BELOW_CUT
    least = np.minimum(logits, floor + _SHARE_PAST_CUT * np.minimum(logits - floor, 1))
    return np.maximum(logits - discounts, least)


def with_windows(logits: Doubles, windows: Doubles, cuts: Sequence[float]) -> Doubles:
    """Let a window give a label, but only just. The whole text is the better guide to how sure."""
    leads = windows - np.array(cuts)
    return np.where(leads > 0, np.maximum(logits, cuts + _SHARE_PAST_CUT * leads), logits)


class Margins(NamedTuple):
    """Holds all that the verdicts on some readings follow from."""

    margins: Doubles
    """Rows × labels for each part in turn. The first part's include the intercepts."""
    coverage: Doubles
    is_korean: NDArray[np.bool_]
    tokens: Ints
    by_signals: Doubles
    windows: Doubles
    """These include the intercepts too."""
    is_mail: NDArray[np.bool_]

    def kinds(self) -> Ints:
        """Return each row's index into KINDS. A foreign one has few words that the model knows."""
        language = np.where(self.is_korean, 1, 2 * (self.coverage < _FOREIGN_COVERAGE))
        kinds: Ints = len(KINDS) // 2 * self.is_mail + language
        return kinds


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
    base: Model | None = None
    """The base is the starter. Its margins, weighted, are added to this model's."""
    adjustment: Adjustment | None = None
    """The adjustment is what corrections add to the model and its base."""
    mail_weights: NDArray[np.float32] | None = None
    """The starter weighs a mail's words apart, since few of them mean what they do in a chat."""
    held_out: NDArray[np.int8] | None = None
    """The starter has these: fingerprints × labels, the log odds in eighths while held out."""

    @cached_property
    def separate_base(self) -> Model | None:
        """Return the base if it reads other terms, as format 1 allowed, and so is scored apart."""
        return None if self.metadata.is_adjustable else self.base

    @cached_property
    def parts(self) -> list[Part]:
        """Return the base's weights, the model's own and the adjustment's, where it has them."""
        parts = [Part(self.dictionary, self.lengths, self.weights, self.mail_weights)]
        if (base := self.base) and not self.separate_base:
            columns = self._base_columns.astype(np.float32)
            for_mail = None if base.mail_weights is None else base.mail_weights @ columns
            parts.insert(0, Part(base.dictionary, base.lengths, base.weights @ columns, for_mail))
        if self.adjustment:
            parts.append(Part(self.adjustment.dictionary, None, self.adjustment.weights))
        return parts

    @cached_property
    def biases(self) -> Doubles:
        """Return each label's intercept with the base's added: a row for texts, one for mail."""
        metadata = self.metadata
        own = np.array([metadata.intercepts, metadata.mail_intercepts or metadata.intercepts])
        return own + self.base.biases @ self._base_columns if self.base else own

    @cached_property
    def _is_starters_label(self) -> NDArray[np.bool_]:
        return np.isin(self.metadata.labels, self.metadata.inherited or self.metadata.labels)

    @cached_property
    def _is_strange_kind(self) -> NDArray[np.bool_]:
        return np.isin(KINDS, self.metadata.strange_kinds)

    @property
    def _base_columns(self) -> Doubles:
        theirs, ours = self.base.metadata.labels if self.base else (), self.metadata.labels
        if (weights := self.metadata.base_weights) is None:
            weights = {name: (name, 1.0) for name in ours}
        pairs = [weights.get(name, ("", 0.0)) for name in ours]
        return np.array([[w * (name == source) for source, w in pairs] for name in theirs])

    @cached_property
    def scorer(self) -> Scorer | NeighbourScorer:
        """Return the scorer for this kind of classifier, which is built on first use."""
        features = self.metadata.features
        tokeniser = Tokeniser.of(features, self.alphabet)
        if self.metadata.classifier.kind != "nearest":
            return Scorer(tokeniser, features, self.parts, self._window_rule)
        weighting = Weighting(self.scales.astype(float), self.lengths.astype(float))
        vocabulary = Vocabulary(features, tokeniser, self.dictionary, weighting)
        return NeighbourScorer(vocabulary, self.remembered)

    @cached_property
    def _long_texts(self) -> list[LongTexts]:
        metadata = self.metadata
        return [metadata.long_texts.get(name, LongTexts(NEVER)) for name in metadata.labels]

    @property
    def _window_rule(self) -> WindowRule:
        if not (metadata := self.metadata).long_texts:
            return WindowRule()
        return WindowRule(
            tuple(_WINDOW_STEP / s for s, _ in metadata.calibration.lines(len(metadata.labels))),
            tuple(each.smallest_window for each in self._long_texts),
            metadata.least_coverage * metadata.rests_on_starter,
        )

    @property
    def verdicts(self) -> tuple[str, ...]:
        """Return the name of every verdict: the fixed ones, then the labels."""
        return FIXED_VERDICTS + self.metadata.labels

    @cached_property
    def novelty(self) -> Novelty | None:
        """Return the kinds of line that a model of logs knows, or None for any other model."""
        is_of_logs, unit = self.metadata.classifier.kind == "novelty", self.metadata.features.unit
        return Novelty(self.remembered, unit) if is_of_logs else None

    def margins(self, readings: Batch) -> Margins:
        """Score the tokeniser's readings."""
        if self.novelty and not len(self.weights):
            scored = Scored.plain(np.zeros((len(readings.texts.ends), 1)))
        else:
            scored = self.scorer.score(readings)
        margins, coverage, is_korean, tokens, by_signals, windows = scored
        if self.separate_base:
            margins += self.separate_base.scorer.score(readings).margins
        margins = np.asfortranarray(margins)  # numpy is slow along a short last axis
        is_mail = readings.is_mail
        for column, (for_text, for_mail) in enumerate(self.biases.T.tolist()):
            margins[:, column] += (bias := np.where(is_mail, for_mail, for_text))
            windows[:, column] += bias
        if self.novelty:
            margins = self.novelty.adjust(readings.texts, margins)
        return Margins(margins, coverage, is_korean, tokens, by_signals, windows, is_mail)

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
        cuts = metadata.thresholds.logits(metadata.labels)
        for column, (each, cut) in enumerate(zip(self._long_texts, cuts, strict=True)):
            if each.discount:
                excess = excess_length(scored.tokens, each.usual_tokens)
                logits[:, column] = discounted(logits[:, column], each.discount * excess, cut)
        if metadata.least_coverage:
            self._limit_the_starter(logits, scored)
        if metadata.labels_compete and size > 1:
            rivals = np.isin(metadata.labels, metadata.inherited, invert=True)
            likeliest = logits[:, rivals].max(axis=1, keepdims=True)
            np.minimum(logits, 0, out=logits, where=rivals & (logits < likeliest))
        return logits

    def _limit_the_starter(self, logits: Doubles, scored: Margins) -> None:
        """Judge a foreign language by its signals, and give a mail no label but spam."""
        metadata = self.metadata
        foreign = np.flatnonzero(scored.coverage < metadata.least_coverage)
        for column in np.flatnonzero(self._is_starters_label).tolist():
            label = metadata.labels[column]
            floor = metadata.least_foreign_logit if label == SPAM else -NEVER
            signals = scored.by_signals[foreign, column]
            logits[foreign, column] = signals + np.clip(logits[foreign, column] - signals, floor, 0)
            if label != SPAM:
                logits[scored.is_mail, column] = (
                    UNTAUGHT_LOGIT if label in metadata.learned else -NEVER
                )

    def logits(
        self, scored: Margins, thresholds: Thresholds, unadjusted: Doubles | None = None
    ) -> Doubles:
        """Return the log odds of whole texts, with the adjustment. `unadjusted` may be held out."""
        metadata = self.metadata
        logits = self.unadjusted_logits(scored) if unadjusted is None else unadjusted
        if self.adjustment:
            shifts = scored.margins[:, -len(metadata.labels) :] * metadata.calibration.slope
            is_strange = self._is_strange_kind[scored.kinds()]
            cuts = thresholds.logits(metadata.labels)
            logits = adjusted(logits, shifts, is_strange, cuts, metadata.cautions)
        return logits

    def window_logits(self, scored: Margins) -> Doubles:
        """Return the log odds of each label's worst window, less the allowance."""
        metadata = self.metadata
        allowances = [each.allowance for each in self._long_texts]
        logits = metadata.calibration.logits(scored.windows) - allowances
        if metadata.least_coverage and scored.is_mail.any():
            only_for_texts = self._is_starters_label & (np.array(metadata.labels) != SPAM)
            logits[np.outer(scored.is_mail, only_for_texts)] = -NEVER
        return logits

    def reading_logits(self, readings: Batch, thresholds: Thresholds) -> Doubles:
        """Return the log odds that each of the tokeniser's readings ends with."""
        scored = self.margins(readings)
        unadjusted = self.unadjusted_logits(scored)
        logits = self.logits(scored, thresholds, unadjusted)
        if not self.metadata.long_texts:
            return logits
        # What rescues took from a text is taken from its windows too.
        windows = self.window_logits(scored) + np.minimum(logits - unadjusted, 0)
        return with_windows(logits, windows, thresholds.logits(self.metadata.labels))

    def predict(
        self, batch: Batch, thresholds: Thresholds | None = None, readings: Batch | None = None
    ) -> Prediction:
        """Score each label by a message's worst reading, and decide by these cuts or its own."""
        thresholds = thresholds or self.metadata.thresholds
        readings = readings or self.scorer.tokeniser.readings(batch)
        logits = self.reading_logits(readings, thresholds)
        worst = logits[: batch.size]
        np.maximum.at(worst, readings.owners, logits[batch.size :])
        return decide(worst, self.metadata, thresholds)
