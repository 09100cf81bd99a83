"""Says what each code point is read as.

A cell packs a character with its class. The table is built at training time and stored in the
model, so a model scores the same under any later Unicode version.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from confusable_homoglyphs.confusables import confusables_data

from flagger.features.disguise.lexicon import Lexicon, plain_words
from flagger.jit import step

Cells = NDArray[np.int32]

TABLE_SIZE = 0x34000
MAX_CELLS_PER_BYTE = 2

CHAR_MASK = (1 << 21) - 1
CLASS_SHIFT = 21
SPACE, SYMBOL, IDEOGRAPH, INVISIBLE, LOWER, UPPER, CASELESS, DIGIT = range(8)
GONE = INVISIBLE << CLASS_SHIFT
DISGUISED = 1 << 24
LOOKS_LIKE_SHIFT = 25
"""Five bits: 1 to 26 for the Latin letter that a foreign one looks like."""
EXPANDS = 1 << 30
"""The character bits are then an offset into `expansions`, and the looks-like bits a length."""

_SILENT = re.compile("[\ufeff\ufe00-\ufe0f\u200e\u200f\u202a\u202b\u202d\u2066-\u2069]")
_INVISIBLE = re.compile("[\u0332-\u0338\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\uffa0]")
_IDEOGRAPH = re.compile("[\u3041-\u30ff\u3400-\u9fff\U00020000-\U0003ffff]")
_STANDALONE_JAMO = re.compile("[\u3131-\u318e]")
_STYLED_LETTER = re.compile(r"LATIN (?:LETTER SMALL CAPITAL|(CAPITAL|SMALL) LETTER) ([A-Z])$")


class Alphabet(NamedTuple):
    """Maps each code point to its cell, or to a run of cells in `expansions`."""

    cells: NDArray[np.int32]
    expansions: NDArray[np.int32]
    lexicon: Lexicon = np.zeros(0, np.uint32)
    """With none, only single letters are undisguised."""


@step
def class_of(cell: int) -> int:
    """Return a cell's character class, such as SPACE or DIGIT."""
    return (cell >> CLASS_SHIFT) & 7


@step
def is_mark(char: int) -> bool:
    """Tell whether a character is an accent or another mark that any letter may carry."""
    is_rare = (char >> 6 == 0x1DC0 >> 6) | ((char >= 0x1AB0) & (char < 0x1B00))
    return ((char >= 0x300) & (char < 0x370)) | ((char >= 0x483) & (char <= 0x489)) | is_rare


@cache
def undisguising() -> Alphabet:
    """Return the alphabet that folds case and styled forms, splits Hangul and knows look-alikes."""
    looks_like = _latin_look_alikes()

    def read(char: str) -> list[int]:
        if _SILENT.match(char):
            return []
        plain = char if _STANDALONE_JAMO.match(char) else unicodedata.normalize("NFKD", char)
        if not plain.isascii() and (styled := _STYLED_LETTER.search(unicodedata.name(char, ""))):
            plain = styled[2] if styled[1] == "CAPITAL" else styled[2].lower()
        is_styled = plain != char and len(plain) == 1 and plain.isascii() and plain.isalpha()
        return [
            ord(folded)
            | _class_of(part) << CLASS_SHIFT
            | DISGUISED * is_styled
            | looks_like.get(part, 0) << LOOKS_LIKE_SHIFT
            for part in plain
            for folded in (part if unicodedata.combining(part) else part.casefold())
        ]

    return _tabulate(read)._replace(lexicon=plain_words())


@cache
def lower_casing(is_split: bool) -> Alphabet:
    """Return the alphabet that changes only case. A word is `\\w+`, or in split text `\\S+`."""

    def class_of(char: str) -> int:
        if char.isspace():
            return SPACE
        return LOWER if is_split or char.isalnum() or char == "_" else SYMBOL

    return _tabulate(lambda char: [ord(c) | class_of(c) << CLASS_SHIFT for c in char.lower()])


def spell(alphabet: Alphabet, word: str) -> str:
    """Return a plain word as the dictionary spells it."""
    cells: list[int] = []
    for point in map(ord, word):
        cell = int(alphabet.cells[point]) if point < TABLE_SIZE else point
        start, length = cell & CHAR_MASK, (cell >> LOOKS_LIKE_SHIFT) & 31
        cells += alphabet.expansions[start : start + length].tolist() if cell & EXPANDS else [cell]
    return "".join(chr(cell & CHAR_MASK) for cell in cells)


def is_consistent(alphabet: Alphabet) -> bool:
    """Tell whether a stored table keeps the kernel inside its buffers."""
    if alphabet.cells.shape != (TABLE_SIZE,) or any(each.ndim != 1 for each in alphabet):
        return False
    points = np.flatnonzero(alphabet.cells & EXPANDS)
    cells = alphabet.cells[points]
    lengths = (cells >> LOOKS_LIKE_SHIFT) & 31
    utf8_bytes = np.searchsorted([0, 0x80, 0x800, 0x10000], points, side="right")
    return bool(
        (lengths <= MAX_CELLS_PER_BYTE * utf8_bytes).all()
        and ((cells & CHAR_MASK) + lengths <= len(alphabet.expansions)).all()
    )


def _tabulate(read: Callable[[str], list[int]]) -> Alphabet:
    cells, expansions = [], [0]
    for char in map(chr, range(TABLE_SIZE)):
        reading = read(char)
        if len(reading) == 1:
            cells.append(reading[0])
        elif len(reading) > MAX_CELLS_PER_BYTE * len(char.encode()):
            cells.append(ord(char) | SYMBOL << CLASS_SHIFT)
        else:
            cells.append(EXPANDS | len(reading) << LOOKS_LIKE_SHIFT | len(expansions))
            expansions += reading
    return Alphabet(np.array(cells, np.int32), np.array(expansions, np.int32))


def _class_of(char: str) -> int:
    category = unicodedata.category(char)
    if category == "Cf" or _INVISIBLE.match(char):
        return INVISIBLE
    if char.isspace() or char == "\u2800":
        return SPACE
    if category[0] == "N":
        return DIGIT
    if category[0] not in "LM":
        return SYMBOL
    if _IDEOGRAPH.match(char):
        return IDEOGRAPH
    return UPPER if char.isupper() else LOWER if char.islower() else CASELESS


def _latin_look_alikes() -> dict[str, int]:
    """Map foreign letters to the Latin ones (1 to 26) that Unicode calls confusable with them."""

    letters = {"ғ": "f"}  # it stands in for the small capital F
    for latin in "ABCDEFGHJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz":
        for entry in confusables_data.get(latin, ()):
            char = entry["c"].strip("\u200e")
            if len(char) == 1 and char.isalpha() and not char.isascii():
                # Unicode files whatever looks like a capital I under the small L.
                letters[char] = "i" if latin == "l" and char.isupper() else latin.lower()
    for char, latin in list(letters.items()):
        letters.setdefault(char.lower(), latin)
    return {char: ord(latin) - ord("a") + 1 for char, latin in letters.items() if char > "\x7f"}
