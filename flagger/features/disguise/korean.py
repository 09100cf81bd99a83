"""Korean in loose jamo, as initials, with something wedged in, or typed on a Latin layout.

Cells hold a syllable as its leading consonant, its vowel and any final consonant.
"""

import unicodedata

import numpy as np

from flagger.features.alphabet import (
    CASELESS,
    CHAR_MASK,
    CLASS_SHIFT,
    DIGIT,
    GONE,
    SPACE,
    UPPER,
    Cells,
    class_of,
)
from flagger.features.disguise.latin import RESPELLED, UNCHANGED, UNMASKED, char_at, is_letter
from flagger.features.disguise.lexicon import (
    LOOSE,
    PAIR,
    SEED,
    TIGHT,
    UNKNOWN,
    Lexicon,
    cost_of,
    hashed,
)
from flagger.jit import at, routine, step

FIRST_LOOSE, _FIRST_LOOSE_VOWEL, LAST_LOOSE = map(ord, "ㄱㅏㅣ")
_FIRST_VOWEL, _FIRST_FINAL = 0x1161, 0x11A8
_HANGUL = CASELESS << CLASS_SHIFT
_PAIR = ord(PAIR)
_WIDEST_WEDGE = 3
_MOST_UNREAD = 3
_COMMON_COST = 9


def _joined(loose: str, role: str) -> int:
    name = unicodedata.name(loose).replace("LETTER", role)
    try:
        return ord(unicodedata.lookup(name))
    except KeyError:
        return 0


_AS_LEAD, _AS_FINAL = (
    np.array([_joined(chr(char), role) for char in range(FIRST_LOOSE, _FIRST_LOOSE_VOWEL)])
    for role in ("CHOSEONG", "JONGSEONG")
)
_AS_LEAD[_AS_LEAD > 0x1112] = 0  # old letters, which no syllable has
_COMPOUNDS = np.array([
    [_joined(char, role) for char in three]
    for role, listed in (
        ("JUNGSEONG", "ㅗㅏㅘ ㅗㅐㅙ ㅗㅣㅚ ㅜㅓㅝ ㅜㅔㅞ ㅜㅣㅟ ㅡㅣㅢ"),
        ("JONGSEONG", "ㄱㅅㄳ ㄴㅈㄵ ㄴㅎㄶ ㄹㄱㄺ ㄹㅁㄻ ㄹㅂㄼ"),
        ("JONGSEONG", "ㄹㅅㄽ ㄹㅌㄾ ㄹㅍㄿ ㄹㅎㅀ ㅂㅅㅄ"),
    )
    for three in listed.split()
])  # fmt: skip
# The two-set layout, from a to z, without and with Shift.
_KEYS = np.array([
    [*map(ord, "ㅁㅠㅊㅇㄷㄹㅎㅗㅑㅓㅏㅣㅡㅜㅐㅔㅂㄱㄴㅅㅕㅍㅈㅌㅛㅋ")],
    [*map(ord, "ㅁㅠㅊㅇㄸㄹㅎㅗㅑㅓㅏㅣㅡㅜㅒㅖㅃㄲㄴㅆㅕㅍㅉㅌㅛㅋ")],
])  # fmt: skip
VOWEL_KEYS = sum(1 << key for key, char in enumerate(_KEYS[0]) if char >= _FIRST_LOOSE_VOWEL)

# Initials can only be read where custom has fixed them. The longer ones come first.
INITIALS = {
    "ㄱㅅㄲ": "개새끼",
    "ㄴㄱㅁ": "느금마",
    "ㅁㅊㄴ": "미친놈",
    "ㅅㅂ": "시발",
    "ㅆㅂ": "씨발",
}
INITIALS |= {"ㅂㅅ": "병신", "ㅈㄹ": "지랄", "ㅈㄴ": "존나", "ㅅㄲ": "새끼", "ㅁㅊ": "미친"}
INITIALS |= {"ㄲㅈ": "꺼져", "ㄷㅊ": "닥쳐", "ㅄ": "병신"}
_SHORT, SPELLED_OUT = (
    np.array([[*map(ord, word.ljust(10, "\0"))] for word in words])
    for words in (INITIALS, [unicodedata.normalize("NFD", word) for word in INITIALS.values()])
)
_UNIT_SYLLABLES = "시분초일월년주차회번개명원만천백억층호동점살"
_UNIT_SYLLABLES += "세등위장권대인편배부학박단기조프건가종급성남녀"
_UNITS = np.array(
    [[*map(ord, unicodedata.normalize("NFD", unit).ljust(3, "\0"))] for unit in _UNIT_SYLLABLES]
)
_PUNCTUATION, _BRACKETS = tuple(map(ord, ".,?!/~·:&+-")), tuple(map(ord, "()[]<>'\"‘’“”"))
STAND_IN = 0x110000
"""A cell with this plus n stands for row n of SPELLED_OUT, until there is room for it."""
_LAUGH, _GIGGLE = map(ord, "ㅋㅎ")


