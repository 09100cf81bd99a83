"""Disguises of single letters: stacked marks, letter emoji, reversed text and mixed alphabets."""

import numpy as np

from flagger.features.alphabet import (
    CHAR_MASK,
    CLASS_SHIFT,
    DIGIT,
    GONE,
    LOOKS_LIKE_SHIFT,
    LOWER,
    UPPER,
    Cells,
    class_of,
    is_mark,
)
from flagger.features.disguise.korean import is_jamo, is_lead
from flagger.features.disguise.latin import char_at, is_letter
from flagger.features.disguise.lexicon import SEED, UNKNOWN, Lexicon, cost_of, hashed
from flagger.jit import at, routine, step

_OVERRIDE, _END_OF_OVERRIDE = 0x202E, 0x202C
_FIRST_FLAG_LETTER = 0x1F1E6
_MICRO = ord("μ")
_IS_ACCENT = np.zeros(0x70, np.bool_)
"""For each mark from U+0300 on, whether some language's spelling has it."""
_IS_ACCENT[[*range(0x05), *range(0x06, 0x0D), 0x1B, *range(0x23, 0x29), 0x31]] = True
_TALLEST_STACK = 2  # as in Vietnamese
# What each Latin letter passes for in Cyrillic, and in Greek.
_TWINS = np.array([
    [ord(twins.get(letter, "\0")) for letter in "abcdefghijklmnopqrstuvwxyz"]
    for twins in (
        dict(zip("abcehikmoptxy", "авсенікмортху", strict=True)),
        dict(zip("abehikmnoptuvxyz", "αβεηικμηορτυνχυζ", strict=True)),
    )
])  # fmt: skip


@step
def may_be_trick(point: int) -> bool:
    """Tell whether a code point calls for `undo_tricks`."""
    return is_mark(point) | (point == _OVERRIDE) | _is_flag_letter(point)


@step
def _is_flag_letter(char: int) -> bool:
    return (char >= _FIRST_FLAG_LETTER) & (char < _FIRST_FLAG_LETTER + 26)


@routine
def undo_tricks(lexicon: Lexicon, cells: Cells, count: int) -> bool:
    """Undo what `may_be_trick` warns of, and tell whether there was any."""
    found = _unstack(cells, count) | _spell_flags(lexicon, cells, count)
    start = 0
    while start < count:
        end = start + 1
        if cells[at(start)] & CHAR_MASK == _OVERRIDE:
            is_right_to_left = False
            while end < count and cells[at(end)] & CHAR_MASK not in (_END_OF_OVERRIDE, ord("\n")):
                is_right_to_left |= 0x590 <= cells[at(end)] & CHAR_MASK < 0x900
                end += 1
            if not is_right_to_left:
                _reverse_letters(cells, start + 1, end)
                found = True
        start = end
    return found


@step
def _unstack(cells: Cells, count: int) -> bool:
    """Drop all marks, if a Latin or Korean letter has more or odder ones than spelling needs."""
    is_odd, base, stack = False, 0, 0
    for place in range(count):
        char = cells[at(place)] & CHAR_MASK
        if not is_mark(char):
            base, stack = char, 0
        elif is_letter(base) or is_jamo(base) or stack > _TALLEST_STACK:
            stack += 1
            is_odd |= stack > _TALLEST_STACK or char >= 0x370 or not _IS_ACCENT[char - 0x300]
        else:
            stack += 1
            is_odd |= char in (0x488, 0x489)  # these enclose a letter
    for place in range(count if is_odd else 0):
        if is_mark(cells[at(place)] & CHAR_MASK):
            cells[at(place)] = GONE
    return is_odd


