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
from flagger.features.term_buffer import in_whole_vectors
from flagger.jit import at, eight_bytes, narrow, routine, step, trailing_zeros

Flags = NDArray[np.uint8]

# Two vectorised passes over bytes do the finding. The first says what each cell is:
_LETTER, _DIGIT, _SYMBOL, _VOWEL_KEY, _JAMO, _LOOSE, _REPEAT, _BLANK = (1 << n for n in range(8))
# and the second, from its neighbours, what may start there:
_RESPELT, _TYPED, _SPACED, _WEDGE, _SYLLABLE, _LOOSE_JAMO = (1 << n for n in range(6))
_IN_WORD = _LETTER | _DIGIT | _SYMBOL
_LONGEST_WORD = 40
_BEFORE, _AFTER = 1, 48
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
        _find_suspects(codes, count, suspects, eager & _TYPED != 0)
        now, eager = _restore(lexicon, cells, count, scratch, codes, suspects, eager)
        if now:
            found, count = found | now, _close_gaps(cells, count, scratch)
        if not eager:
            break
    return count, found


@step
def _describe(cells: Cells, count: int, codes: Flags) -> None:
    codes[0] = _BLANK
    for place in range(in_whole_vectors(count)):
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
    for place in range(1, in_whole_vectors(count) + 1):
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
def _is_short_word_after(codes: Flags, blank: int) -> bool:
    goes_on = _has(codes, blank + 3, _JAMO) & _has(codes, blank + 4, _JAMO)
    return _has(codes, blank, _BLANK) & _has(codes, blank + 1, _JAMO) & (not goes_on)


@step
def _find_suspects(codes: Flags, count: int, suspects: Flags, is_eager: bool) -> None:
    """Use `&` and `|` only: a branch would keep this from being vectorised."""
    for here in range(in_whole_vectors(count)):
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
        wedge &= _has(codes, here + 1, _JAMO | _REPEAT)
        syllable = (jamo & (not after_jamo)) & (
            _is_short_word_after(codes, here + 2) | _is_short_word_after(codes, here + 3)
        )
        suspects[at(here)] = (
            _RESPELT * respelt
            | _TYPED * typed
            | _SPACED * spaced
            | _WEDGE * wedge
            | _SYLLABLE * syllable
            | _LOOSE_JAMO * _has(codes, here, _LOOSE)
        )


@step
def _restore(
    lexicon: Lexicon,
    cells: Cells,
    count: int,
    scratch: Cells,
    codes: Flags,
    suspects: Flags,
    eager: int,
) -> tuple[int, int]:
    """Returns what was found, and the kinds of suspect that proved to be wilful disguises."""
    all_found, proven, place = UNCHANGED, 0, _next_suspect(suspects, 0, count)
    while place < count:
        suspect = suspects[at(place)]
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
            start, end, contents = _word_around(codes, place)
            is_free = end - start <= _LONGEST_WORD and not _is_in_link(cells, codes, start)
            is_free = is_free and not _is_address(cells, codes, start, end)
            if is_free and (suspect & _RESPELT or contents & (_DIGIT | _SYMBOL | _REPEAT)):
                kind, is_eager = _RESPELT, eager & _RESPELT != 0
                found = latin.restore_word(lexicon, cells, start, end, is_eager)
            if is_free and suspect & _TYPED and not found:
                kind, is_eager = _TYPED, eager & _TYPED != 0
                if not korean.is_english(lexicon, cells, start, end, is_eager):
                    found = korean.restore_typed(lexicon, cells, start, end, scratch, is_eager)
        proven |= kind * (found == UNMASKED)
        all_found, place = all_found | found, _next_suspect(suspects, max(end, place + 1), count)
    return all_found, proven


@step
def _next_suspect(suspects: Flags, place: int, count: int) -> int:
    while place < count:
        eight = eight_bytes(suspects, place)
        if eight:
            return place + trailing_zeros(eight) // 8
        place += 8
    return count


@step
def _word_around(codes: Flags, place: int) -> tuple[int, int, int]:
    """Return the bounds of the word at a place, and all that its later cells are."""
    start, end, contents = place, place + 1, 0
    while _has(codes, start - 1, _IN_WORD):
        start -= 1
    while _has(codes, end, _IN_WORD):
        contents |= codes[at(end + _BEFORE)]
        end += 1
    return start, end, contents


@step
def _is_in_link(cells: Cells, codes: Flags, start: int) -> bool:
    """Tell whether a word follows `=`, or a slash that ends a host or a scheme."""
    slash = -1
    for place in range(start - 1, max(start - _LONGEST_WORD, -1), -1):
        char = cells[at(place)] & CHAR_MASK
        if _has(codes, place, _BLANK):
            break
        if char == ord("=") or (char in (ord("."), ord(":")) and 0 < slash - place < 6):
            return True
        slash = place if char == ord("/") else slash
    return False


@step
def _is_address(cells: Cells, codes: Flags, start: int, end: int) -> bool:
    """Tell whether a word is the `me@t` of `me@t.co`."""
    if _has(codes, end + 1, _LETTER) and cells[at(end)] & CHAR_MASK == ord("."):
        for place in range(start + 1, end - 1):
            if cells[at(place)] & CHAR_MASK == ord("@"):
                return True
    return False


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
