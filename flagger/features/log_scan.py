"""The kernel behind `log_lines.py`: it masks each line, and finds its clock and any JSON in it."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flagger.decode.log_records import LEVELS
from flagger.decode.spans import Bytes, Ints, Spans
from flagger.jit import at, kernel, routine, step

DATE_BYTES = 13
NO_CLOCK, NO_ZONE, SINCE_1970 = -1, 1 << 20, 1 << 21

# The classes of a byte. A byte outside ASCII is a letter.
_BREAK, _DIGIT, _LETTER, _NOT_HEX, _SLASH, _AT, _DOT, _CAPITAL = (1 << n for n in range(8))
_CLASSES = np.full(256, _NOT_HEX, np.int64)
_CLASSES[[*range(33), 127, *b"=,;:|()[]{}\"'"]] |= _BREAK
_CLASSES[[*range(65, 91), *range(97, 123), *range(128, 256)]] |= _LETTER
_CLASSES[[*b"abcdefABCDEF"]], _CLASSES[[*b"0123456789"]] = _LETTER, _DIGIT
_CLASSES[[*b"/\\"]] |= _SLASH
_CLASSES[ord("@")] |= _AT
_CLASSES[ord(".")] |= _DOT
_CLASSES[ord("A") : ord("Z") + 1] |= _CAPITAL
_SPACE, _TAB, _ESCAPE, _COLON, _QUOTE, _ZERO, _MASK = b' \t\x1b:"0#'
_OPEN, _CLOSE, _LOWER_CASE = ord("["), ord("]"), 0x20
# Looking ahead or back never leaves the line's copy, which has this many blanks around it.
_MARGIN = 32
_CLOCK_WITHIN, _STAMP_WITHIN = 100, 16
_MOST_GROWTH, _MOST_ADDED = 3, 32


def _codes(words: Iterable[str]) -> Ints:
    """A word's code is its last seven letters in lower case, as one number."""
    return np.array([int.from_bytes(word.encode()[-7:]) for word in words])


_DATE_WORDS = _codes(
    [
        "jan",
        "feb",
        "mar",
        "apr",
        "may",
        "jun",
        "jul",
        "aug",
        "sep",
        "oct",
        "nov",
        "dec",
        "mon",
        "tue",
        "wed",
        "thu",
        "fri",
        "sat",
        "sun",
    ]
)
_STATUS_WORDS = _codes(["errno", "signal", "error", "exit", "exited", "returned"])
_FAULT_WORDS = _codes(["error", "errors", "failed", "failure", "failures"])
_UNITS = _codes(["b", "kb", "mb", "gb", "kib", "mib", "gib", "bytes", "s", "ms", "us", "ns", "sec"])
_HOST_ENDINGS = _codes([".com", ".net", ".org", ".edu", ".gov"])
_METHODS = _codes(["get", "post", "put", "patch", "delete", "head", "options"])
_LEVEL_WORDS = _codes(LEVELS)
_STATUS, _CODE, _ERROR, _EXCEPTION, _FAILED = _codes(
    ["status", "code", "error", "exception", "failed"]
)
_STDOUT, _STDERR, _HTTP = _codes(["stdout", "stderr", "http/"])
_KLOG = np.frombuffer(b"FEWI", np.uint8)
_LEVELS = np.frombuffer(b"<emerg>  <alert>  <crit>   <error>  <warning><info>   ", np.uint8)
_LEVEL_BYTES, _CRIT, _WARNING = 9, 2, 4
_STATUS_PREFIX, _NO = np.frombuffer(b"status-", np.uint8), np.frombuffer(b"no", np.uint8)


class Marks(NamedTuple):
    """Holds what was found in each line besides its template."""

    clocks: Ints
    """The second of the day, or NO_CLOCK."""
    zones: Ints
    """Seconds east of UTC, NO_ZONE, or SINCE_1970 if that is what the clock counts."""
    dates: Bytes
    """Rows × DATE_BYTES: what stands before the clock."""
    has_json: NDArray[np.bool_]


