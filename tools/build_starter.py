"""Rebuilds the starter model, in place, from the public corpora and data/starter/.

python tools/build_starter.py CORPORA
"""

import argparse
import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse
from starter_data import SOURCES, Row, read_rows
from starter_signals import PRIORS

from flagger.decode.batch import Batch
from flagger.features import weighting
from flagger.features.counting import count_terms
from flagger.features.term_buffer import DISGUISE, PHRASE, SHAPE, SIGNAL, SUBWORD, WORD
from flagger.features.tokeniser import Tokeniser
from flagger.message import CLEAN, FLAGGED, SPAM
from flagger.model.file import encode_model, with_id
from flagger.model.metadata import STARTER, Calibration, LongTexts, ModelMetadata, Thresholds
from flagger.model.model import Model
from flagger.recipes import RECIPES
from flagger.training.blend import HELD_OUT_UNIT
from flagger.training.factored import minimise_loss
from flagger.training.train import near_duplicate_groups

RECIPE = RECIPES["default"]
LABELS = FLAGGED, SPAM


class Head(NamedTuple):
    """Holds the settings of one of the three fits."""

    label: str
    cost: float
    least_contrast: float
    subword_weight: float
    korean_odds: float
    """Labelled Korean messages count so many times, which lets both languages share a cut."""


# These were chosen on the tuning halves of left-out sources, and are the same for every build.
HEADS = {
    "flagged": Head(FLAGGED, 20, 1, 1, 0.55),
    "text_spam": Head(SPAM, 60, 5, 0.4, 3),
    "mail_spam": Head(SPAM, 60, 100, 0.5, 1),
}
CUTS = Thresholds({FLAGGED: 0.49, SPAM: 0.87}, 0.42)
# With their whole weight, signals would leave the words of the written fraud nothing to explain.
SIGNALS_WHILE_FITTING = 0.3
# A few words of an honest notice, such as its telephone number, read just like spam.
LONG_TEXTS = {FLAGGED: LongTexts(0.8, 30, 2.0), SPAM: LongTexts(0.0, smallest_window=48)}
LEAST_COVERAGE, LEAST_FOREIGN_LOGIT = 0.6, -0.2
FEWEST_MESSAGES = {WORD: 5, PHRASE: 20, SUBWORD: 40, SHAPE: 20}
FOLDS = 3

# No other script, which would be known badly, and no number long enough to be somebody's.
_KEPT = re.compile(
    r"(?!.*\d{3})[ -~£€₹\u1100-\u11ff\u3131-\u318e\u2190-\u2bff\U0001f300-\U0001faff]+"
)
_HANGUL = re.compile("[가-힣]")
# Shapes with capitals or punctuation tell corpora apart. Those of numbers and prices do not.
_NUMBER = re.compile(r"[*$+(]?0[0.,()-]*[%aH]?")
# Parts of links and subject lines, which tell how a corpus was collected and little else.
_NEUTRAL = {"http", "https", "www", "com", "net", "org", "example", "html", "htm", "php", "asp"}
_NEUTRAL |= {"mailto", "subject", "re", "fw", "fwd", "://", "/", "url"}