@step
def _spell_flags(lexicon: Lexicon, cells: Cells, count: int) -> bool:
    """Two of these letters make a flag. Odd numbers of them, or a word, make none."""
    unpaired, run, key = 0, 0, SEED
    for place in range(count + 1):
        char = char_at(cells, place, count)
        if _is_flag_letter(char):
            run, key = run + 1, hashed(key, char - _FIRST_FLAG_LETTER + ord("a"))
        elif run:
            unpaired += run * (run % 2 == 1 or (run > 2 and cost_of(lexicon, key) != UNKNOWN))
            run, key = 0, SEED
    for place in range(count if unpaired > 2 else 0):
        char = cells[at(place)] & CHAR_MASK
        if _is_flag_letter(char):
            cells[at(place)] = (char - _FIRST_FLAG_LETTER + ord("a")) | LOWER << CLASS_SHIFT
    return unpaired > 2


@step
def _reverse_letters(cells: Cells, start: int, end: int) -> None:
    """A syllable or an accented letter is several cells, which keep their order."""
    first = start
    for place in range(start + 1, end + 1):
        char = char_at(cells, place, end)
        if not (is_mark(char) or (is_jamo(char) and not is_lead(char))):
            _reverse(cells, first, place)
            first = place
    _reverse(cells, start, end)


@step
def _reverse(cells: Cells, start: int, end: int) -> None:
    for offset in range((end - start) // 2):
        left, right = at(start + offset), at(end - 1 - offset)
        cells[left], cells[right] = cells[right], cells[left]


@routine
def unmix_alphabets(lexicon: Lexicon, cells: Cells, count: int) -> bool:
    """Spell in one alphabet each word that borrows look-alike letters from another.

    With no lexicon, as in a model of format 1, words only ever become Latin.
    """
    all_latin = all_foreign = 0
    for place in range(count):
        all_latin += is_letter(cells[at(place)] & CHAR_MASK)
        all_foreign += _is_foreign(cells[at(place)])
    replaced, key = False, SEED
    start = latin = alike = foreign = script = 0
    for end in range(count + 1):
        cell = cells[at(end)] if end < count else 0
        if class_of(cell) >= LOWER:
            char, looks_like = cell & CHAR_MASK, cell >> LOOKS_LIKE_SHIFT
            key = hashed(key, ord("a") - 1 + looks_like if looks_like else char)
            alike += looks_like != 0
            latin += looks_like == 0 and char < 0x80 and class_of(cell) != DIGIT
            foreign += _is_foreign(cell)
            script = char >> 8 if 0x370 <= char < 0x500 else script
            continue
        is_english = alike and len(lexicon) and not foreign and cost_of(lexicon, key) != UNKNOWN
        leans_foreign = foreign or (8 * all_foreign > all_latin and not is_english)
        is_pair = len(lexicon) and script == 3 and latin == 1 and alike + foreign == 1
        if is_pair and (foreign or char_at(cells, end - 2, count) == _MICRO):
            pass  # a unit, such as `kΩ` or `μm`
        elif len(lexicon) and latin and script and leans_foreign:
            replaced |= _spell_in(_TWINS[int(script == 3)], cells, start, end)
        elif alike and not foreign and (latin or (is_english and all_latin and not all_foreign)):
            replaced = True
            for place in range(start, end):
                letter = cells[at(place)] >> LOOKS_LIKE_SHIFT
                if letter:
                    case = UPPER if class_of(cells[at(place)]) == UPPER else LOWER
                    cells[at(place)] = (ord("a") - 1 + letter) | case << CLASS_SHIFT
        start, key = end + 1, SEED
        latin = alike = foreign = script = 0
    return replaced


@step
def _is_foreign(cell: int) -> bool:
    """Tell whether this is a letter with case that is not Latin, and looks like none."""
    is_cased = (class_of(cell) == LOWER) | (class_of(cell) == UPPER)
    return is_cased & (cell & CHAR_MASK >= 0x80) & (cell >> LOOKS_LIKE_SHIFT == 0)


@step
def _spell_in(twins: np.ndarray, cells: Cells, start: int, end: int) -> bool:
    for writes in False, True:
        for place in range(start, end):
            char = cells[at(place)] & CHAR_MASK
            if is_letter(char):
                if not twins[char - ord("a")]:
                    return False
                if writes:
                    cells[at(place)] = (
                        twins[char - ord("a")] | class_of(cells[at(place)]) << CLASS_SHIFT
                    )
    return True