def scan(texts: Spans) -> tuple[Spans, Marks]:
    """Return each line's template and marks."""
    lengths, rows = texts.ends - texts.starts, len(texts.ends)
    line = np.full(lengths.max(initial=0) + 2 * _MARGIN, _SPACE, np.uint8)
    out = np.empty(_MOST_GROWTH * lengths.sum() + _MOST_ADDED * rows, np.uint8)
    bounds, dates = np.zeros(rows + 1, np.int64), np.empty((rows, DATE_BYTES), np.uint8)
    marks = Marks(np.full(rows, NO_CLOCK), np.full(rows, NO_ZONE), dates, np.zeros(rows, np.bool_))
    _scan(texts, line, out, bounds, marks)
    data = out[: bounds[-1]]
    data.flags.writeable = False  # as in any other batch, or the scorer would be compiled again
    # Each word is followed by a blank.
    return Spans(data, bounds[:-1].copy(), np.maximum(bounds[1:] - 1, bounds[:-1])), marks


@kernel
def _scan(texts: Spans, line: Bytes, out: Bytes, bounds: Ints, marks: Marks) -> None:
    for row in range(len(texts.ends)):
        end = _copy_without_colours(texts, row, line)
        size, start = bounds[row], _MARGIN
        if line[start] == ord("<") and _digits(line, start + 1) in (1, 2, 3):
            digits = _digits(line, start + 1)
            level, start = _number(line, start + 1, digits) & 7, start + digits + 2
            # Whatever a service prints is `info`, so only a worse level says anything.
            size = _put_level(level, out, size) if level <= _WARNING else size
        clock = _find_clock(line, start, end, row, marks)
        is_stamped = 0 <= clock - start <= _STAMP_WITHIN
        body = _after_wrapper(line, start, clock, end) if is_stamped else start
        for level in range(len(_KLOG)):
            if line[body] == _KLOG[level] and _digits(line, body + 1) == 4:
                size = _put_level(_CRIT + level, out, size) if line[body + 5] == _SPACE else size
        if line[body] <= _SPACE and body < end and (body > start or not is_stamped):
            size = _put_byte(ord(">"), out, size)
        bounds[row + 1] = _put_words(line, body, end, out, bounds[row], size, row, marks)


@routine
def _copy_without_colours(texts: Spans, row: int, line: Bytes) -> int:
    place, stop, end = texts.starts[row], texts.ends[row], _MARGIN
    while place < stop:
        byte = texts.data[at(place)]
        place += 1
        if byte == _ESCAPE and place < stop and texts.data[at(place)] == _OPEN:
            place += 1
            while place < stop and ord("0") <= texts.data[at(place)] <= ord("?"):
                place += 1
            place += 1
        else:
            line[at(end)] = byte
            end += 1
    while end > _MARGIN and line[at(end - 1)] <= _SPACE:
        end -= 1
    for place in range(end, end + _MARGIN):
        line[at(place)] = _SPACE
    return end


@routine
def _digits(line: Bytes, start: int) -> int:
    end = start
    while _CLASSES[line[at(end)]] & _DIGIT:
        end += 1
    return end - start


@routine
def _number(line: Bytes, start: int, digits: int) -> int:
    number: Any = 0
    for place in range(start, start + digits):
        number = 10 * number + np.int64(line[at(place)]) - _ZERO
    return int(number)


@routine
def _code(line: Bytes, start: int, end: int) -> int:
    code: Any = 0
    for place in range(max(start, end - 7), end):
        code = code << 8 | np.int64(line[at(place)]) | _LOWER_CASE
    return int(code)


@step
def _is_among(code: int, codes: Ints) -> bool:
    found = False
    for each in codes:
        found |= code == each
    return found


@routine
def _word_end(line: Bytes, start: int, stop: int) -> int:
    """Return where the word ends: at a byte of class `stop`, or with none, at a blank."""
    while line[at(start)] > _SPACE and not _CLASSES[line[at(start)]] & stop:
        start += 1
    return start


@routine
def _find_clock(line: Bytes, start: int, end: int, row: int, marks: Marks) -> int:
    """Note the line's first H:M:S with its date and zone, and return where it is, or -1."""
    if line[start] == ord("1") and _digits(line, start) == 10:
        marks.clocks[row], marks.zones[row] = _number(line, start, 10), SINCE_1970
        return -1
    for colon in range(start + 1, min(end, start + _CLOCK_WITHIN)):
        if line[at(colon)] != _COLON or not _CLASSES[line[at(colon - 1)]] & _DIGIT:
            continue
        hour = colon - 1 - (_CLASSES[line[at(colon - 2)]] == _DIGIT)
        minutes = _digits(line, colon + 1)
        second = colon + minutes + 2
        seconds = _digits(line, second) if line[at(second - 1)] == _COLON else 0
        # A file's name may hold a time too, and an access log has the year before the hour.
        is_apart = line[at(hour - 1)] != ord("_") and _CLASSES[line[at(hour - 1)]] != _DIGIT
        if is_apart and 0 < minutes <= 2 and 0 < seconds <= 2:
            clock = 60 * _number(line, hour, colon - hour) + _number(line, colon + 1, minutes)
            marks.clocks[row] = 60 * clock + _number(line, second, seconds)
            marks.zones[row] = _zone(line, second + seconds)
            for place in range(DATE_BYTES):
                marks.dates[row, place] = line[at(hour - DATE_BYTES + place)]
            return int(hour)
    return -1


