"""The unit `template`, by which flagger 0.1 read log lines. Its models hold these words."""

import re
from functools import lru_cache

from flagger.decode.log_records import DETAILS

_SYSLOG_PREFIX = re.compile(
    r"(?:<\d+>)?(?:\w{3} +\d+ [\d:.]+|\d{4}-[\d-]+t[\d:.+z-]+) "
    # The host, unless a level stands in its place.
    r"(?!\W*(?:trace|debug|info|notice|warn|err|crit|fatal|panic|alert|emerg|severe)"
    r"(?:ing|or|ical)?\W* )[^\s:]+ (?=[^\s:]+: )"
)
_STATUS = re.compile(
    r"(?:\b(?:status|code|errno|signal|error|exit|exited|returned)\b[ =:\"]{1,3}"
    r"|http/\d(?:\.\d)?\"? )"
    r"(-?\d{1,3})(?![\w.:-]\w)(?!\d)"
)
_STATUS_STEMS = "status", "code", "err", "signal", "exit", "returned", "http/"
_ZEROS = bytes.maketrans(b"123456789", b"000000000")
_MONTHS, _DAYS = "jan feb mar apr may jun jul aug sep oct nov dec", "mon tue wed thu fri sat sun"
_DATE_WORDS = frozenset(f"{_MONTHS} {_DAYS}".split())
_PID = re.compile(r"\[\d+\]")
_VARIABLE = re.compile(r"[^\s=,;|()\[\]\"']++")
_VARIES = re.compile(r"\d|^(?:[a-f]{2}:){2}|^[a-f]{8,}$|/[^/]*+/|@")
_SEVERE = re.compile(
    r"error|fatal|fail|panic|segfault|exception|out of memory"
    r"|\b(?:crit|critical|emerg|severe|err)\b"
    r"|<alert>|status-5..\b|오류|실패"
)
_MASK = "#"


def template_words(line: str) -> tuple[str, ...]:
    """Return a log line's words in lower case, with no syslog prefix and variable parts masked."""
    line = line.partition(DETAILS)[0].lower()
    if prefix := _SYSLOG_PREFIX.match(line):
        line = line[prefix.end() :]
    if any(map(line.__contains__, _STATUS_STEMS)):
        line = _STATUS.sub(_mark_status, line)
    if "status-" not in line:
        # No other digit survives, and with all of them alike most lines have been seen before.
        line = line.encode(errors="replace").translate(_ZEROS).decode()
    return (_masked_words if len(line) < 1000 else _masked_words.__wrapped__)(line)


@lru_cache(maxsize=1 << 13)
def _masked_words(line: str) -> tuple[str, ...]:
    """A run of masks counts as one, so that lists of any length are of one kind."""
    words = [_MASK]
    for word in line.split():
        masked = (_masked if len(word) < 200 else _masked.__wrapped__)(word)
        if masked != _MASK or words[-1] != _MASK:
            words.append(masked)
    return tuple(words[1:])


def is_severe(template: str) -> bool:
    """Tell whether a template speaks of an error or a failure."""
    return _SEVERE.search(template) is not None


def _mark_status(match: re.Match[str]) -> str:
    return f"{match[0].removesuffix(match[1])} status-{match[1]} "


@lru_cache(maxsize=1 << 16)
def _masked(word: str) -> str:
    if word.startswith("status-") and word[7:].lstrip("-").isdecimal():
        return word
    masked = _VARIABLE.sub(_mask_part, _PID.sub("", word))
    return masked if any(map(str.isalpha, masked)) else _MASK


def _mask_part(match: re.Match[str]) -> str:
    if match[0] not in _DATE_WORDS and not _VARIES.search(match[0]):
        return match[0]
    severe = _SEVERE.search(match[0])  # as in sda1:failed
    return _MASK + (severe[0] if severe else "")