@step
def is_jamo(char: int) -> bool:
    """Tell whether a character is part of a syllable."""
    return char >> 8 == 0x11


@step
def is_lead(char: int) -> bool:
    """Tell whether a character starts a syllable."""
    return is_jamo(char) and char < _FIRST_VOWEL


@step
def _is_loose_consonant(char: int) -> bool:
    return FIRST_LOOSE <= char < _FIRST_LOOSE_VOWEL


@step
def _is_loose_vowel(char: int) -> bool:
    return _FIRST_LOOSE_VOWEL <= char <= LAST_LOOSE


@step
def _compound(first: int, second: int) -> int:
    for row in range(len(_COMPOUNDS)):
        if _COMPOUNDS[row, 0] == first and _COMPOUNDS[row, 1] == second:
            return int(_COMPOUNDS[row, 2])
    return 0


@routine
def _compose(cells: Cells, start: int, end: int) -> int:
    """Make syllables of loose jamo, as a keyboard does, and return how many there are."""
    syllables, last = 0, -1
    for place in range(start, end):
        char, following = cells[at(place)] & CHAR_MASK, char_at(cells, place + 1, end)
        before = cells[at(last)] & CHAR_MASK if last >= 0 else 0
        joined = 0
        if _is_loose_consonant(char) and _is_loose_vowel(following):
            # ㅋㅋㅠㅠ is laughter and tears.
            is_emoticon = following == char_at(cells, place + 2, end) or (
                char == char_at(cells, place - 1, end) and char in (_LAUGH, _GIGGLE)
            )
            joined = 0 if is_emoticon else _AS_LEAD[char - FIRST_LOOSE]
            syllables += joined != 0
        elif _is_loose_vowel(char) and before:
            joined = char - _FIRST_LOOSE_VOWEL + _FIRST_VOWEL
        elif _is_loose_consonant(char) and before and (char != following or char != _LAUGH):
            joined = _AS_FINAL[char - FIRST_LOOSE]
        # A second vowel or a second final joins the first, or else ends the syllable.
        is_second = before >= (_FIRST_FINAL if joined >= _FIRST_FINAL else _FIRST_VOWEL)
        if joined >= _FIRST_VOWEL and is_second:
            joined = _compound(before, joined)
            if joined:
                cells[at(last)], cells[at(place)] = joined | _HANGUL, GONE
                continue
        last = place if joined else -1
        if joined:
            cells[at(place)] = joined | _HANGUL
    return syllables


@routine
def restore_jamo(cells: Cells, count: int, place: int) -> tuple[int, int]:
    """Restore `ㅅㅣㅂㅏㄹ` and `ㅅㅂ`. Returns what was found, and where the loose jamo end."""
    start = end = place
    while start > place - 2 and FIRST_LOOSE <= char_at(cells, start - 1, count) <= LAST_LOOSE:
        start -= 1
    while FIRST_LOOSE <= char_at(cells, end, count) <= LAST_LOOSE:
        end += 1
    syllables = _compose(cells, start, end)
    found = UNMASKED if syllables > 1 else RESPELLED if syllables else UNCHANGED
    unread = 0
    for place in range(start, end):
        if unread > _MOST_UNREAD:
            break  # the alphabet, or the initials of a whole sentence
        for row in range(len(_SHORT)):
            length = 0
            while _SHORT[row, length] == char_at(cells, place + length, end):
                length += 1
            if _SHORT[row, length] == 0:
                cells[at(place)], found = STAND_IN + row | _HANGUL, found | RESPELLED
                for rest in range(place + 1, place + length):
                    cells[at(rest)] = GONE
        char = cells[at(place)] & CHAR_MASK
        is_unread = _is_loose_consonant(char) and char not in (_LAUGH, _GIGGLE)
        unread = unread + (char != char_at(cells, place - 1, end)) if is_unread else 0
    return found, end


@routine
def _pair_cost(lexicon: Lexicon, cells: Cells, count: int, last: int, first: int) -> int:
    """Return the cost of the syllable that ends at `last` with the one that starts at `first`."""
    start = last
    while start > max(last - 4, 0) and not is_lead(cells[at(start)] & CHAR_MASK):
        start -= 1
    key = hashed(SEED, _PAIR)
    for place in range(start, min(first + 5, count)):
        char = cells[at(place)] & CHAR_MASK
        if cells[at(place)] == GONE or last < place < first:
            continue
        if place > first and (is_lead(char) or not is_jamo(char)):
            break
        key = hashed(key, char)
    return cost_of(lexicon, key)


@step
def _repeats(cells: Cells, place: int) -> bool:
    return bool(cells[at(place)] == cells[at(place + 1)])


