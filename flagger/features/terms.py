"""The one tokeniser: a message's distinct terms, for training and scoring alike."""

import math

from flagger.decode.spans import Bytes, Spans
from flagger.features.alphabet import (
    CHAR_MASK,
    DIGIT,
    IDEOGRAPH,
    LOWER,
    SPACE,
    SYMBOL,
    UPPER,
    class_of,
)
from flagger.features.disguise.latin import RESPELLED, UNCHANGED, UNMASKED
from flagger.features.disguise.scan import undisguise
from flagger.features.normalise import mask_dates, normalise
from flagger.features.term_buffer import (
    CHARACTERS,
    DISGUISE,
    FIRST_FIELD,
    LENGTH,
    LONGEST_TOKEN,
    PHRASE,
    SHAPE,
    SIGNAL,
    SUBWORD,
    WORD,
    TermBuffer,
    add_term,
    in_whole_vectors,
    key_of,
    merge_repeats,
    sum_chars,
)
from flagger.features.tokeniser import Tokeniser
from flagger.jit import at, narrow, step
from flagger.message import FIRST_FIELD_TAG, SIGNALS_TAG

_BLANK = ord(" ")
# Branches on characters could not be predicted. So a vectorised pass gives each cell a mark, which
# is a character above these flags, and a second pass adds the flags to its counters.
_ENDS, _KEPT, _CONTINUES = 1, 2, 4
_MARK_BITS = 3


@step
def read_terms(
    tokeniser: Tokeniser, texts: Spans, fields: Spans, row: int, buffer: TermBuffer
) -> int:
    """Write one row's distinct terms in the buffer, and return their number."""
    term, written = 0, 0
    data, start, end = texts.data, texts.starts[row], texts.ends[row]
    next_field, fields_end = fields.starts[row], fields.ends[row]
    signals_end = signals = next_field
    if next_field < fields_end and fields.data[next_field] == SIGNALS_TAG:
        signals_end = _line_end(fields.data, next_field, fields_end)
        next_field = signals_end + 1
    kind = WORD
    while True:
        cells, disguised = normalise(tokeniser.alphabet, data, start, end, buffer.cells)
        if tokeniser.by_character:
            term = _add_character_ngrams(tokeniser, buffer, cells)
            break
        found = UNMASKED if disguised else UNCHANGED
        if kind == WORD and tokeniser.rich:
            lexicon = tokeniser.alphabet.lexicon
            if len(lexicon):
                scratch = buffer.chars, buffer.codes, buffer.suspects
                cells, restored = undisguise(lexicon, buffer.cells, cells, *scratch)
                found |= restored
            mask_dates(buffer.cells, cells)
        tokens, written = _split(tokeniser, buffer, cells, written)
        if kind == WORD:
            term, buffer.tokens[0] = _add_ngrams(tokeniser, buffer, tokens), tokens
            if not tokeniser.rich:
                break
            if found >= RESPELLED:
                # Honest writers stretch words too, so that has a marker of its own: one blank.
                term = add_term(buffer, term, DISGUISE, 0, int(found == RESPELLED))
            if next_field >= fields_end:
                term, written = _add_length(buffer, term, written)
        else:
            term = _add_field_words(buffer, term, kind, tokens)
        shape_kind = SHAPE if kind == WORD else kind + 1
        term, written = _add_shapes(buffer, term, shape_kind, cells, written)
        if next_field >= fields_end:
            break
        data = fields.data
        kind = FIRST_FIELD + 2 * ((data[next_field] - FIRST_FIELD_TAG) & 63)
        start, end = next_field + 1, _line_end(data, next_field + 1, fields_end)
        next_field = end + 1
    if tokeniser.rich:
        term = _add_signals(buffer, term, written, fields.data, signals + 1, signals_end)
    return term if tokeniser.in_order else merge_repeats(buffer, 0, term)


@step
def _line_end(data: Bytes, start: int, end: int) -> int:
    while start < end and data[at(start)] != ord("\n"):
        start += 1
    return start


@step
def _add_signals(
    buffer: TermBuffer, term: int, written: int, data: Bytes, start: int, end: int
) -> int:
    """Add the name of each signal in a line of them."""
    while start < end:
        first = written
        while start < end and data[at(start)] != ord("\t") and data[at(start)] != ord("="):
            buffer.chars[at(written)] = data[at(start)]
            start, written = start + 1, written + 1
        sum_chars(buffer, first, written)
        term = add_term(buffer, term, SIGNAL, first, written)
        while start < end and data[at(start)] != ord("\t"):
            start += 1
        start += 1
    return term


