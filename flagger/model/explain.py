"""A model as people read it: the clues behind one margin, and lists of its terms."""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from flagger.decode.batch import Batch
from flagger.decode.signals import in_plain_words, signal_details
from flagger.decode.spans import Ints
from flagger.features import term_buffer
from flagger.features.dictionary import idf
from flagger.message import CLEAN, MAIL_FIELDS, Message
from flagger.model.decision import decide
from flagger.model.kernel import Scorer
from flagger.model.metadata import Thresholds
from flagger.model.model import Margins, Model

_WEAK_PULL = 0.2
# The tokeniser itself is slow on single words, so it is only asked about so many, outside ASCII.
_WORDS_READ_EXACTLY = 60
_PLAIN_TERM = re.compile(r"[^\W\d_]+|\d+|\S")
_KIND_NAMES = {
    term_buffer.WORD: "word",
    term_buffer.PHRASE: "phrase",
    term_buffer.SUBWORD: "subword",
    term_buffer.CHARACTERS: "characters",
    term_buffer.SHAPE: "shape",
    term_buffer.LENGTH: "length",
    term_buffer.DISGUISE: "disguise",
    term_buffer.SIGNAL: "signal",
}


class Clue(NamedTuple):
    """Says how much one term added to a message's margin."""

    field: str
    term: str
    weight: float
    """Above 0 it pushed towards the label, below 0 towards clean."""


class Neighbour(NamedTuple):
    """Describes the training message that is most like the one explained."""

    row: int
    """The row counts the training messages from 0."""
    label: str
    similarity: float
    text: str


class Explanation(NamedTuple):
    """Says why a message got its margin for its label, or else for the likeliest."""

    label: str
    margin: float
    """The margin is the bias plus all clues' weights. Calibration turns it into the score."""
    bias: float
    clues: list[Clue]
    """The strongest clue comes first."""
    text: str
    """This is the reading that decided: of a long text, its worst stretch."""
    neighbour: Neighbour | None = None
    """Only a nearest-message model has a neighbour, whose lead is then the one clue."""
    part: str | None = None
    """If a part of the text decided, these are its words, as they were read."""


def explain(model: Model, message: Message, thresholds: Thresholds | None = None) -> Explanation:
    """Take a message's margin apart into the terms that made it."""
    batch, thresholds = Batch.of([message]), thresholds or model.metadata.thresholds
    readings = model.scorer.tokeniser.readings(batch)
    logits = model.reading_logits(readings, thresholds)
    label = int(decide(logits.max(axis=0, keepdims=True), model.metadata, thresholds).labels[0])
    scorer, neighbour = model.scorer, None
    bias = float(model.biases[int(bool(message.fields)), label])
    text = readings.texts.item(row := int(logits[:, label].argmax()))
    reading, part = Message(text, message.fields), None
    if isinstance(scorer, Scorer):
        scored = model.margins(Batch.of([reading]))
        if logits[row, label] > model.logits(scored, thresholds)[0, label] + 1e-6:
            part, terms = scorer.worst_window(reading, label)
        else:
            scorers = scorer, model.separate_base and model.separate_base.scorer
            terms = [t for s in scorers if isinstance(s, Scorer) for t in s.terms(reading, label)]
        shares: dict[tuple[int, str], float] = defaultdict(float)
        for kind, spelling, share in terms:
            shares[kind, spelling] += share
        details = signal_details(scorer.tokeniser.with_signals(Batch.of([reading])).fields.item(0))
        clues = [Clue(*describe_term(*t, details), share) for t, share in shares.items() if share]
        if part is None:
            clues += _limits(model, scored, label)
        else:
            slope, offset = model.metadata.calibration.lines(len(model.metadata.labels))[label]
            paid = (logits[row, label] - offset) / slope - bias - sum(shares.values())
            clues.append(Clue("allowance", "for picking the worst part of a long text", paid))
        clues.sort(key=lambda clue: -abs(clue.weight))
    else:
        nearest = scorer.nearest(Batch.of([reading]))
        winner = int(nearest.winners()[0])
        example, similarity = (
            int(nearest.examples[0, winner]),
            float(nearest.similarities[0, winner]),
        )
        wording = model.remembered.message(example).text.decode(errors="replace")
        neighbour = Neighbour(example, (CLEAN, *model.metadata.labels)[winner], similarity, wording)
        clues = [Clue("neighbour", f"row {example}", float(nearest.margins()[0, label]))]
    margin = bias + sum(clue.weight for clue in clues)
    if model.novelty:
        known = model.novelty.kind_of(text)
        held = min(max(margin, known.least), known.most)
        clues.insert(0, Clue("kind of line", known.reason, held - margin))
        margin = held
    part = part and unicodedata.normalize("NFC", part)
    whole = text.decode(errors="replace")
    return Explanation(model.metadata.labels[label], margin, bias, clues, whole, neighbour, part)


