"""Finds the few places in a text where a word may be in disguise, and has them restored."""

import numpy as np
from numpy.typing import NDArray

from flagger.features.alphabet import (
    CASELESS,
    CHAR_MASK,
    CLASS_SHIFT,
    GONE,
    SPACE,
    Cells,
    class_of,
    is_mark,
)
from flagger.features.disguise import korean, latin
from flagger.features.disguise.korean import FIRST_LOOSE, LAST_LOOSE, SPELLED_OUT, STAND_IN, is_jamo
from flagger.features.disguise.latin import UNCHANGED, UNMASKED, is_letter
from flagger.features.disguise.lexicon import Lexicon
from flagger.jit import at, narrow, routine, step

Flags = NDArray[np.uint8]

# Two vectorised passes over bytes do the finding. The first says what each cell is:
_LETTER, _DIGIT, _SYMBOL, _VOWEL_KEY, _JAMO, _LOOSE, _REPEAT, _BLANK = (1 << n for n in range(8))
# and the second, from its neighbours, what may start there:
_RESPELT, _TYPED, _SPACED, _WEDGE, _SYLLABLE, _LOOSE_JAMO = (1 << n for n in range(6))
_BEFORE, _AFTER = 1, 8
_VOWEL_KEYS = korean.VOWEL_KEYS
_LAUGH, _GIGGLE, _TEAR, _SOB = map(ord, "ㅋㅎㅠㅜ")


@routine
def undisguise(
    lexicon: Lexicon, cells: Cells, count: int, scratch: Cells, codes: Flags, suspects: Flags
) -> tuple[int, int]:
    """Restore the disguised words. Returns the number of cells, and what was found."""
    found, eager = UNCHANGED, 0
    for _ in range(2):
        _describe(cells, count, codes)
        if not _find_suspects(codes, count, suspects, eager & _TYPED != 0):
            break
        now, eager = _restore(lexicon, cells, count, scratch, suspects, eager)
        if now:
            found, count = found | now, _close_gaps(cells, count, scratch)
        if not eager:
            break
    return count, found


@step
def _describe(cells: Cells, count: int, codes: Flags) -> None:
    codes[0] = _BLANK
    for place in range(count):
        cell = cells[at(place)]
        char = narrow(cell & CHAR_MASK)
        is_digit = ((char >= ord("0")) & (char <= ord("9"))) | (char == ord("$")) | is_mark(char)
        is_symbol = (char == ord("@")) | (char == ord("!")) | (char == ord("*"))
        is_symbol |= (char == ord("|")) | (char == ord("+"))
        is_emoticon = (char == _LAUGH) | (char == _GIGGLE) | (char == _TEAR) | (char == _SOB)
        is_vowel_key = np.int32(_VOWEL_KEYS) >> np.int32((char - ord("a")) & 31) & 1
        codes[at(place + _BEFORE)] = (
            is_letter(char) * (_LETTER | _VOWEL_KEY * is_vowel_key)
            | _DIGIT * is_digit
            | _SYMBOL * is_symbol
            | _JAMO * is_jamo(char)
            | _LOOSE * ((char >= FIRST_LOOSE) & (char <= LAST_LOOSE) & (not is_emoticon))
            | _BLANK * (class_of(cell) == SPACE)
        )
    for place in range(1, count):
        is_repeat = (cells[at(place)] ^ cells[at(place - 1)]) & CHAR_MASK == 0
        codes[at(place + _BEFORE)] |= _REPEAT * is_repeat
    for place in range(count, count + _AFTER):
        codes[at(place + _BEFORE)] = _BLANK


@step
def _has(codes: Flags, place: int, flags: int) -> bool:
    return bool(np.uint8(codes[at(place + _BEFORE)] & np.uint8(flags)) != 0)


@step
def _is_consonant_key(codes: Flags, place: int) -> bool:
    return _has(codes, place, _LETTER) & (not _has(codes, place, _VOWEL_KEY))


@step
def _is_single(codes: Flags, place: int) -> bool:
    has_neighbour = _has(codes, place - 1, _LETTER | _DIGIT) | _has(
        codes, place + 1, _LETTER | _DIGIT
    )
    return _has(codes, place, _LETTER | _DIGIT) & (not has_neighbour)


@step
def _starts_syllable(codes: Flags, place: int) -> bool:
    return _is_consonant_key(codes, place) & _has(codes, place + 1, _VOWEL_KEY)