@step
def add_subwords(buffer: TermBuffer, first: int, start: int, end: int) -> int:
    """From term `first` on, write the distinct 2- to 5-grams of a word with its blanks."""
    term = first
    for length in range(2, 6):
        for left in range(start - 1, end + 2 - length):
            term = add_term(buffer, term, SUBWORD, left, left + length)
    return merge_repeats(buffer, first, term)


@step
def _split(tokeniser: Tokeniser, buffer: TermBuffer, cells: int, written: int) -> tuple[int, int]:
    """Spell the tokens with a blank around each. Token t lies between blanks `edges[t : t + 2]`."""
    chars, edges, marks = buffer.chars, buffer.edges, buffer.marks
    buffer.cells[at(cells)] = 0  # a closing space
    marks[0] = _token_mark(tokeniser, 0, buffer.cells[0])
    for index in range(in_whole_vectors(cells)):
        before, cell = buffer.cells[at(index)], buffer.cells[at(index + 1)]
        marks[at(index + 1)] = _token_mark(tokeniser, before, cell)
    if tokeniser.rich:
        _cut_long_tokens(buffer, cells)
    chars[at(written)], edges[0] = _BLANK, written
    tokens, written = 0, written + 1
    for index in range(cells + 1):
        mark = int(marks[at(index)])
        chars[at(written)], edges[at(tokens + 1)] = _BLANK, written
        tokens += mark & _ENDS
        written += mark & _ENDS
        chars[at(written)] = mark >> _MARK_BITS
        written += (mark & _KEPT) // _KEPT
    if tokeniser.shortest_token > 1 or len(tokeniser.stop_keys):
        tokens = _drop_tokens(tokeniser, buffer, tokens)
    return tokens, edges[at(tokens)] + 1


@step
def _token_mark(tokeniser: Tokeniser, previous: int, cell: int) -> int:
    before, run = _run_of(tokeniser, previous), _run_of(tokeniser, cell)
    continues = (before == run) & (run != narrow(SPACE)) & (run != narrow(IDEOGRAPH))
    flags = _ENDS * ((before != narrow(SPACE)) ^ continues) | _KEPT * (run != narrow(SPACE))
    return narrow((cell & CHAR_MASK) << _MARK_BITS | flags | _CONTINUES * continues)


@step
def _run_of(tokeniser: Tokeniser, cell: int) -> int:
    """A token is a run of letters and digits, a run of symbols, or one ideograph."""
    run = min(narrow(class_of(cell)), narrow(LOWER))
    return narrow(SPACE) if (run == narrow(SYMBOL)) & (not tokeniser.rich) else run


@step
def _cut_long_tokens(buffer: TermBuffer, cells: int) -> None:
    start = 0
    while start + LONGEST_TOKEN < cells:
        cut = start + LONGEST_TOKEN
        while cut > start and buffer.marks[at(cut)] & _CONTINUES:
            cut -= 1
        if cut == start:
            cut += LONGEST_TOKEN
            buffer.marks[at(cut)] |= _ENDS
        start = cut


@step
def _drop_tokens(tokeniser: Tokeniser, buffer: TermBuffer, tokens: int) -> int:
    """Drop the short tokens and the stop words, and return how many tokens are left."""
    chars, edges = buffer.chars, buffer.edges
    kept, start = 0, edges[0] + 1
    for token in range(tokens):
        end = edges[at(token + 1)] + 0
        if end - start >= tokeniser.shortest_token and not (
            len(tokeniser.stop_keys) and _is_stop_word(tokeniser, buffer, start, end)
        ):
            shift = start - edges[at(kept)] - 1
            for index in range(start, end + 1):
                chars[at(index - shift)] = chars[at(index)]
            kept += 1
            edges[at(kept)] = end - shift
        start = end + 1
    return kept


@step
def _is_stop_word(tokeniser: Tokeniser, buffer: TermBuffer, start: int, end: int) -> bool:
    sum_chars(buffer, start, end)
    key, stops = key_of(buffer, WORD, start, end), tokeniser.stop_keys
    low, high = 0, len(stops) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if stops[middle] < key else (low, middle)
    return bool(stops[low] == key)


@step
def _add_character_ngrams(tokeniser: Tokeniser, buffer: TermBuffer, cells: int) -> int:
    """Add the n-grams of the whole text, in which a run of white space counts as one blank."""
    written, after_space = 0, False
    for index in range(cells):
        is_space = class_of(buffer.cells[at(index)]) == SPACE
        if is_space and after_space:
            buffer.chars[at(written - 1)] = _BLANK
        else:
            buffer.chars[at(written)] = buffer.cells[at(index)] & CHAR_MASK
            written += 1
        after_space = is_space
    sum_chars(buffer, 0, written)
    term = 0
    for length in range(tokeniser.shortest_ngram, tokeniser.longest_ngram + 1):
        for start in range(written - length + 1):
            term = add_term(buffer, term, CHARACTERS, start, start + length)
    return term