@routine
def _zone(line: Bytes, place: int) -> int:
    if line[place] in (ord("."), ord(",")):
        place += 1 + _digits(line, place + 1)
    if line[place] == ord("Z"):
        return 0
    place += line[place] == _SPACE
    minutes = place + 3 + (line[place + 3] == _COLON)
    has_digits = _digits(line, place + 1) in (2, 4) and _digits(line, minutes) == 2
    if line[place] not in (ord("+"), ord("-")) or not has_digits:
        return NO_ZONE
    seconds = 3600 * _number(line, place + 1, 2) + 60 * _number(line, minutes, 2)
    return seconds if line[place] == ord("+") else -seconds


@routine
def _after_wrapper(line: Bytes, start: int, clock: int, end: int) -> int:
    """Pass over the prefix of a container runtime, or over syslog's time and host."""
    host = _word_end(line, clock, 0) + 1
    tag = _word_end(line, host, 0) + 1
    if _code(line, host, tag - 1) in (_STDOUT, _STDERR) and line[tag + 1] == _SPACE:
        return min(tag + 2, end)
    has_syslog_date = line[clock - 1] == ord("T") or _CLASSES[line[start + 2]] & _LETTER
    has_version = line[start] == ord("1") and line[start + 1] == _SPACE
    has_tag = has_version or line[_word_end(line, tag, 0) - 1] == _COLON
    # A level may stand where the host would.
    is_host = _word_end(line, host, _BREAK) == tag - 1 > host
    is_host &= not _is_among(_code(line, host, tag - 1), _LEVEL_WORDS)
    return tag if has_syslog_date and has_tag and is_host and line[tag] > _SPACE else start


@routine
def _put_words(
    line: Bytes, place: int, end: int, out: Bytes, first: int, size: int, row: int, marks: Marks
) -> int:
    """Add the line's words to a template that starts at `first`, and return where that ends."""
    words, before, is_request, method, has_masked = 0, 0, False, 0, False
    while place < end:
        byte = line[at(place)]
        if _CLASSES[byte] & _BREAK:
            if words <= 2 and byte == ord("{") and line[at(place + 1)] == _QUOTE:
                marks.has_json[row] = line[at(end - 1)] == ord("}")
            if 0 < words <= 2 and byte in (_COLON, ord(")")) and _is_indent(line, place + 1):
                size = _put_byte(ord(">"), out, size)
            if byte == _CLOSE and line[at(place + 2)] == _QUOTE:
                method = place + 3  # an access log's request comes after its time
            place += 1
            continue
        start, classes, slashes = place, 0, 0
        # Chinese and Korean run up to a number, which must not mask them.
        while not _CLASSES[line[at(place)]] & _BREAK and (line[at(place)] ^ byte) < 0x80:
            classes |= _CLASSES[line[at(place)]]
            slashes += _CLASSES[line[at(place)]] & _SLASH > 0
            place += 1
        code = _code(line, start, place)
        if not classes & _LETTER and _is_status(line, start, place, before, is_request):
            if is_request and method:
                # Who asked, for what and with which browser is different each time.
                size = _put(line, method, _word_end(line, method, _BREAK), out, first)
                end = place
            size = _put(_STATUS_PREFIX, 0, len(_STATUS_PREFIX), out, size) - 1
            size = _put(line, start, place - (line[at(place - 1)] == ord(".")), out, size)
        elif code == _ZERO and _is_among(_next_code(line, place), _FAULT_WORDS):
            size = _put(_NO, 0, len(_NO), out, size)
        elif _varies(line, start, place, classes, slashes, code):
            is_pid = (
                line[at(start - 1)] == _OPEN and line[at(place)] == _CLOSE and classes == _DIGIT
            )
            has_masked = True
            if words and not is_pid and out[at(size - 2)] != _MASK:
                size = _put_byte(_MASK, out, size)
        elif classes & _LETTER and not (_follows_number(line, start) and _is_among(code, _UNITS)):
            size, words = _put(line, start, place, out, size), words + 1
        is_request = slashes == 1 and _code(line, start, start + 5) == _HTTP
        is_request |= line[at(start)] == ord("/") and _is_among(before, _METHODS)
        is_request &= _digits(line, place + 1) == 3 or _digits(line, place + 2) == 3
        before = code
    return _put_byte(_MASK, out, size) if has_masked and size == first else size