@step
def _find_suspects(codes: Flags, count: int, suspects: Flags, is_eager: bool) -> bool:
    """Use `&` and `|` only: a branch would keep this from being vectorised."""
    any_found = np.uint8(0)
    for here in range(count):
        letter, starts_word = _has(codes, here, _LETTER), not _has(codes, here - 1, _LETTER)
        respelt = letter & (
            _has(codes, here - 1, _DIGIT | _SYMBOL)
            | _has(codes, here + 1, _DIGIT)
            | (_has(codes, here + 1, _REPEAT) & _has(codes, here + 2, _REPEAT))
        )
        # A second syllable follows the first one's vowels and finals.
        second = _starts_syllable(codes, here + 2) | (
            _has(codes, here + 2, _LETTER)
            & (
                _starts_syllable(codes, here + 3)
                | (_is_consonant_key(codes, here + 3) & _starts_syllable(codes, here + 4))
            )
        )
        typed = starts_word & _starts_syllable(codes, here) & (second | is_eager)
        spaced = _is_single(codes, here) & (
            _is_single(codes, here + 2) | _is_single(codes, here + 3) | _is_single(codes, here + 4)
        )
        jamo, after_jamo = _has(codes, here, _JAMO), _has(codes, here - 1, _JAMO)
        wedge = after_jamo & (not _has(codes, here, _JAMO | _BLANK | _LOOSE))
        wedge &= not _has(codes, here + 1, _BLANK)
        syllable = (jamo & (not after_jamo)) & (
            (_has(codes, here + 2, _BLANK) & _has(codes, here + 3, _JAMO))
            | (_has(codes, here + 3, _BLANK) & _has(codes, here + 4, _JAMO))
        )
        found = np.uint8(
            _RESPELT * respelt
            | _TYPED * typed
            | _SPACED * spaced
            | _WEDGE * wedge
            | _SYLLABLE * syllable
            | _LOOSE_JAMO * _has(codes, here, _LOOSE)
        )
        suspects[at(here)] = found
        any_found |= found
    return bool(any_found)


@step
def _restore(
    lexicon: Lexicon, cells: Cells, count: int, scratch: Cells, suspects: Flags, eager: int
) -> tuple[int, int]:
    """Returns what was found, and the kinds of suspect that proved to be wilful disguises."""
    all_found, proven, place = UNCHANGED, 0, 0
    while place < count:
        suspect = suspects[at(place)]
        if not suspect:
            place += 1
            continue
        found, end, kind = UNCHANGED, place, 0
        if suspect & _SPACED:
            kind, is_eager = _SPACED, eager & _SPACED != 0
            found, end = latin.restore_spaced(lexicon, cells, count, place, scratch, is_eager)
        if suspect & _WEDGE:
            kind, is_eager = _WEDGE, eager & _WEDGE != 0
            found, end = korean.restore_wedged(lexicon, cells, count, place, is_eager)
        elif suspect & _SYLLABLE:
            found, end = korean.restore_spaced_syllables(lexicon, cells, count, place)
        elif suspect & _LOOSE_JAMO:
            found, end = korean.restore_jamo(cells, count, place)
        if suspect & (_RESPELT | _TYPED) and not found:
            start, end, is_free = latin.word_bounds(cells, count, place)
            if is_free:
                kind, is_eager = _RESPELT, eager & _RESPELT != 0
                found = latin.restore_word(lexicon, cells, start, end, is_eager)
            if is_free and not found:
                kind, is_eager = _TYPED, eager & _TYPED != 0
                found = korean.restore_typed(lexicon, cells, start, end, scratch, is_eager)
        proven |= kind * (found == UNMASKED)
        all_found, place = all_found | found, max(end, place + 1)
    return all_found, proven


@step
def _close_gaps(cells: Cells, count: int, scratch: Cells) -> int:
    kept = 0
    for place in range(count):
        cell = cells[at(place)]
        if cell & CHAR_MASK < STAND_IN:
            scratch[at(kept)] = cell
            kept += cell != GONE
            continue
        for char in SPELLED_OUT[(cell & CHAR_MASK) - STAND_IN]:
            scratch[at(kept)] = char | CASELESS << CLASS_SHIFT
            kept += char != 0
    for place in range(kept):
        cells[at(place)] = scratch[at(place)]
    return kept
