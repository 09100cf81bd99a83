"""Scores a batch: the margins that the classifier would give its rows, without building them.

A term folds to its squared length and its dot product with each label's weights. For a word that
takes a look-up for each subword, so each thread remembers the words that it has folded. A model's
parts lie side by side in one table, so a term costs one look-up however many parts there are.
"""

import math
import threading
from collections.abc import Sequence
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from flagger.decode.batch import Batch
from flagger.decode.spans import Ints, Spans
from flagger.features.dictionary import Dictionary
from flagger.features.hashed import Hashed, hashed_features
from flagger.features.term_buffer import (
    FIRST_FIELD,
    SIGNAL,
    WORD,
    TermBuffer,
    find_slot,
    groups_of,
    slot_of,
)
from flagger.features.terms import add_subwords, read_terms
from flagger.features.tokeniser import STRETCH_BYTES, Tokeniser, longest_row
from flagger.jit import at, kernel, prefetch, step
from flagger.message import Message
from flagger.model.windows import (
    FEWEST_TOKENS,
    NO_WINDOW,
    WindowRule,
    Windows,
    find_worst,
    new_windows,
)
from flagger.recipes import Features

Doubles = NDArray[np.float64]

_REMEMBERED_WORDS = 1 << 19
_SQUARE, _DOTS = 2, 3
# Coverage starts from this many known letters, since one odd word is no foreign language.
_LETTERS_TAKEN_AS_KNOWN = 12
_FIRST_IDEOGRAPH, _LAST_IDEOGRAPH, _LETTERS_IN_IDEOGRAPH = 0x3041, 0x9FFF, 3


class _Table(NamedTuple):
    """Holds two views of one array, so that a key and its numbers share a cache line."""

    keys: NDArray[np.uint64]
    numbers: NDArray[np.float32]


