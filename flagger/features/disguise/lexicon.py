"""The plain words that a disguised one may stand for. A model stores them as a hash table.

lexicon.txt is made by tools/build_lexicon.py. Line n holds the entries of cost n. An English word's
cost is about -log2 of its share of messages. `+` starts a pair of Korean syllables.
"""

import unicodedata
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from flagger.decode.spans import Ints
from flagger.jit import at, kernel, step

Lexicon = NDArray[np.uint32]

FILE = Path(__file__).with_name("lexicon.txt")
PAIR = "+"
TIGHT, LOOSE, RARE = 1, 2, 3
"""The costs of pairs: common and hardly ever written apart, common and often so, and the rest."""
UNKNOWN = 99
HIGHEST_COST = 15

# Model files depend on this hash.
SEED = np.uint64(0xCBF29CE484222325)
_PRIME = np.uint64(0x9E3779B97F4A7C15)
_MOST_PROBES = 32


@cache
def plain_words() -> Lexicon:
    """Return the table of lexicon.txt."""
    lines = unicodedata.normalize("NFD", FILE.read_text("utf-8")).splitlines()
    entries = [(word, cost) for cost, line in enumerate(lines, 1) for word in line.split()]
    words, costs = zip(*entries, strict=True)
    chars = np.frombuffer("".join(words).encode("utf-32-le"), np.int32)
    table = np.zeros(5 * len(words) // 2, np.uint32)
    _fill(table, chars, np.cumsum([0, *map(len, words)]), np.array(costs))
    return table


@step
def hashed(so_far: np.uint64, char: int) -> np.uint64:
    """Return the hash of a spelling with one more character. Start from SEED."""
    mixed = (so_far ^ np.uint64(char)) * _PRIME
    return np.uint64(mixed ^ mixed >> np.uint64(29))


@step
def cost_of(lexicon: Lexicon, key: np.uint64) -> int:
    """Return the cost of the entry with this hash, or UNKNOWN."""
    entry = np.int64(lexicon[at(_place(lexicon, key))])
    is_found = entry != 0 and entry >> 4 == _check(key)
    return int(entry & HIGHEST_COST) if is_found else UNKNOWN


@step
def _check(key: np.uint64) -> np.int64:
    return np.int64(key & np.uint64(0xFFFFFFF))


@step
def _place(lexicon: Lexicon, key: np.uint64) -> np.int64:
    slot = np.int64((key >> np.uint64(32)) * np.uint64(len(lexicon)) >> np.uint64(32))
    for _ in range(_MOST_PROBES):
        if lexicon[at(slot)] == 0 or np.int64(lexicon[at(slot)]) >> 4 == _check(key):
            break
        slot = (slot + 1) * (slot + 1 < len(lexicon))
    return slot


@kernel
def _fill(table: Lexicon, chars: NDArray[np.int32], bounds: Ints, costs: Ints) -> None:
    for word in range(len(costs)):
        key = SEED
        for index in range(bounds[word], bounds[word + 1]):
            key = hashed(key, chars[index])
        table[_place(table, key)] = _check(key) << 4 | costs[word]
