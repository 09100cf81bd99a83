"""The features dictionary: each term's kind and spelling."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.spans import Ints
from flagger.features.term_buffer import TermBuffer, key_of, new_buffer, sum_chars
from flagger.jit import at, kernel, step


class Dictionary(NamedTuple):
    """Holds the kind and the spelling of each term, in flat arrays that kernels can read."""

    kinds: NDArray[np.uint8]
    chars: NDArray[np.int32]
    bounds: Ints
    """Term t is spelled `chars[bounds[t] : bounds[t + 1]]`."""

    @classmethod
    def spelled(cls, kinds: NDArray[np.uint8], text: str, lengths: Ints) -> Dictionary:
        """Build a dictionary from its spellings, given end to end, and their lengths."""
        chars = np.array([text]).view(np.int32)[: len(text)]
        return cls(kinds, chars, np.append(0, np.cumsum(lengths, dtype=np.int64)))

    def text(self) -> str:
        """Return all spellings, end to end."""
        return self.chars.tobytes().decode("utf-32-le")

    def spellings(self) -> list[str]:
        """Return each term's spelling."""
        text, bounds = self.text(), self.bounds.tolist()
        return [text[start:end] for start, end in itertools.pairwise(bounds)]

    def select(self, terms: Ints) -> Dictionary:
        """Return a dictionary of these terms, in this order."""
        starts, lengths = self.bounds[terms], np.diff(self.bounds)[terms]
        bounds = np.append(0, np.cumsum(lengths))
        places = np.repeat(starts - bounds[:-1], lengths) + np.arange(bounds[-1])
        return Dictionary(self.kinds[terms], self.chars[places], bounds)

    def keys(self) -> NDArray[np.uint64]:
        """Return the hash by which kernels look each term up."""
        keys = np.empty(len(self.kinds), np.uint64)
        _fill_keys(self, new_buffer(int(np.diff(self.bounds).max(initial=0)), 1), keys)
        return keys


def idf(frequencies: NDArray[np.integer], messages: int) -> NDArray[np.float64]:
    """Return the inverse document frequency, smoothed as scikit-learn does."""
    rarity: NDArray[np.float64] = np.log((1 + messages) / (1 + frequencies)) + 1
    return rarity


@step
def copy_to_buffer(dictionary: Dictionary, term: int, buffer: TermBuffer) -> int:
    """Spell a term from `chars[1]` on, between blanks, and return where it ends."""
    end = 1
    for index in range(dictionary.bounds[term], dictionary.bounds[term + 1]):
        buffer.chars[at(end)] = dictionary.chars[at(index)]
        end += 1
    buffer.chars[0] = buffer.chars[at(end)] = ord(" ")
    sum_chars(buffer, 0, end + 1)
    return end


@kernel
def _fill_keys(dictionary: Dictionary, buffer: TermBuffer, keys: NDArray[np.uint64]) -> None:
    for term in range(len(keys)):
        keys[term] = key_of(
            buffer, dictionary.kinds[term], 1, copy_to_buffer(dictionary, term, buffer)
        )