@step
def _is_ordinary_wedge(cells: Cells, count: int, start: int, end: int) -> bool:
    """Tell whether this is a number before its unit, or punctuation that lacks only its blank."""
    if class_of(cells[at(end - 1)]) != DIGIT:
        is_lone = _lone_syllable_end(cells, count, end) or not (
            is_jamo(char_at(cells, start - 4, count)) and is_jamo(char_at(cells, start - 3, count))
        )
        return not is_lone and (end > start + 1 or cells[at(start)] & CHAR_MASK in _PUNCTUATION)
    final = char_at(cells, end + 2, count)
    final *= is_jamo(final) and not is_lead(final)
    lead, vowel = char_at(cells, end, count), char_at(cells, end + 1, count)
    for row in range(len(_UNITS)):
        if _UNITS[row, 0] == lead and _UNITS[row, 1] == vowel and _UNITS[row, 2] == final:
            return True
    return False


@routine
def restore_wedged(
    lexicon: Lexicon, cells: Cells, count: int, place: int, is_eager: bool
) -> tuple[int, int]:
    """Take the digit or mark at a place out of `시1발`. Returns what was found, and its end."""
    end = place
    while end < min(place + _WIDEST_WEDGE, count) and not is_jamo(cells[at(end)] & CHAR_MASK):
        if class_of(cells[at(end)]) == SPACE or _is_loose_consonant(cells[at(end)] & CHAR_MASK):
            return UNCHANGED, end
        end += 1
    if not is_lead(char_at(cells, end, count)):
        return UNCHANGED, end
    if cells[at(place)] & CHAR_MASK in _BRACKETS or (
        end > place + 1 and not _repeats(cells, place)
    ):
        return UNCHANGED, end
    if not is_eager and (
        _is_ordinary_wedge(cells, count, place, end)
        or _pair_cost(lexicon, cells, count, place - 1, end) != TIGHT
    ):
        return UNCHANGED, end
    for gone in range(place, end):
        cells[at(gone)] = GONE
    return UNMASKED, end


@step
def _lone_syllable_end(cells: Cells, count: int, start: int) -> int:
    """Return the end of the word of one syllable that starts here, or else 0."""
    if not is_lead(char_at(cells, start, count)) or is_jamo(char_at(cells, start - 1, count)):
        return 0
    end = start + 1
    while is_jamo(char_at(cells, end, count)) and not is_lead(cells[at(end)] & CHAR_MASK):
        end += 1
    return 0 if is_jamo(char_at(cells, end, count)) else end


@routine
def restore_spaced_syllables(
    lexicon: Lexicon, cells: Cells, count: int, start: int
) -> tuple[int, int]:
    """Join `병 신 아`. Returns what was found, and where the lone syllables end."""
    has_tight_pair, end = False, start + 1
    for joins in False, True:
        end = _lone_syllable_end(cells, count, start)
        while end and end < count and class_of(cells[at(end)]) == SPACE:
            following = _lone_syllable_end(cells, count, end + 1)
            if not following:
                break
            cost = _pair_cost(lexicon, cells, count, end - 1, end + 1)
            has_tight_pair |= cost == TIGHT
            if joins and cost != UNKNOWN:
                cells[at(end)] = GONE
            end = following
        if not has_tight_pair:
            break
    return RESPELLED if has_tight_pair else UNCHANGED, end


@step
def is_english(lexicon: Lexicon, cells: Cells, start: int, end: int, is_eager: bool) -> bool:
    """Tell whether a word is English. Among typed Korean, only a common one is taken for that."""
    key = SEED
    while start < end and is_letter(cells[at(start)] & CHAR_MASK):
        key, start = hashed(key, cells[at(start)] & CHAR_MASK), start + 1
    return cost_of(lexicon, key) < (_COMMON_COST if is_eager else UNKNOWN)


@routine
def restore_typed(
    lexicon: Lexicon, cells: Cells, start: int, end: int, scratch: Cells, is_eager: bool
) -> int:
    """Restore `tlqkf`. The word is all letters, but for any symbols at its end."""
    size = 0
    while start + size < end and is_letter(cells[at(start + size)] & CHAR_MASK):
        cell = cells[at(start + size)]
        scratch[size] = _KEYS[int(class_of(cell) == UPPER), (cell & CHAR_MASK) - ord("a")] | _HANGUL
        size += 1
    if start + size < end and class_of(cells[at(start + size)]) == DIGIT and not is_eager:
        return UNCHANGED
    syllables, unknown, common = _compose(scratch, 0, size), 0, 0
    for index in range(size):
        char = scratch[index] & CHAR_MASK
        if scratch[index] != GONE and not is_jamo(char) and not (is_eager and char == _LAUGH):
            return UNCHANGED
        if index and is_lead(char):
            cost = _pair_cost(lexicon, scratch, size, index - 1, index)
            is_laughter = index > 1 and scratch[index] == scratch[index - 2]  # `ahahah`
            unknown += cost == UNKNOWN
            common += cost in (TIGHT, LOOSE) and not is_laughter
    if syllables < 1 or not (is_eager or (common and not unknown)):
        return UNCHANGED
    for index in range(size):
        cells[at(start + index)] = scratch[index]
    return UNMASKED
