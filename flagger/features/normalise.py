"""UTF-8 to cells, undoing disguise on the way."""

from typing import Any

import numpy as np

from flagger.decode.spans import Bytes
from flagger.features.alphabet import (
    CHAR_MASK,
    CLASS_SHIFT,
    DIGIT,
    DISGUISED,
    EXPANDS,
    IDEOGRAPH,
    INVISIBLE,
    LOOKS_LIKE_SHIFT,
    LOWER,
    SYMBOL,
    TABLE_SIZE,
    UPPER,
    Alphabet,
    Cells,
    class_of,
)
from flagger.features.disguise.letters import may_be_trick, undo_tricks, unmix_alphabets
from flagger.jit import at, eight_bytes, step

_REPLACEMENT = 0xFFFD
_HIGH_BITS = np.uint64(0x8080808080808080)


@step
def normalise(
    alphabet: Alphabet, data: Bytes, start: int, end: int, cells: Cells
) -> tuple[int, bool]:
    """Fill `cells`. Returns their number, and whether a word was in disguise."""
    count, flags = 0, 0
    has_invisible = has_trick = False
    while start < end:
        while start + 8 <= end and not eight_bytes(data, start) & _HIGH_BITS:
            for offset in range(8):
                cells[at(count + offset)] = alphabet.cells[data[at(start + offset)]]
            start, count = start + 8, count + 8
        if start == end:
            break
        point = np.int64(data[at(start)])
        start += 1
        if point < 0x80:
            cells[at(count)] = alphabet.cells[at(point)]
            count += 1
            continue
        point, start = finish_code_point(point, data, start, end)
        cell = _cell_of(alphabet, point)
        if cell & EXPANDS:
            for index in range((cell >> LOOKS_LIKE_SHIFT) & 31):
                part = alphabet.expansions[at((cell & CHAR_MASK) + index)]
                cells[at(count)] = part
                has_invisible |= class_of(part) == INVISIBLE
                flags |= part
                count += 1
        else:
            cells[at(count)] = cell
            has_invisible |= class_of(cell) == INVISIBLE
            has_trick |= may_be_trick(int(point))
            flags |= cell
            count += 1
    disguised = flags & DISGUISED != 0
    if has_trick and len(alphabet.lexicon) and undo_tricks(alphabet.lexicon, cells, count):
        disguised = has_invisible = True
    if has_invisible:
        count, split_a_word = _drop_invisible(cells, count)
        disguised |= split_a_word
    if flags >> LOOKS_LIKE_SHIFT:
        disguised |= unmix_alphabets(alphabet.lexicon, cells, count)
    return count, disguised


@step
def finish_code_point(lead: np.int64, data: Bytes, start: int, end: int) -> tuple[np.int64, int]:
    """Return the code point of the UTF-8 sequence that `lead` began, or U+FFFD, and its end."""
    following = 1 if lead < 0xE0 else 2 if lead < 0xF0 else 3
    if lead < 0xC2 or start + following > end:
        return np.int64(_REPLACEMENT), start
    point = lead & (0x3F >> following)
    for index in range(start, start + following):
        if data[at(index)] & 0xC0 != 0x80:
            return np.int64(_REPLACEMENT), start
        point = point << 6 | (data[at(index)] & 0x3F)
    if point & ~0x7FF == 0xD800 or point > 0x10FFFF:
        point = np.int64(_REPLACEMENT)
    return point, start + following


@step
def _cell_of(alphabet: Alphabet, point: np.int64) -> Any:
    if point < TABLE_SIZE:
        return np.int64(alphabet.cells[at(point)])
    # The higher planes hold tag characters, read like a zero-width space, and private use.
    kind = class_of(alphabet.cells[0x200B]) if point >> 12 == 0xE0 else SYMBOL
    return point | kind << CLASS_SHIFT


@step
def _drop_invisible(cells: Cells, count: int) -> tuple[int, bool]:
    kept = 0
    after_invisible, split_a_word = False, False
    for index in range(count):
        cell = cells[index]
        if class_of(cell) == INVISIBLE:
            after_invisible = True
            continue
        if after_invisible and kept and _needs_no_joiner(cells[kept - 1]):
            split_a_word |= _needs_no_joiner(cell)
        after_invisible = False
        cells[kept] = cell
        kept += 1
    return kept, split_a_word


@step
def _needs_no_joiner(cell: int) -> bool:
    """Tell whether a letter's script is spelled without joiners, unlike Arabic or Devanagari."""
    kind = class_of(cell)
    return kind in (LOWER, UPPER, DIGIT, IDEOGRAPH) or (cell & CHAR_MASK) >> 8 == 0x11


@step
def mask_dates(cells: Cells, count: int) -> None:
    """Zero the digits of dates and times: three numbers joined by `-/.`, or two by `:`."""
    is_possible = False
    for index in range(1, count - 1):
        is_possible |= (
            (class_of(cells[at(index - 1)]) == DIGIT)
            & _joins(cells[at(index)] & CHAR_MASK)
            & (class_of(cells[at(index + 1)]) == DIGIT)
        )
    digits = 0
    for index in range(count if is_possible else 0):
        digits += class_of(cells[at(index)]) == DIGIT
    index = 0
    while digits >= 3 and index < count:
        if class_of(cells[at(index)]) != DIGIT:
            index += 1
            continue
        start, joints = index, 0
        while index < count:
            if class_of(cells[at(index)]) != DIGIT:
                char = cells[at(index)] & CHAR_MASK
                if (
                    not _joins(char)
                    or index + 1 == count
                    or class_of(cells[at(index + 1)]) != DIGIT
                ):
                    break
                joints += 2 if char == ord(":") else 1
            index += 1
        if joints >= 2:
            for place in range(start, index):
                if class_of(cells[at(place)]) == DIGIT:
                    cells[at(place)] = ord("0") | DIGIT << CLASS_SHIFT


@step
def _joins(char: int) -> bool:
    return (char == ord(":")) | ((char >= ord("-")) & (char <= ord("/")))