@routine
def _is_indent(line: Bytes, place: int) -> bool:
    """rsyslog writes a tab as #011."""
    is_tab = line[place + 1] == _MASK and _number(line, place + 2, 3) == 11
    is_blank = line[place + 1] in (_SPACE, _TAB) and _word_follows(line, place + 2)
    return bool(line[place] == _SPACE and (is_blank or is_tab))


@step
def _word_follows(line: Bytes, place: int) -> bool:
    stop = place + _MARGIN // 2
    while place < stop and line[at(place)] <= _SPACE:
        place += 1
    return place < stop


@step
def _follows_number(line: Bytes, start: int) -> bool:
    return bool(_CLASSES[line[at(start - 2)]] == _DIGIT)


@step
def _next_code(line: Bytes, place: int) -> int:
    return _code(line, place + 1, _word_end(line, place + 1, _BREAK))


@step
def _is_status(line: Bytes, start: int, end: int, before: int, is_request: bool) -> bool:
    sign = line[at(start)] == ord("-")
    digits = _digits(line, start + sign)
    if not 0 < digits <= 3 or start + sign + digits + (line[at(end - 1)] == ord(".")) != end:
        return False
    if line[at(end)] == _COLON and _CLASSES[line[at(end + 1)]] & _DIGIT:
        return False
    is_named = _ends_with(before, _STATUS, 6) or _ends_with(before, _CODE, 4)
    is_none = digits == 1 and line[at(start)] == _ZERO and _is_among(before, _FAULT_WORDS)
    is_none &= line[at(start - 2)] != ord(",")
    return bool(is_request or is_named or is_none or _is_among(before, _STATUS_WORDS))


@step
def _ends_with(code: int, ending: int, letters: int) -> bool:
    return code & ((1 << 8 * letters) - 1) == ending


@step
def _varies(line: Bytes, start: int, end: int, classes: int, slashes: int, code: int) -> bool:
    if classes & (_DIGIT | _AT) or slashes > 1 or _CLASSES[line[at(start)]] & _SLASH:
        names_a_fault = _ends_with(code, _ERROR, 5) or _ends_with(code, _FAILED, 6)
        return slashes > 0 or not (names_a_fault or code == _EXCEPTION)
    if classes & (_DOT | _CAPITAL) == _DOT:
        # A host's name has a port, or ends like one.
        has_port = line[at(end)] == _COLON and _CLASSES[line[at(end + 1)]] == _DIGIT
        return bool(has_port or _is_among(code & 0xFFFFFFFF, _HOST_ENDINGS))
    if not classes & _NOT_HEX:
        # Part of a MAC or IPv6 address, or a long hexadecimal number.
        is_joined = line[at(end)] == _COLON and line[at(end + 1)] > _SPACE
        if end - start >= 8 or (end - start <= 4 and (is_joined or line[at(start - 1)] == _COLON)):
            return True
    return end - start == 3 and _is_among(code, _DATE_WORDS)


@routine
def _put_level(level: int, out: Bytes, size: int) -> int:
    for place in range(_LEVEL_BYTES * level, _LEVEL_BYTES * (level + 1)):
        out[size] = _LEVELS[place]
        size += _LEVELS[place] != _SPACE
    out[size] = _SPACE
    return size + 1


@step
def _put_byte(byte: int, out: Bytes, size: int) -> int:
    out[at(size)], out[at(size + 1)] = byte, _SPACE
    return size + 2


@step
def _put(source: Bytes, start: int, end: int, out: Bytes, size: int) -> int:
    for place in range(start, end):
        out[at(size + place - start)] = source[at(place)]
    out[at(size + end - start)] = _SPACE
    return size + end - start + 1
