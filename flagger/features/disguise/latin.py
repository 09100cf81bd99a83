"""Latin words that are spaced out, stretched, accented, or spelled with digits and symbols."""

import numpy as np

from flagger.features.alphabet import (
    CHAR_MASK,
    CLASS_SHIFT,
    GONE,
    LOWER,
    SPACE,
    UPPER,
    Cells,
    class_of,
    is_mark,
)
from flagger.features.disguise.lexicon import SEED, UNKNOWN, Lexicon, cost_of, hashed
from flagger.jit import at, routine, step

UNCHANGED, TIDIED, RESPELLED, UNMASKED = 0, 1, 3, 7
"""What a restoration found: accents, a disguise that honest writers use too, or a wilful one."""

_STANDS_FOR = {"0": "o", "1": "il", "3": "e", "4": "a", "5": "s", "6": "gb", "7": "t", "8": "b"}
_STANDS_FOR |= {"9": "g", "@": "a", "$": "s", "!": "il", "|": "li", "+": "t", "*": "uioaec"}
_LETTERS = np.zeros((128, 7), np.uint8)
"""For each ASCII character, how many letters it may stand for, and then those letters."""
for _char, _letters in _STANDS_FOR.items():
    _LETTERS[ord(_char), : len(_letters) + 1] = [len(_letters), *_letters.encode()]

_LONGEST_PLAIN_WORD = 16
_MOST_GUESSES = 40
_CLEAR_LEAD, _COMMON_COST = 2, 11
_WORD_COST, _STRAY_LETTER_COST = 3, 11
_MOST_SPACED = 60
_WIDEST_GAP = 4
_BLANK = ord(" ") | SPACE << CLASS_SHIFT


@step
def char_at(cells: Cells, place: int, count: int) -> int:
    """Return the character at a place, or a blank outside the text."""
    return int(cells[at(place)] & CHAR_MASK) if 0 <= place < count else ord(" ")


@step
def is_letter(char: int) -> bool:
    """Tell whether a character is a Latin letter. Cells hold them in lower case."""
    return (char >= ord("a")) & (char <= ord("z"))


@step
def _is_digit(char: int) -> bool:
    return (char >= ord("0")) & (char <= ord("9"))


@step
def _stand_ins(char: int) -> int:
    return int(_LETTERS[at(char), 0]) if char < 128 else 0


@routine
def restore_word(lexicon: Lexicon, cells: Cells, start: int, end: int, is_eager: bool) -> int:
    """Respell `b1tch`, `f*ck`, `bítch` or `fuuuck` as the commonest word that it may stand for."""
    # These are punctuation at a word's end, and at its start they are emphasis.
    while start < end and cells[at(end - 1)] & CHAR_MASK in (ord("!"), ord("*"), ord("+")):
        end -= 1
    while start < end and cells[at(start)] & CHAR_MASK in (ord("*"), ord("+")):
        start += 1
    letters, stand_ins, leading_digits, guesses, key = 0, 0, 0, 1, SEED
    is_stretched = has_marks = False
    for place in range(start, end):
        char = cells[at(place)] & CHAR_MASK
        key, letters = hashed(key, char), letters + is_letter(char)
        leading_digits += _is_digit(char) and place - start == leading_digits
        has_marks |= is_mark(char)
        if _stand_ins(char):
            stand_ins += 1
            guesses = min(guesses * _stand_ins(char), _MOST_GUESSES)
        elif _run_length(cells, place, end) == 3 and is_letter(char):
            is_stretched, guesses = True, min(2 * guesses, _MOST_GUESSES)
    # `10s`, `100k` and `5th` are amounts.
    is_amount = 0 < leading_digits == stand_ins and letters <= 2 and not _ends_in_ss(cells, end)
    if not (letters and (stand_ins or is_stretched or has_marks)):
        return UNCHANGED
    if letters == 1 and _is_price_or_size(cells, start, end):
        return UNCHANGED
    # `a7` and `sn1` are names.
    is_code = end - start < 4 and _is_digit(cells[at(end - 1)] & CHAR_MASK)
    is_code |= stand_ins > 0 and end - start < 3
    if (is_amount or is_code) and not (is_eager and leading_digits < 2):
        return UNCHANGED
    best, least = -1, cost_of(lexicon, key) - _CLEAR_LEAD
    if not (stand_ins or is_stretched):
        least = min(least, _COMMON_COST)  # most accents belong to another language
    for guess in range(guesses):
        cost = _spell(lexicon, cells, start, end, guess, False)
        if cost < least:
            best, least = guess, cost
    if best < 0:
        return UNCHANGED
    _spell(lexicon, cells, start, end, best, True)
    return UNMASKED if stand_ins else RESPELLED if is_stretched else TIDIED


@step
def _is_price_or_size(cells: Cells, start: int, end: int) -> bool:
    """Tell whether a word of one letter is such as `$5k` or `4x4`."""
    for place in range(start, end - 1):
        char = cells[at(place)] & CHAR_MASK
        is_sign = char == ord("$") if place == start else char == ord("x")
        if is_sign and _is_digit(cells[at(place + 1)] & CHAR_MASK):
            return True
    return False


@step
def _ends_in_ss(cells: Cells, end: int) -> bool:
    return end > 1 and cells[end - 1] & CHAR_MASK == cells[end - 2] & CHAR_MASK == ord("s")


@step
def _run_length(cells: Cells, place: int, end: int) -> int:
    length = 1
    while place + length < end and (cells[at(place + length)] ^ cells[at(place)]) & CHAR_MASK == 0:
        length += 1
    return length