def _new_table(slots: int, columns: int) -> _Table:
    keys = np.zeros((slots, (_SQUARE + columns + 1) // 2), np.uint64)
    return _Table(keys, keys.view(np.float32))


class Part(NamedTuple):
    """A part is one linear function of a message's terms, normalised by lengths of its own."""

    dictionary: Dictionary
    lengths: NDArray[np.float32] | None
    """None gives every feature a length of 1, whether or not the dictionary has it."""
    weights: NDArray[np.float32]
    """Features × labels."""
    mail_weights: NDArray[np.float32] | None = None
    """If a part has these, they take the place of `weights` for a mail."""


class _Rule(NamedTuple):
    """Describes the weighting, as `features/weighting.py` applies it to rows."""

    counts_repeats: bool
    sublinear: bool
    unit_length: bool
    mean: bool


class _Layout(NamedTuple):
    """A term's numbers are, for each part, a squared length and the weights that are not all 0."""

    starts: Ints
    """Where each part's numbers start, and where the last part's end."""
    margins: Ints
    """For each number, the margin that it adds to, or -1 for a squared length."""


class Scored(NamedTuple):
    """Holds what a scorer found for each row of a batch."""

    margins: Doubles
    """Rows × labels for each part in turn: each label against clean, less the intercept."""
    coverage: Doubles
    """The share of each row's words, by length, that the first part's dictionary holds."""
    is_korean: NDArray[np.bool_]
    """Whether most of a row's letters are Hangul."""
    tokens: Ints
    by_signals: Doubles
    """The share of each margin that is owed to signals."""
    windows: Doubles
    """Rows × labels: the margin with the worst window in place of the text, or NO_WINDOW."""

    @classmethod
    def plain(cls, margins: Doubles) -> Self:
        """Return these margins as those of known words, with no signals and no windows."""
        rows, windows = len(margins), np.full_like(margins, NO_WINDOW)
        none = np.zeros(rows, np.int64)
        return cls(margins, np.ones(rows), none > 0, none, np.zeros_like(margins), windows)


class Term(NamedTuple):
    """Says what one term of a message adds to a margin."""

    kind: int
    spelling: str
    share: float
    """The term's share of the margin includes that of its subwords."""


class Scorer:
    """Scores batches with a linear model. Threads may share one, and then run in parallel."""

    def __init__(
        self, tokeniser: Tokeniser, features: Features, parts: Sequence[Part], windows: WindowRule
    ) -> None:
        self.tokeniser, self._parts = tokeniser, parts
        self._with_parts = partial(_TableScorer, tokeniser, features, windows)

    @cached_property
    def _for_texts(self) -> _TableScorer:
        return self._with_parts(self._parts)

    @cached_property
    def _for_mail(self) -> _TableScorer:
        if all(part.mail_weights is None for part in self._parts):
            return self._for_texts
        parts = [p if p.mail_weights is None else Part(*p[:2], p.mail_weights) for p in self._parts]
        return self._with_parts(parts)

    def score(self, batch: Batch) -> Scored:
        """Return the margins and the coverage of each of the tokeniser's readings."""
        is_mail = batch.is_mail
        if not is_mail.any():
            return self._for_texts.score(batch)
        scored = self._for_mail.score(batch)
        if not is_mail.all():
            texts = self._for_texts.score(batch.select(rows := np.flatnonzero(~is_mail)))
            for column, values in zip(scored, texts, strict=True):
                column[rows] = values
        return scored

    def terms(self, message: Message, label: int) -> list[Term]:
        """Return what each term of one reading adds to a label's margin, in all parts."""
        return (self._for_mail if message.fields else self._for_texts).terms(message, label)

    def worst_window(self, message: Message, label: int) -> tuple[str, list[Term]]:
        """Return the words of a label's worst window, and what each term adds to its margin."""
        return (self._for_mail if message.fields else self._for_texts).worst_window(message, label)

    def hashed(self, message: Message) -> Hashed:
        """Return the features of a message, or of a long one's first stretch, as hashes."""
        return (self._for_mail if message.fields else self._for_texts).hashed(message)


class _TableScorer:
    """Does a scorer's work with one set of weights."""

    def __init__(
        self, tokeniser: Tokeniser, features: Features, windows: WindowRule, parts: Sequence[Part]
    ) -> None:
        self.tokeniser, self._window_rule = tokeniser, windows
        self._rule = _Rule(
            features.counts_repeats,
            features.weighting == "sublinear",
            features.uses_idf,
            bool(features.vector_size) and not features.uses_idf,
        )
        self._labels = labels = parts[0].weights.shape[1]
        self._margins = len(parts) * labels
        # The first label is kept regardless if no other is, since the kernel counts on one.
        used = [np.flatnonzero(part.weights.any(axis=0)).tolist() or [0] for part in parts]
        margins = [[-1, *(number * labels + n for n in own)] for number, own in enumerate(used)]
        self._layout = _Layout(np.cumsum([0, *map(len, margins)]), np.concatenate(margins))
        self._columns = len(self._layout.margins)
        size = sum(len(part.weights) for part in parts)
        self._features = _new_table(3 * size + 1, self._columns)
        for part, start, own in zip(parts, self._layout.starts.tolist(), used, strict=False):
            lengths, weights = part.lengths, np.ascontiguousarray(part.weights[:, own])
            if lengths is None:
                self._features.numbers[:, _SQUARE + start] = 1
                lengths = np.ones(len(weights), np.float32)
            _fill(self._features, _SQUARE + start, part.dictionary.keys(), lengths, weights)
        # What corrections taught has not been measured on windows, and so has no say in them.
        has_say = np.repeat([part.lengths is not None for part in parts], [*map(len, margins)])
        squares = self._layout.starts[:-1].repeat([*map(len, margins)])
        adds = has_say & (self._layout.margins >= 0)
        self._window_rows = (
            np.where(has_say, squares, -1),
            np.where(adds, self._layout.margins % labels, -1),
        )
        self._thread = threading.local()

    def _make_room(self, text_bytes: int) -> None:
        thread, rule = self._thread, self._window_rule
        thread.room = text_bytes
        thread.buffers = (
            self.tokeniser.new_buffer(text_bytes),
            self.tokeniser.new_buffer(text_bytes),
        )
        terms = len(thread.buffers[0].keys)
        thread.folds = np.empty((self._columns, terms), np.float32)
        thread.factors = np.ones((self._columns, 3))  # of the last row's text, fields and signals
        thread.windows = new_windows(rule, *self._window_rows, thread.buffers[0])

    def score(self, batch: Batch) -> Scored:
        thread, batch = self._thread, self.tokeniser.with_signals(batch)
        if not hasattr(thread, "words"):
            thread.words, thread.room = _new_table(_REMEMBERED_WORDS, self._columns), -1
        if (needed := longest_row(batch)) > thread.room:
            self._make_room(2 * needed)
        rows = len(batch.texts.ends)
        margins, by_signals = np.zeros((2, rows, self._margins))
        windows = np.full((rows, self._labels), NO_WINDOW)
        scored = Scored(
            margins,
            np.empty(rows),
            np.empty(rows, np.bool_),
            np.empty(rows, np.int64),
            by_signals,
            windows,
        )
        thread.terms = _score(
            self.tokeniser,
            self._rule,
            self._layout,
            self._features,
            thread.words,
            batch.texts,
            batch.fields,
            thread.buffers,
            thread.folds,
            thread.factors,
            thread.windows,
            scored,
        )
        return scored

    def terms(self, message: Message, label: int) -> list[Term]:
        self.score(Batch.of([message]))
        margins = self._layout.margins
        rows = np.flatnonzero((margins >= 0) & (margins % self._labels == label))
        return self._spelled(self._shares(rows).sum(axis=0))

    def worst_window(self, message: Message, label: int) -> tuple[str, list[Term]]:
        self.score(Batch.of([message]))
        buffer, folds, windows = self._thread.buffers[0], self._thread.folds, self._thread.windows
        (first, last), tokens = windows.bounds[label].tolist(), int(buffer.tokens[0])
        words = buffer.places[first : min(last, tokens)]
        inside = np.union1d(words, buffer.places[tokens + first : tokens + min(last, tokens - 1)])
        rows = np.flatnonzero(windows.labels == label)
        shares = self._shares(rows) * (groups_of(buffer.kinds[: self._thread.terms]) > 0)
        squares = folds[np.ix_(windows.squares[rows], inside)].sum(axis=1, keepdims=True)
        shares[:, inside] = folds[np.ix_(rows, inside)] / np.sqrt(np.maximum(squares, 1))
        terms = self._spelled(shares.sum(axis=0))
        return " ".join(terms[word].spelling for word in words.tolist()), terms

    def _shares(self, rows: Ints) -> Doubles:
        """Return what each term of the last text adds to the margin in these rows of the folds."""
        thread = self._thread
        groups = groups_of(thread.buffers[0].kinds[: thread.terms])
        shares: Doubles = thread.folds[rows, : thread.terms] * thread.factors[np.ix_(rows, groups)]
        return shares

    def _spelled(self, shares: Doubles) -> list[Term]:
        buffer, count = self._thread.buffers[0], len(shares)
        chars = buffer.chars[: buffer.ends[:count].max(initial=0)].tobytes().decode("utf-32-le")
        columns = buffer.kinds[:count], buffer.starts[:count], buffer.ends[:count], shares
        return [
            Term(kind, chars[start:end], share)
            for kind, start, end, share in zip(*(c.tolist() for c in columns), strict=True)
        ]

    def hashed(self, message: Message) -> Hashed:
        first = Message(message.text[:STRETCH_BYTES], message.fields)
        scored = self.score(Batch.of([first]))
        features = hashed_features(self._thread.buffers[0], self._thread.terms)
        return Hashed(features, float(scored.coverage[0]), bool(scored.is_korean[0]))


@kernel
def _fill(
    table: _Table,
    column: int,
    keys: NDArray[np.uint64],
    lengths: NDArray[np.float32],
    weights: NDArray[np.float32],
) -> None:
    for feature in range(len(keys)):
        slot = find_slot(table.keys, keys[feature])
        table.keys[slot, 0] = keys[feature]
        table.numbers[slot, column] = lengths[feature] ** 2
        for label in range(weights.shape[1]):
            table.numbers[slot, column + 1 + label] = weights[feature, label]


@kernel
def _score(
    tokeniser: Tokeniser,
    rule: _Rule,
    layout: _Layout,
    features: _Table,
    words: _Table,
    texts: Spans,
    fields: Spans,
    buffers: tuple[TermBuffer, TermBuffer],
    folds: NDArray[np.float32],
    factors: Doubles,
    windows: Windows,
    scored: Scored,
) -> int:
    """Fill `scored`, and return the number of the last row's terms."""
    rows = len(texts.ends)
    found = (0, 0, 0, 0)
    # Each row is read a turn before it is scored, which gives its prefetches time to arrive.
    for row in range(rows + 1):
        word_terms, text_terms, divided_terms, terms = found
        if row < rows:
            buffer = buffers[row & 1]
            found = _count_groups(
                tokeniser, buffer, read_terms(tokeniser, texts, fields, row, buffer)
            )
            _prefetch_terms(words, buffer, 0, found[0])
            _prefetch_terms(features, buffer, found[0], found[3])
        if row == 0:
            continue
        buffer = buffers[(row - 1) & 1]
        language = _fold_words(features, words, buffer, word_terms, terms, folds, windows)
        scored.coverage[row - 1], scored.is_korean[row - 1] = language
        for term in range(word_terms, terms):
            windows.known[at(term)] = 0
            # A free slot holds what an unknown term counts for.
            _copy_fold(features, find_slot(features.keys, buffer.keys[at(term)]), folds, term)
        scored.tokens[row - 1] = buffer.tokens[0]
        has_windows = len(windows.steps) and buffer.tokens[0] << language[1] >= FEWEST_TOKENS
        if has_windows:
            find_worst(windows, buffer, terms, folds, scored.windows[row - 1])
        for part in range(len(layout.starts) - 1):
            square, end = layout.starts[part], layout.starts[part + 1]
            if rule.counts_repeats:
                _count_repeats(rule, buffer, folds, square, end, divided_terms)
            of_text = _factor(rule, _total(folds, square, 0, text_terms))
            of_fields = _factor(rule, _total(folds, square, text_terms, divided_terms))
            for dots in range(square + 1, end):
                margin, label = layout.margins[dots], windows.labels[dots]
                factors[dots, 0], factors[dots, 1] = of_text, of_fields
                by_signals = _total(folds, dots, divided_terms, terms)
                rest = by_signals + of_fields * _total(folds, dots, text_terms, divided_terms)
                scored.margins[row - 1, margin] = rest + of_text * _total(
                    folds, dots, 0, text_terms
                )
                scored.by_signals[row - 1, margin] = by_signals
                if has_windows and label >= 0:
                    scored.windows[row - 1, label] += rest
    return found[3]


@step
def _count_groups(
    tokeniser: Tokeniser, buffer: TermBuffer, terms: int
) -> tuple[int, int, int, int]:
    """Return where each group ends: words, the text's other terms, the fields' terms, signals."""
    word_terms, text_terms, signals = 0, 0, 0
    for term in range(terms):
        word_terms += tokeniser.rich & (buffer.kinds[at(term)] == WORD)
        text_terms += buffer.kinds[at(term)] < FIRST_FIELD
        signals += buffer.kinds[at(term)] == SIGNAL
    return word_terms, text_terms - signals, terms - signals, terms


@step
def _total(folds: NDArray[np.float32], row: int, first: int, last: int) -> float:
    total = np.float32(0)
    for term in range(first, last):
        total += folds[at(row), at(term)]
    return float(total)


@step
def _prefetch_terms(table: _Table, buffer: TermBuffer, first: int, last: int) -> None:
    for term in range(first, last):
        slot = slot_of(buffer.keys[at(term)], len(table.keys))
        # A row may lie across two cache lines, and a search often goes on to the next rows.
        prefetch(table.keys, slot)
        prefetch(table.keys, slot + 2)


@step
def _copy_fold(table: _Table, slot: int, folds: NDArray[np.float32], term: int) -> None:
    folds[0, at(term)] = abs(table.numbers[at(slot), _SQUARE])
    folds[1, at(term)] = table.numbers[at(slot), _DOTS]
    for column in range(2, len(folds)):
        folds[at(column), at(term)] = table.numbers[at(slot), at(_SQUARE + column)]


@step
def _fold_words(
    features: _Table,
    words: _Table,
    buffer: TermBuffer,
    count: int,
    free: int,
    folds: NDArray[np.float32],
    windows: Windows,
) -> tuple[float, bool]:
    """Fold the first `count` terms. Returns their coverage, and whether they are mostly Korean.

    Terms from `free` on are spare.
    """
    korean_letters = 0
    letters = known_letters = _LETTERS_TAKEN_AS_KNOWN
    for term in range(count):
        slot = slot_of(buffer.keys[at(term)], len(words.keys))
        if words.keys[at(slot), 0] != buffer.keys[at(term)]:
            _remember_word(features, words, slot, buffer, term, free)
        _copy_fold(words, slot, folds, term)
        start = buffer.starts[at(term)]
        first, square = buffer.chars[at(start)], words.numbers[at(slot), _SQUARE]
        length = (buffer.ends[at(term)] - start) * (first >= ord("a"))
        is_ideograph = (first >= _FIRST_IDEOGRAPH) & (first <= _LAST_IDEOGRAPH)
        length *= 1 + (_LETTERS_IN_IDEOGRAPH - 1) * is_ideograph
        is_korean = first >> 8 == 0x11
        letters, korean_letters = letters + length, korean_letters + length * is_korean
        # Korean words take too many endings to be known whole, so their subwords do.
        known = length * ((square > 0) | ((square < 0) & is_korean))
        known_letters += known
        windows.known[at(term)] = known - windows.least_coverage * length
    return known_letters / letters, 2 * korean_letters > letters - _LETTERS_TAKEN_AS_KNOWN


@step
def _remember_word(
    features: _Table, words: _Table, slot: int, buffer: TermBuffer, term: int, free: int
) -> None:
    """The first part's squared length is stored negated if that part lacks the word itself."""
    key = buffer.keys[term]
    words.keys[slot, 0] = key
    prefetch(features.keys, slot_of(key, len(features.keys)))
    last = add_subwords(buffer, free, buffer.starts[term], buffer.ends[term])
    _prefetch_terms(features, buffer, free, last)
    itself = find_slot(features.keys, key)
    for part in range(free, last):
        buffer.counts[at(part)] = find_slot(features.keys, buffer.keys[at(part)])
    for column in range(_SQUARE, words.numbers.shape[1]):
        total = np.float64(features.numbers[itself, column])
        for part in range(free, last):
            total += features.numbers[at(buffer.counts[at(part)]), at(column)]
        words.numbers[slot, column] = total
    if not features.numbers[itself, _SQUARE]:
        words.numbers[slot, _SQUARE] *= -1


@step
def _count_repeats(
    rule: _Rule, buffer: TermBuffer, folds: NDArray[np.float32], square: int, end: int, terms: int
) -> None:
    """Weigh each term by how often it occurs, for the part in those rows."""
    for term in range(terms):
        count = buffer.counts[at(term)]
        amount = 1 + math.log(count) if rule.sublinear and count > 1 else float(count)
        folds[at(square), at(term)] *= amount if rule.mean else amount * amount
        for row in range(square + 1, end):
            folds[at(row), at(term)] *= amount


@step
def _factor(rule: _Rule, squares: float) -> float:
    """Return what a group's dot products are multiplied by, given its squared length."""
    if squares > 0 and (rule.unit_length or rule.mean):
        return 1 / (squares if rule.mean else math.sqrt(squares))
    return 1.0
