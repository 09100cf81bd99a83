"""Finds the text in a JSON record."""

import contextlib
import json
import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec

from flagger.decode import limits
from flagger.errors import Unreadable

TEXT_NAMES = (
    *("text", "message", "body", "content", "msg", "document", "comment", "sms", "tweet"),
    *("review", "sentence", "email", "mail", "v2", "내용", "본문", "메시지", "텍스트", "문장"),
)
# In a record these two hold an address.
_FIELD_NAMES = tuple(name for name in TEXT_NAMES if name not in ("email", "mail"))
MISSING: Any = object()

_SUBJECTS = frozenset(("subject", "Subject", "SUBJECT"))
_LEVELS = dict(zip("01234", ("emerg", "alert", "crit", "error", "warning"), strict=True))
_STRING_OR_NOT_FINITE = re.compile(rb'("[^"\\]*+(?>(?:\\.[^"\\]*+)*)")|NaN|-?Infinity')
_TOO_SHORT_TO_NEST = 2 * limits.JSON_DEPTH
_decode = msgspec.json.Decoder().decode


def parse_json(line: bytes) -> Any:
    try:
        try:
            record = _decode(line)
        except (msgspec.DecodeError, UnicodeError):
            # Slower, but it takes lone surrogates and numbers of any size, as other programs do.
            record = json.loads(line.decode(), parse_int=_integer)
    except json.JSONDecodeError as error:
        cause = f"{error.msg} at column {error.colno}" if line.strip() else "the line is blank"
        raise Unreadable(f"not JSON: {cause}") from None
    except UnicodeError:
        raise Unreadable("not JSON: not UTF-8") from None
    except RecursionError:
        raise limits.past_limit(limits.JSON_DEPTH, "nested JSON levels") from None
    if _may_be_too_deep(line):
        limits.enforce(_depth(record), limits.JSON_DEPTH, "nested JSON levels")
    return record


def _integer(digits: str) -> int | float:
    # Python refuses the longest, whose conversion takes quadratic time.
    return int(digits) if len(digits) < 600 else float(digits)


def parse_each(lines: list[bytes]) -> tuple[list[Any], dict[int, bytes]]:
    """A record for each line, or else the Unreadable that says why not, and the lines it mended.

    In those, Python's NaN and Infinity are null, or one such record could stop a consumer.
    """
    if not any(map(_may_be_too_deep, [line for line in lines if len(line) > _TOO_SHORT_TO_NEST])):
        with contextlib.suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            return list(map(_decode, lines)), {}
    records, mended = [], {}
    for row, line in enumerate(lines):
        try:
            records.append(parse_json(line))
        except Unreadable as error:
            records.append(error.with_traceback(None))
            continue
        if b"NaN" in line or b"Infinity" in line:
            mended[row] = _STRING_OR_NOT_FINITE.sub(lambda found: found[1] or b"null", line)
    return records, mended


def _may_be_too_deep(line: bytes) -> bool:
    is_long = len(line) > _TOO_SHORT_TO_NEST
    return is_long and line.count(b"[") + line.count(b"{") > limits.JSON_DEPTH


def _depth(record: Any) -> int:
    depth, level = 0, [record]
    while containers := [value for value in level if isinstance(value, dict | list)]:
        depth += 1
        level = [
            child
            for value in containers
            for child in (value.values() if isinstance(value, dict) else value)
        ]
    return depth


def find_field(record: Any, path: str) -> Any:
    """The value at a key, or at a dotted path such as `event.text` or `parts.0.text`."""
    if isinstance(record, dict) and path in record:
        return record[path]
    key, dot, rest = path.partition(".")
    if isinstance(record, list) and key.isdecimal() and int(key) < len(record):
        return find_field(record[int(key)], rest) if dot else record[int(key)]
    if isinstance(record, dict) and dot and key in record:
        return find_field(record[key], rest)
    return MISSING


def record_text(record: Any, fields: Sequence[str] = ()) -> bytes:
    """The named fields joined, or with none named, the subject and the first usual text field."""
    if len(fields) == 1 and type(text := find_field(record, fields[0])) is str:
        return text.encode("utf-8", "replace")
    if fields:
        values = [value for path in fields if (value := find_field(record, path)) is not MISSING]
        if not values:
            raise Unreadable(f"no text field: looked for {', '.join(fields)}")
        return b"\n".join(map(_as_text, [v for v in values if v is not None] or values))
    if type(record) is not dict:
        return _as_text(record)
    text = record.get("text")
    if text and type(text) is str and _SUBJECTS.isdisjoint(record):
        return text.encode("utf-8", "replace")
    if "MESSAGE" in record and not text and _SUBJECTS.isdisjoint(record):
        return journal_text(record)
    text_keys, subject_key = _usual_keys(*record)
    for key in text_keys:
        if value := record[key]:
            break
    else:
        value = record[text_keys[0]]
    body = record_text(value) if type(value) is dict else _as_text(value)
    subject = record.get(subject_key)
    return _as_text(subject) + b"\n" + body if type(subject) is str else body


def journal_text(record: Any) -> bytes:
    """As syslog would have it, with the unit and any priority of warning or worse."""
    if not (isinstance(record, dict) and "MESSAGE" in record):
        raise Unreadable("no MESSAGE field; expected the output of journalctl -o json --all")
    unit = str(record.get("_SYSTEMD_UNIT") or "").removesuffix(".service")
    program = str(record.get("SYSLOG_IDENTIFIER") or record.get("_COMM") or unit)
    words = [f"{program}:"] if program else []
    if unit and unit not in program.lower() and not unit.endswith(".scope"):
        words.append(f"({unit})")
    if level := _LEVELS.get(str(record.get("PRIORITY"))):
        words.append(f"<{level}>")
    return " ".join([*words, ""]).encode(errors="replace") + record_text(record, ["MESSAGE"])


@lru_cache(16)
def _usual_keys(*keys: str) -> tuple[list[str], str | None]:
    """Those that may hold the text, the likeliest first, and that of the subject."""
    by_name = {key.strip().lower(): key for key in keys}
    if not (text_keys := [by_name[name] for name in _FIELD_NAMES if name in by_name]):
        raise Unreadable("no text field: expected text, message or body; or pass --text-field")
    return text_keys, next(filter(_SUBJECTS.__contains__, keys), None)


def _as_text(value: Any) -> bytes:
    if isinstance(value, str):
        return value.encode("utf-8", "replace")
    if value is None:
        raise Unreadable("the text is null; if this is journalctl's output, pass it --all")
    if isinstance(value, list):
        if all(type(item) is int and 0 <= item < 256 for item in value):
            return bytes(value)  # how journald writes unprintable text
        return b"\n".join(map(_as_text, value))
    if type(value) in (int, float):
        return str(value).encode()
    raise Unreadable("the text is not a string; name the right field with --text-field")