@step
def _add_ngrams(tokeniser: Tokeniser, buffer: TermBuffer, tokens: int) -> int:
    edges = buffer.edges
    sum_chars(buffer, 0, edges[tokens] + 1)
    term = 0
    for length in range(tokeniser.shortest_ngram, tokeniser.longest_ngram + 1):
        kind = WORD if length == 1 else PHRASE
        for first in range(tokens - length + 1):
            term = add_term(buffer, term, kind, edges[at(first)] + 1, edges[at(first + length)])
    if tokeniser.rich and tokens:
        # The first and the last token, with the blank that only they have on the outside.
        term = add_term(buffer, term, PHRASE, 0, edges[1])
        term = add_term(buffer, term, PHRASE, edges[tokens - 1] + 1, edges[tokens] + 1)
    return term


@step
def _add_length(buffer: TermBuffer, term: int, written: int) -> tuple[int, int]:
    bucket = int(2 * math.log2(written))
    buffer.chars[written] = ord("0") + bucket // 10
    buffer.chars[written + 1] = ord("0") + bucket % 10
    sum_chars(buffer, written, written + 2)
    return add_term(buffer, term, LENGTH, written, written + 2), written + 2


@step
def _add_field_words(buffer: TermBuffer, term: int, kind: int, tokens: int) -> int:
    """A word with a digit counts only by its shape: it is mostly an id or a date."""
    chars = buffer.chars
    for token in range(tokens):
        start, end = buffer.edges[at(token)] + 1, buffer.edges[at(token + 1)] + 0
        has_digit = False
        for index in range(start, end):
            has_digit |= _is_digit(chars[at(index)])
        if has_digit:
            stop, end, previous = end, start, 0
            for index in range(start, stop):
                symbol = ord("0") if _is_digit(chars[at(index)]) else ord("a")
                chars[at(end)] = symbol
                end += (symbol != previous) | (symbol == ord("0"))
                previous = symbol
        sum_chars(buffer, start, end)
        term = add_term(buffer, term, kind, start, end)
    return term


@step
def _is_digit(char: int) -> bool:
    return (char >= ord("0")) & (char <= ord("9"))


@step
def _add_shapes(
    buffer: TermBuffer, term: int, kind: int, cells: int, written: int
) -> tuple[int, int]:
    """Add the shape of each run between spaces: `£1.50/Msg` is `*0.00/Aa`."""
    chars, edges, marks = buffer.chars, buffer.edges, buffer.marks
    marks[0] = _shape_mark(0, buffer.cells[0])
    for index in range(in_whole_vectors(cells)):
        marks[at(index + 1)] = _shape_mark(buffer.cells[at(index)], buffer.cells[at(index + 1)])
    shapes, start, edges[0] = 0, written, written
    for index in range(cells + 1):
        mark = int(marks[at(index)])
        chars[at(written)] = mark >> _MARK_BITS
        written += (mark & _KEPT) // _KEPT
        edges[at(shapes + 1)] = written
        shapes += mark & _ENDS
    sum_chars(buffer, start, written)
    for shape in range(shapes):
        left = edges[at(shape)]
        term = add_term(
            buffer, term, kind, left, min(edges[at(shape + 1)] - 1, left + LONGEST_TOKEN)
        )
    return term, written


@step
def _shape_mark(previous: int, cell: int) -> int:
    shape, kind = _shape_of(cell), narrow(class_of(cell))
    is_new = (shape != _shape_of(previous)) | (kind == narrow(DIGIT))
    flags = _KEPT * is_new | _ENDS * (is_new & (kind == narrow(SPACE)))
    return narrow(shape << _MARK_BITS | flags)


@step
def _shape_of(cell: int) -> int:
    kind, char = narrow(class_of(cell)), narrow(cell & CHAR_MASK)
    # Comparing with each class vectorises better than a table would.
    shape = narrow(ord("H"))
    shape = narrow(_BLANK) if kind == narrow(SPACE) else shape
    shape = narrow(ord("a")) if kind == narrow(LOWER) else shape
    shape = narrow(ord("A")) if kind == narrow(UPPER) else shape
    shape = narrow(ord("0")) if kind == narrow(DIGIT) else shape
    symbol = char if char < narrow(0x80) else narrow(ord("*"))
    return symbol if kind == narrow(SYMBOL) else shape
