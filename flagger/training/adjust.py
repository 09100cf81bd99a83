"""Adds what the corrections teach to a model, whose calibration and cuts stay as they are."""

import hashlib
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from flagger.decode.batch import Batch
from flagger.decode.spans import Ints
from flagger.features import term_buffer
from flagger.features.counting import count_terms
from flagger.features.dictionary import Dictionary
from flagger.features.hashed import HASHED, Hashed
from flagger.features.weighting import FIELDS_WEIGHT, SIGNAL_WEIGHT, SUBWORD_WEIGHT
from flagger.message import CLEAN, FIXED_VERDICTS, Message
from flagger.model.file import with_id, with_metadata
from flagger.model.kernel import Doubles, Scorer
from flagger.model.metadata import NEVER, Caution
from flagger.model.model import KINDS, Adjustment, Model
from flagger.state import traffic
from flagger.state.store import Example
from flagger.training.corpus import label_table
from flagger.training.hashed_rows import HashedRows
from flagger.training.label_shift import (
    CORRECTION,
    ENOUGH_KNOWN,
    KNOWLEDGE,
    SOURCE,
    TRAFFIC,
    ShiftProblem,
    fit_shift,
)
from flagger.training.labelling import with_labels
from flagger.training.thresholds import false_positive_rate
from flagger.training.train import require_few_labels

MOST_CORRECTIONS = 5000
"""Of each label, only this many of the newest are fitted on."""

_RARE_SHARE = 0.002
_ENOUGH_TO_CALL_RARE = 500


class Anchors(NamedTuple):
    """Holds examples from the sources, with the log odds that they had while held out."""

    messages: Sequence[Message] = ()
    labels: Sequence[str] = ()
    logits: Doubles = np.zeros((0, 0))


class Evidence(NamedTuple):
    """Holds all that an adjustment is fitted on."""

    corrections: Sequence[Example]
    sample: Sequence[traffic.Sampled]
    """The traffic sample, without the messages that were corrected."""
    anchors: Anchors
    rates: Mapping[str, float]

    def digest(self) -> str:
        """Return a name that is the same only for the same evidence."""
        corrections = [(example.key, example.label) for example in self.corrections]
        parts = corrections, [(m.id, m.verdict) for m in self.sample], dict(self.rates)
        return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()[:16]


def hashed_sample(sample: Sequence[traffic.Sampled]) -> list[Hashed]:
    """Return the features of the sampled messages."""
    return [Hashed(np.frombuffer(m.features, HASHED), m.coverage, m.is_korean) for m in sample]


def has_lost_corrections(model: Model, corrections: Sequence[Example]) -> bool:
    """Tell whether a model learned from a correction that is now gone or changed."""
    if not model.adjustment:
        return sum(model.metadata.learned.values()) > len(corrections)
    return not np.isin(model.adjustment.fingerprints, _fingerprints(corrections)).all()


def without_adjustment(model: Model) -> Model:
    """Return a trained model as it was before any correction."""
    if not model.adjustment:
        return model
    metadata = model.metadata
    examples = dict(Counter(metadata.examples) - Counter(metadata.learned))
    kept = with_labels(model, [n for n in metadata.labels if n in (*examples, *metadata.inherited)])
    bare = {"learned": {}, "cautions": (), "strange_kinds": (), "foundation": "", "evidence": ""}
    return with_id(with_metadata(replace(kept, adjustment=None), examples=examples, **bare))


