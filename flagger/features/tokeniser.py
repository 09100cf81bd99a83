"""`Features`, as kernels take them."""

from typing import NamedTuple, get_args

import msgspec
import numpy as np
from numpy.typing import NDArray

from flagger.decode.batch import Batch
from flagger.decode.signals.text import with_link_signals
from flagger.decode.spans import pack
from flagger.features import alphabet, languages
from flagger.features.alphabet import Alphabet
from flagger.features.dictionary import Dictionary
from flagger.features.term_buffer import WORD, TermBuffer, new_buffer
from flagger.recipes import Features
lazy from flagger.features.log_lines import read_log_lines

STRETCH_BYTES = 32 << 10

_UNITS: tuple[str, ...] = get_args(Features.__annotations__["unit"])
_CAPITAL_SIGMA = "Σ".encode()


class Tokeniser(NamedTuple):
    """Holds the settings that decide a text's terms, in types that kernels can take."""

    alphabet: Alphabet
    unit: int
    rich: bool
    """Symbols, subwords, shapes, marks, signals and mail fields are terms too."""
    by_character: bool
    shortest_token: int
    shortest_ngram: int
    longest_ngram: int
    stop_keys: NDArray[np.uint64]
    """The stop words' keys are sorted, for a binary search."""
    in_order: bool = False
    """Repeats are kept, which makes the terms the message's running text."""

    @classmethod
    def of(cls, features: Features, stored: Alphabet | None = None) -> Tokeniser:
        """Return the tokeniser for these settings, with a model's `stored` alphabet if given."""
        unit = features.unit
        is_split = languages.splitter(unit) is not None or unit == "log"
        letters = stored or (
            alphabet.undisguising() if unit == "token" else alphabet.lower_casing(is_split)
        )
        stops = [alphabet.spell(letters, word) for word in features.stop_words]
        kinds = np.full(len(stops), WORD, np.uint8)
        stop_words = Dictionary.spelled(kinds, "".join(stops), np.array([*map(len, stops)]))
        return cls(
            letters,
            _UNITS.index(unit),
            unit == "token",
            unit == "character",
            2 if unit == "word" else 1,
            *features.ngrams,
            np.sort(stop_words.keys()),
        )

    def readings(self, batch: Batch) -> Batch:
        """Return the rows that the kernel is to read. Call this once for a batch."""
        if self.rich:
            # Long texts in stretches, so that no amount of filler can drown one of them.
            return batch.in_stretches(STRETCH_BYTES)
        if _UNITS[self.unit] == "log":
            return batch._replace(texts=read_log_lines(batch.texts).templates)
        split = languages.splitter(_UNITS[self.unit])
        if split is None and _CAPITAL_SIGMA not in batch.texts.data.tobytes():
            return batch
        # Σ is the one letter whose lower case depends on its neighbours, which no table can say.
        texts = (text.decode(errors="replace") for text in batch.texts.items())
        prepared = [(" ".join(split(text)) if split else text.lower()).encode() for text in texts]
        return batch._replace(texts=pack(prepared))

    def with_signals(self, readings: Batch) -> Batch:
        """Return the readings with the signals of their links, if signals are terms."""
        return with_link_signals(readings) if self.rich else readings

    def new_buffer(self, text_bytes: int) -> TermBuffer:
        """Return a term buffer that has room for any row of this size."""
        return new_buffer(text_bytes, self.longest_ngram)


def longest_row(batch: Batch) -> int:
    """Return the size in bytes of the longest row, with its fields."""
    texts, fields = batch.texts, batch.fields
    return int((texts.ends - texts.starts + fields.ends - fields.starts).max(initial=0))


def with_stop_lists(features: Features) -> Features:
    """Spell the named lists out, so that a model does not depend on them later."""
    words = tuple(sorted(languages.stop_words(features.stop_words)))
    return msgspec.structs.replace(features, stop_words=words)