@routine
def _spell(lexicon: Lexicon, cells: Cells, start: int, end: int, guess: int, writes: bool) -> int:
    """Return the cost of one guess, whose digits say which choice to make at each place."""
    key, place, case, length = SEED, start, LOWER, 0
    while place < end:
        char, run, kept = cells[at(place)] & CHAR_MASK, 1, 1
        choices = _stand_ins(char)
        if choices:
            char, guess = _LETTERS[at(char), 1 + guess % choices], guess // choices
        elif is_mark(char):
            kept = 0
        elif is_letter(char):
            case = class_of(cells[at(place)]) if length else LOWER
            same = _run_length(cells, place, end)
            if same >= 3:
                run, kept, guess = same, 1 + guess % 2, guess // 2
        for offset in range(run):
            key = hashed(key, char) if offset < kept else key
            if writes and offset >= kept:
                cells[at(place + offset)] = GONE
            elif writes and choices:
                cells[at(place)] = char | case << CLASS_SHIFT
        place, length = place + run, length + kept
    return cost_of(lexicon, key) if length > 1 else UNKNOWN


@step
def _is_alphanumeric(cells: Cells, place: int, count: int) -> bool:
    char = char_at(cells, place, count)
    if char == ord("'") or char == ord("’"):
        # It belongs to the word in `I'm`, and parts the letters in `f'r'e'e`.
        before, after = char_at(cells, place - 1, count), char_at(cells, place + 1, count)
        recurs = char in (char_at(cells, place - 2, count), char_at(cells, place + 2, count))
        return not (recurs and is_letter(before) and is_letter(after))
    return char != ord(" ") and cells[at(place)] != GONE and class_of(cells[at(place)]) >= LOWER


@step
def _is_single(cells: Cells, place: int, count: int) -> bool:
    char = char_at(cells, place, count)
    return (is_letter(char) or _is_digit(char)) and not (
        _is_alphanumeric(cells, place - 1, count) or _is_alphanumeric(cells, place + 1, count)
    )


@routine
def restore_spaced(
    lexicon: Lexicon, cells: Cells, count: int, start: int, scratch: Cells, is_eager: bool
) -> tuple[int, int]:
    """Join `b i t c h` or `f.r.e.e` into words. Returns what was found, and where that ends."""
    # The scratch holds each letter's place, its gap, and the best way to spell up to it.
    places, gaps, costs, firsts = 0, _MOST_SPACED + 1, 2 * _MOST_SPACED + 2, 3 * _MOST_SPACED + 3
    size, place, gap, letters, has_blank = 0, start, 0, 0, False
    while size < _MOST_SPACED and _is_single(cells, place, count):
        scratch[places + size], scratch[gaps + size] = place, gap
        size, letters = size + 1, letters + is_letter(cells[at(place)] & CHAR_MASK)
        gap, last = 0, place
        place += 1
        while place < count and place - last <= _WIDEST_GAP and class_of(cells[at(place)]) < LOWER:
            gap += 2 + (class_of(cells[at(place)]) == SPACE)  # a blank parts more than a dot
            place += 1
    if size < 3 - is_eager or 2 * letters <= size:
        return UNCHANGED, max(start + 1, scratch[places + size - 1] if size else 0)
    end = scratch[places + size - 1] + 1
    for place in range(start, end):
        has_blank |= class_of(cells[at(place)]) == SPACE
    is_dotted = not has_blank and char_at(cells, start + 1, count) == ord(".")
    is_capital = class_of(cells[at(end - 1)]) == UPPER
    if is_dotted and size <= 3 and (is_capital or char_at(cells, end, count) == ord(".")):
        return UNCHANGED, end  # U.S.A.
    scratch[costs], usual_gap = 0, _commonest(scratch, gaps + 1, gaps + size)
    for stop in range(1, size + 1):
        scratch[costs + stop] = 1 << 20
    for first in range(size):
        key = SEED
        for stop in range(first + 1, min(first + _LONGEST_PLAIN_WORD, size) + 1):
            if stop > first + 1 and scratch[gaps + stop - 1] > usual_gap:
                break
            key = hashed(key, _as_letter(cells[at(scratch[places + stop - 1])] & CHAR_MASK))
            cost = cost_of(lexicon, key) + _WORD_COST
            is_word = cost < UNKNOWN and (stop > first + 1 or cost < _STRAY_LETTER_COST - 3)
            cost = cost if is_word else _STRAY_LETTER_COST * (stop - first)
            if scratch[costs + first] + cost <= scratch[costs + stop]:
                scratch[costs + stop] = scratch[costs + first] + cost
                scratch[firsts + stop] = first if is_word else ~first
    longest, stop = 0, size
    while stop:
        first = scratch[firsts + stop]
        longest, stop = max(longest, (stop - first) * (first >= 0)), max(first, ~first)
    if longest < 3 - is_eager and letters < 6:
        return UNCHANGED, end
    for place in range(start, end):
        if class_of(cells[at(place)]) < LOWER:
            cells[at(place)] = GONE
    stop = size
    while stop:
        first = scratch[firsts + stop]
        for index in range(first if first >= 0 else stop, stop):
            place = scratch[places + index]
            char = cells[at(place)] & CHAR_MASK
            if _is_digit(char) and stop > first + 1:
                cells[at(place)] = _as_letter(char) | LOWER << CLASS_SHIFT
        stop = max(first, ~first)
        if stop:
            cells[at(scratch[places + stop] - 1)] = _BLANK
    return UNMASKED, end


@step
def _commonest(values: Cells, start: int, end: int) -> int:
    """Return the value that fills over half of these places, or else the least."""
    least = values[start]
    for place in range(start, end):
        least, same = min(least, values[place]), 0
        for other in range(start, end):
            same += values[other] == values[place]
        if 2 * same > end - start:
            return int(values[place])
    return int(least)


@step
def _as_letter(char: int) -> int:
    return int(_LETTERS[at(char), 1]) if _stand_ins(char) else char
