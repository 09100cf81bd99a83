"""What a log line's template says: whether it is severe, and what part it has in a stack trace."""

import enum
import re

from flagger.decode.log_records import LEVELS

MASK, VARIABLE = "#", "*"
"""These stand for what varies by its form, and for a place that has held many values."""

_NAMES = "|".join(LEVELS)
_DECLARED = re.compile(
    rf"(?i:(?<!\S)<({_NAMES})>|^(?:> )?({_NAMES})(?!\S)|(?<!\S)(?:level|lvl|severity) ({_NAMES})\b)"
    rf"|^(?:\S+ ){{0,8}}?(?:\S+\.)?({_NAMES.upper()})(?!\S)|^([VDIWEF]) "
)
_ONE_LETTER = {"v": "info", "d": "info", "i": "info", "w": "warning", "e": "error", "f": "error"}
_DENIED = re.compile(
    r"\b(?:no|zero|without(?: any)?) (?:error|fail|exception)\w*"
    r"|\b(?:err|error|errors|failed|failures?) (?:null|<?nil>?|none|false|status-0)(?!\S)"
)
_FAULT = re.compile(
    r"error|fatal|fail|panic|segfault|segmentation fault|exception|traceback|corrupt|deadlock"
    r"|out of memory|no space left|too many open|lockup|table full|degraded|core dumped|<alert>"
    r"|connection refused|econn|enospc|enomem|emfile|etimedout|오류|실패"
)
_FAULT_WORDS = frozenset(("crit", "critical", "emerg", "severe", "err", "oom", "crashed", "bug"))
_SERVER_ERROR = re.compile(r"status-5\d\d\b")


def is_severe(template: str) -> bool:
    """Tell whether a line is of an error. A declared level beats a guess from its words."""
    if _SERVER_ERROR.search(template):
        return True
    if declared := _DECLARED.search(template):
        name = declared[declared.lastindex or 0].lower()
        return (LEVELS.get(name) or _ONE_LETTER[name]) == "error"
    return _names_a_fault(lower := template.lower()) and _names_a_fault(_DENIED.sub("", lower))


def _names_a_fault(lower: str) -> bool:
    return _FAULT.search(lower) is not None or not _FAULT_WORDS.isdisjoint(lower.split())


def may_vary(word: str) -> bool:
    """Tell whether a word could be the value of a variable. No level or fault is one."""
    if (lower := word.lower()).strip("<>") in LEVELS or word in ("no", ">"):
        return False
    return not (_names_a_fault(lower) or _SERVER_ERROR.match(word))


class TracePart(enum.IntEnum):
    """Says whether a line may continue the event before it."""

    NONE = 0
    BLANK = enum.auto()
    FRAME = enum.auto()
    """It does, unless it is itself an alert that follows an ordinary line."""
    LINK = enum.auto()
    """It always does, and so does the trace that it announces."""
    INSIDE = enum.auto()
    """It does within a trace."""
    START = enum.auto()
    """It does after an alert. Otherwise it begins an event."""
    ERROR = enum.auto()
    """It does after an alert, or after a frame."""


# Under syslog or the journal, each line of a trace starts with the program and perhaps its unit.
_TAG = r"(?:<\w+> )?(?:[^\s>]+ ){0,2}?(?:<\w+> )?"
_LEVEL = rf"(?:{_NAMES.upper()}) "
_PARTS = {
    TracePart.START: rf"{_TAG}(?:> Exception Group )?Traceback most recent call last$",
    TracePart.FRAME: rf"> (?!{_LEVEL})|>$|{_TAG}(?:> (?:at|File) |Caused by )|goroutine ",
    TracePart.LINK: rf"{_TAG}(?:During handling of the above|The above exception was the direct)",
    TracePart.ERROR: rf"(?!{_LEVEL}){_TAG}[\w.$]+(?:Error|Exception)(?!\S)",
    TracePart.INSIDE: rf"{_TAG}>|created by |[\w./*-]+\.[\w.*]* ?[\w.*]*(?: #)?$",
}
_PART = re.compile("|".join(f"(?P<{part.name}>{pattern})" for part, pattern in _PARTS.items()))


def trace_part(template: str) -> TracePart:
    """Return the part that a line would have in a stack trace."""
    if not template:
        return TracePart.BLANK
    found = _PART.match(template[:300])
    return TracePart[found.lastgroup] if found and found.lastgroup else TracePart.NONE