def adjust(foundation: Model, evidence: Evidence, live: Model | None, starter: Model) -> Model:
    """Return the foundation with an adjustment, and with any labels that only corrections have."""
    learned = Counter(example.label for example in evidence.corrections)
    examples = Counter(foundation.metadata.examples) + learned
    require_few_labels(examples)
    labels = list(dict.fromkeys([*foundation.metadata.labels, *sorted(learned.keys() - {CLEAN})]))
    model = with_metadata(with_labels(foundation, labels), learned=dict(sorted(learned.items())))
    # The labels that the live model's corrections gave are only evidence while those still stand.
    if live and (
        live.metadata.foundation != foundation.metadata.id
        or has_lost_corrections(live, evidence.corrections)
    ):
        live = None
    sample, shown = _standing_verdicts(evidence.sample, foundation, live)

    newest = _newest(evidence.corrections)
    messages, anchors = [Message(e.text, e.fields) for e in newest], evidence.anchors
    scorer = model.scorer
    assert isinstance(scorer, Scorer)
    hashed = [*map(scorer.hashed, messages), *sample, *map(scorer.hashed, anchors.messages)]
    table = HashedRows.of(hashed)
    origins = np.repeat(
        [CORRECTION, TRAFFIC, SOURCE], [len(newest), len(sample), len(anchors.labels)]
    )
    truths = np.array([*(example.label for example in newest), *shown, *anchors.labels])
    logits = model.unadjusted_logits(scored := table.scored(model))
    logits[origins == SOURCE, : anchors.logits.shape[1]] = anchors.logits
    cuts = model.metadata.thresholds.logits(model.metadata.labels)

    readings = scorer.tokeniser.readings(Batch.of(messages))
    dictionary = count_terms(scorer.tokeniser, readings, len(messages)).dictionary
    features, columns = table.find(dictionary)
    dictionary, rows = dictionary.select(features), table.normalised(columns, None)
    kinds = scored.kinds()
    is_strange = _strange_kinds(kinds, KNOWLEDGE[origins] * (truths == CLEAN))
    # Where nothing shows what is ordinary, any header or common word would pass for a clue.
    if (in_strange_row := is_strange[kinds].repeat(np.diff(rows.indptr))).any():
        rows.data[in_strange_row & ~_are_rare_words(dictionary, starter)[rows.indices]] = 0
        rows.eliminate_zeros()
    importance = np.where(dictionary.kinds >= term_buffer.FIRST_FIELD, FIELDS_WEIGHT, 1)
    importance[dictionary.kinds == term_buffer.SUBWORD] = SUBWORD_WEIGHT
    importance[dictionary.kinds == term_buffer.SIGNAL] = SIGNAL_WEIGHT
    has_labels = label_table(truths.tolist(), labels)

    weights, cautions = np.zeros((len(features), len(labels))), []
    for column, (label, cut) in enumerate(zip(labels, cuts, strict=True)):
        has_label, lead = has_labels[:, column], logits[:, column] - cut
        # Another label's anchor may well be above this cut too, and says nothing against it.
        used = has_label | (truths == CLEAN) | (origins == CORRECTION) | (lead <= 0)
        problem = ShiftProblem(
            rows[used], importance, origins[used], lead[used], has_label[used], cut
        )
        caution = Caution(NEVER, NEVER)
        if label in learned or CLEAN in learned or (lead[origins == CORRECTION] > 0).any():
            rate = false_positive_rate(label, evidence.rates)
            weights[:, column], caution = fit_shift(problem, rate)
        cautions.append(caution)

    kept = np.flatnonzero(weights.any(axis=1))
    margins = (weights[kept] / model.metadata.calibration.slope).astype(np.float32)
    adjustment = Adjustment(dictionary.select(kept), margins, _fingerprints(evidence.corrections))
    adjusted = with_metadata(
        replace(model, adjustment=adjustment),
        examples=dict(examples),
        cautions=tuple(cautions),
        foundation=foundation.metadata.id,
        strange_kinds=tuple(np.array(KINDS)[is_strange].tolist()),
        evidence=evidence.digest(),
    )
    return with_id(adjusted)


def _fingerprints(corrections: Sequence[Example]) -> NDArray[np.uint32]:
    return np.array([zlib.crc32(e.key + e.label.encode()) for e in corrections], np.uint32)


def _newest(corrections: Sequence[Example]) -> list[Example]:
    counts, keys = Counter[str](), set()
    for example in sorted(corrections, key=lambda example: -example.time):
        counts[example.label] += 1
        if counts[example.label] <= MOST_CORRECTIONS:
            keys.add(example.key)
    return [example for example in corrections if example.key in keys]


def _standing_verdicts(
    sample: Sequence[traffic.Sampled], foundation: Model, live: Model | None
) -> tuple[list[Hashed], list[str]]:
    """Return the sampled messages whose verdict still stands, with `unsure` taken for clean.

    So a model that was rolled back or replaced leaves no trace.
    """
    table = HashedRows.of(hashed := hashed_sample(sample))

    def classes(verdicts: NDArray[np.str_]) -> NDArray[np.str_]:
        return np.where(np.isin(verdicts, FIXED_VERDICTS), CLEAN, verdicts)

    shown = classes(np.array([message.verdict for message in sample], str))
    stands = shown == classes(table.verdicts(foundation))
    if live:
        stands |= shown == classes(table.verdicts(live))
    return [hashed[row] for row in np.flatnonzero(stands)], shown[stands].tolist()


def _strange_kinds(kinds: Ints, knowledge: Doubles) -> NDArray[np.bool_]:
    """Tell for each of KINDS whether too few clean messages are known, and it may yet be common."""
    known = np.bincount(kinds, knowledge, len(KINDS))
    in_any_language = known.reshape(2, -1).sum(axis=1).repeat(len(KINDS) // 2)
    is_strange: NDArray[np.bool_] = known < ENOUGH_KNOWN
    is_strange &= in_any_language < _ENOUGH_TO_CALL_RARE
    return is_strange


def _are_rare_words(dictionary: Dictionary, starter: Model) -> NDArray[np.bool_]:
    """Tell which features are words or pairs of words that the starter seldom or never saw."""
    most = _RARE_SHARE * sum(starter.metadata.examples.values())
    common = starter.dictionary.select(np.flatnonzero(starter.frequencies > most))
    are_rare = np.isin(dictionary.kinds, (term_buffer.WORD, term_buffer.PHRASE))
    are_rare &= ~np.isin(dictionary.keys(), common.keys())
    spellings = dictionary.select(np.flatnonzero(are_rare)).spellings()
    are_rare[are_rare] = [all(map(str.isalpha, each.split(" "))) for each in spellings]
    return are_rare