def _limits(model: Model, scored: Margins, label: int) -> list[Clue]:
    """Return what the rules for foreign and long texts, and the caution with corrections, add."""
    metadata, unadjusted = model.metadata, model.unadjusted_logits(scored)
    slope, _ = metadata.calibration.lines(len(metadata.labels))[label]
    as_known = model.unadjusted_logits(scored._replace(coverage=np.ones(1)))
    foreign = float((unadjusted - as_known)[0, label] / slope)
    as_short = model.unadjusted_logits(scored._replace(coverage=np.ones(1), tokens=np.ones(1, int)))
    clues = [
        Clue("language", "not one that the starter knows", foreign),
        Clue("allowance", "for a text this long", float((as_known - as_short)[0, label] / slope)),
    ]
    if model.adjustment:
        counted = (model.logits(scored, metadata.thresholds) - unadjusted)[0, label] / slope
        held = float(counted - scored.margins[0, label - len(metadata.labels)])
        clues.append(Clue("caution", "learned from corrections, but not yet certain", held))
    return [clue for clue in clues if abs(clue.weight) > 1e-6]


def highlighted(model: Model, explanation: Explanation, text: str) -> list[tuple[str, float]]:
    """Cut the text into pieces, each with its pull: ±1 for the strongest word, 0 for the weak."""
    weights = {clue.term: clue.weight for clue in explanation.clues if clue.field == "word"}

    exact = itertools.count()

    def weigh(word: str) -> float:
        if word.isascii() or next(exact) >= _WORDS_READ_EXACTLY:
            return sum(weights.get(part, 0.0) for part in _PLAIN_TERM.findall(word.lower()))
        scorer = model.scorer
        terms = scorer.terms(Message(word.encode()), 0) if isinstance(scorer, Scorer) else []
        found = (describe_term(t.kind, t.spelling)[1] for t in terms if t.kind == term_buffer.WORD)
        return sum(weights.get(term, 0.0) for term in found)

    pieces = re.findall(r"\S+|\s+", text)
    known = {word: weigh(word) for word in dict.fromkeys(pieces) if not word.isspace()}
    strongest = max(map(abs, known.values()), default=0)
    pulls = {word: w / strongest for word, w in known.items() if abs(w) > strongest * _WEAK_PULL}
    runs = itertools.groupby(pieces, lambda piece: pulls.get(piece, 0.0))
    return [("".join(run), pull) for pull, run in runs]


def kind_name(kind: int) -> str:
    """Return the name that people see for a kind of term."""
    field, is_shape = divmod(kind - term_buffer.FIRST_FIELD, 2)
    return MAIL_FIELDS[field] + " shape" * is_shape if field >= 0 else _KIND_NAMES[kind]


def describe_term(kind: int, spelling: str, details: Mapping[str, str] = {}) -> tuple[str, str]:
    """Return a dictionary entry's field and term, as people read them. Signals have `details`."""
    spelling = unicodedata.normalize("NFC", spelling)
    if kind == term_buffer.LENGTH:
        spelling = f"about {2 ** (int(spelling) / 2):.0f} characters"
    elif kind == term_buffer.DISGUISE:
        spelling = "stretched or shortened words" if spelling else "disguised letters or words"
    elif kind == term_buffer.SIGNAL:
        spelling = in_plain_words(spelling, details.get(spelling, ""))
    elif kind == term_buffer.PHRASE and spelling != spelling.strip():
        return "first word" if spelling.startswith(" ") else "last word", spelling.strip()
    return kind_name(kind), spelling


class ListedTerm(NamedTuple):
    """Describes one term of a model's dictionary, with its counts in the training data."""

    kind: str
    term: str
    occurrences: int
    messages: int
    idf: float
    weights: dict[str, float]
    """Each label's weight is against clean."""


def most_frequent(model: Model, most: int | None) -> list[ListedTerm]:
    """List the terms that occurred most often in training, or with None all of them."""
    return _entries(model, _top(model, model.occurrences, most))


def strongest(model: Model, side: str, most: int | None) -> list[ListedTerm]:
    """List the terms that push hardest towards a label, or towards clean."""
    weights = model.weights
    pushes = (
        -weights.max(axis=1) if side == CLEAN else weights[:, model.metadata.labels.index(side)]
    )
    return _entries(model, _top(model, pushes, most))


def _top(model: Model, merits: np.ndarray, most: int | None) -> Ints:
    # Subwords would crowd out the words that they come from, so only a full list has them.
    terms = np.flatnonzero(
        (merits > 0) & ((model.dictionary.kinds != term_buffer.SUBWORD) | (not most))
    )
    return terms[np.argsort(-merits[terms], kind="stable")[:most]]


def _entries(model: Model, terms: Ints) -> list[ListedTerm]:
    chosen, frequencies = model.dictionary.select(terms), model.frequencies[terms]
    rarities = idf(frequencies, sum(model.metadata.examples.values()))
    columns = chosen.kinds, model.occurrences[terms], frequencies, rarities, model.weights[terms]
    entries = []
    for spelling, kind, count, messages, rarity, weights in zip(
        chosen.spellings(), *(column.tolist() for column in columns), strict=True
    ):
        by_label = dict(zip(model.metadata.labels, weights, strict=True))
        entries.append(
            ListedTerm(*describe_term(kind, spelling), count, messages, rarity, by_label)
        )
    return entries