class Pool:
    """Holds all training messages, counted once, and fits a starter on any part of them."""

    def __init__(self, rows: list[Row]) -> None:
        self.rows = rows
        self.tokeniser = Tokeniser.of(RECIPE.features)
        counts = count_terms(self.tokeniser, Batch.of([row.message for row in rows]), len(rows))
        self.groups = near_duplicate_groups(counts)
        self.sources = np.array([row.source for row in rows])
        self.labels = np.array([row.label for row in rows])
        self.is_korean = np.array([bool(_HANGUL.search(r.message.text.decode())) for r in rows])
        self.counts = counts
        found = weighting.messages_with(counts, np.arange(len(rows)))
        self.is_allowed = found >= min(FEWEST_MESSAGES.values())
        self.is_allowed |= counts.dictionary.kinds == SIGNAL
        terms = np.flatnonzero(self.is_allowed)
        kinds, spellings = (
            counts.dictionary.kinds[terms],
            counts.dictionary.select(terms).spellings(),
        )
        self.is_allowed[terms] = list(map(_is_allowed, kinds.tolist(), spellings, strict=False))
        self.signals = {
            s: t for t, k, s in zip(terms, kinds, spellings, strict=True) if k == SIGNAL
        }
        # Messages × allowed features, from which each build counts its own frequencies.
        self.allowed = np.flatnonzero(self.is_allowed)
        self.present = (counts.terms @ counts.parts[:, self.allowed]).sign()

    def without(self, sources: Collection[str]) -> np.ndarray:
        """Tell which rows are left without these sources, and without copies of their messages."""
        return ~np.isin(self.groups, self.groups[np.isin(self.sources, list(sources))])

    def fit(self, used: np.ndarray) -> Model:
        """Return a starter that is fitted on these rows."""
        counts, kinds = self.counts, self.counts.dictionary.kinds
        copies = np.bincount(self.groups, used)[self.groups]
        distinct = used / np.maximum(copies, 1)
        frequencies = np.ceil(self._sums(distinct) - 1e-3).astype(int)
        fewest = np.zeros(len(kinds))
        for kind, least in FEWEST_MESSAGES.items():
            fewest[kinds == kind] = least
        kept = self.is_allowed & (frequencies >= fewest)
        sizes = np.array([distinct.sum()])
        plain = weighting.fit_weighting(RECIPE.features, kinds, frequencies[None], sizes, kept)
        terms = weighting.weighted_terms(RECIPE.features, counts, plain)
        shares = used * np.sqrt(distinct)
        flagged, text_spam, mail_spam = (self._head(name, terms, plain, shares) for name in HEADS)
        order = np.flatnonzero(kept)
        order = order[np.argsort(counts.dictionary.select(order).keys())]
        for_text, for_mail = (
            _short(np.c_[flagged[0], spam[0]][order]) for spam in (text_spam, mail_spam)
        )
        names, examples = np.unique(self.labels[used], return_counts=True)
        metadata = ModelMetadata(
            recipe=RECIPE.name,
            features=RECIPE.features,
            classifier=RECIPE.classifier,
            labels=LABELS,
            intercepts=(flagged[1], text_spam[1]),
            mail_intercepts=(flagged[1], mail_spam[1]),
            calibration=Calibration(),
            thresholds=CUTS,
            least_coverage=LEAST_COVERAGE,
            least_foreign_logit=LEAST_FOREIGN_LOGIT,
            long_texts=LONG_TEXTS,
            labels_compete=False,
            examples=dict(zip(names.tolist(), examples.tolist(), strict=True)),
        )
        lengths, found = _short(plain.lengths[order]), frequencies[order].astype(np.int32)
        arrays = found, found, lengths, lengths, for_text, np.zeros(0, np.uint32)
        dictionary = counts.dictionary.select(order)
        return Model(metadata, self.tokeniser.alphabet, dictionary, *arrays, mail_weights=for_mail)

    def _sums(self, amounts: np.ndarray) -> np.ndarray:
        """Add up, for each feature, the amounts of the messages that have it."""
        sums = np.zeros(len(self.is_allowed))
        sums[self.allowed] = self.present.T @ amounts.astype(np.float32)
        return sums

    def _head(
        self, name: str, terms: sparse.csr_array, plain: weighting.Weighting, shares: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Make one of the three fits, and return each feature's weight and the intercept."""
        head, kinds = HEADS[name], self.counts.dictionary.kinds
        costs, targets = np.zeros(len(shares)), self.labels == head.label
        for source, counts_for in SOURCES.items():
            for side in targets, ~targets:
                rows = (self.sources == source) & side
                size = max(shares[rows].sum(), 1)
                costs[rows] = getattr(counts_for, name) * shares[rows] / np.sqrt(size)
        # A message with the other label may have this one too, unmarked.
        costs[~targets & (self.labels != CLEAN)] *= 0.3
        costs[targets & self.is_korean] *= head.korean_odds
        sides = [self._sums(side * costs / costs[side].sum()) for side in (targets, ~targets)]
        contrast = np.abs(np.diff(np.log(np.array(sides) + 1e-4), axis=0)[0])
        scales = plain.lengths * (1 + contrast / head.least_contrast) * (kinds != SIGNAL)
        scales[kinds == SUBWORD] *= head.subword_weight
        weights = np.zeros(len(scales))
        for signal, term in self.signals.items():
            weights[term] = PRIORS[signal] * (head.label == SPAM)
        rows = np.flatnonzero(costs)
        terms = terms[rows]
        parts = weighting.weighted_parts(self.counts, plain._replace(scales=scales))
        offsets = SIGNALS_WHILE_FITTING * (terms @ weights)
        # Most terms are in none of these rows, or have no feature left.
        occurs = np.bincount(terms.indices, minlength=len(scales))
        found = np.flatnonzero(occurs * np.diff(parts.indptr))
        data = head.cost * costs[rows], targets[rows].astype(float), offsets
        fitted, intercept = minimise_loss(terms[:, found], parts[found], *data, 1)
        weights[scales > 0] = fitted * scales[scales > 0]
        return weights, round(intercept, 6)

    def build(self, used: np.ndarray) -> Model:
        """Return a starter that also knows what it said of each of its messages, held out."""
        fold_of = np.random.default_rng(0).integers(FOLDS, size=len(self.rows))[self.groups]
        logits = np.zeros((len(self.rows), len(LABELS)))
        for fold in range(FOLDS):
            rows = np.flatnonzero(used & (fold_of == fold))
            model = self.fit(used & (fold_of != fold))
            logits[rows] = model.first_margins([self.rows[row].message for row in rows]).margins
        checksums = np.array([row.fingerprint for row in self.rows], np.uint32)[used]
        checksums, first = np.unique(checksums, return_index=True)
        held_out = np.clip(logits[used][first] / HELD_OUT_UNIT, -127, 127).round().astype(np.int8)
        return with_id(replace(self.fit(used), fingerprints=checksums, held_out=held_out))


def _is_allowed(kind: int, spelling: str) -> bool:
    if kind == SHAPE:
        return bool(_NUMBER.fullmatch(spelling))
    if kind == PHRASE and "@" in spelling:  # half of an address that was written with blanks
        return False
    if kind in (WORD, PHRASE):
        return bool(_KEPT.fullmatch(spelling)) and _NEUTRAL.isdisjoint(spelling.split())
    return kind in (SIGNAL, DISGUISE) or (kind == SUBWORD and bool(_KEPT.fullmatch(spelling)))


def _short(numbers: np.ndarray) -> np.ndarray:
    """Round to three digits or so, which halves the file."""
    return numbers.astype(np.float16).astype(np.float32)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", type=Path)
    pool = Pool(read_rows(parser.parse_args().corpora))
    model = pool.build(pool.without([]))
    STARTER.write_bytes(encode_model(model))
    print(f"{model.metadata.id}: {len(model.lengths):,} features, {STARTER.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
